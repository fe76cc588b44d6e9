//! Whether a metric rose above a limit. What the traces cannot tell is never a pass.

use super::percentiles::calls_needed;
use super::{Doubt, Kind, Measure, Row, Subject, Verdict};

/// CPU time from fewer samples is not known to within a third.
const MIN_SAMPLES: u64 = 100;

#[derive(Debug)]
pub enum Gate<'a> {
    Passed,
    Exceeded,
    /// The 99th percentile is above the limit, but not surely so. This median is both.
    ExceededWith(&'a Row),
    /// It is above the limit, by less than one run is taken to differ from the next.
    WithinNoise,
    /// With how many calls or samples each trace would need.
    TooFew(u64),
    CannotTell(Doubt),
}

/// `limit` is a share of the time before, and `metric` one of `rows`.
pub fn gate<'a>(rows: &'a [Row], metric: &Row, limit: f64) -> Gate<'a> {
    let allowed = |row: &Row| row.before as f64 * limit;
    let is_exceeded = |row: &Row| row.verdict == Verdict::More && row.bounds[0] > allowed(row);
    if is_exceeded(metric) {
        return Gate::Exceeded;
    }
    let [least, most] = metric.bounds;
    let needed = match metric.subject.measure {
        Measure::P50 => calls_needed(50),
        Measure::P99 => calls_needed(99),
        _ => MIN_SAMPLES,
    };
    let count = metric.counts.map_or(u64::MAX, |[before, after]| before.min(after));
    let doubt = match metric.verdict {
        Verdict::Unknown(doubt) if doubt != Doubt::TooFew => Some(doubt),
        _ => None,
    };
    if let (Some(doubt), None) = (doubt, metric.margin) {
        return Gate::CannotTell(doubt);
    }
    if let Some(median) = median_of(rows, metric).filter(|median| is_exceeded(median))
        && least > allowed(metric)
    {
        return Gate::ExceededWith(median);
    }
    // The sampling error shrinks with the root of the count.
    let shortfall = metric.margin.map_or(1.0, |it| it as f64 / metric.change().max(1) as f64);
    let enough = (count as f64 * (2.0 * shortfall * shortfall).clamp(2.0, 100.0)) as u64;
    match metric.verdict {
        _ if doubt.is_some() && most > allowed(metric) => Gate::CannotTell(metric.doubt),
        _ if count < needed => Gate::TooFew(needed),
        _ if most <= allowed(metric) => Gate::Passed,
        Verdict::Unknown(_) => Gate::TooFew(enough),
        // What the gaps may hide is within the noise.
        Verdict::Noise if metric.change() as f64 <= allowed(metric) => Gate::Passed,
        Verdict::Noise => Gate::WithinNoise,
        _ => Gate::CannotTell(metric.doubt),
    }
}

/// The median of the function whose 99th percentile this is.
pub fn median_of<'a>(rows: &'a [Row], tail: &Row) -> Option<&'a Row> {
    let median = Subject { kind: Kind::Call, measure: Measure::P50, ..tail.subject.clone() };
    rows.iter().find(|row| tail.subject.measure == Measure::P99 && row.subject == median)
}
