//! Decides whether a metric rose above a limit. What the traces cannot tell is never a pass.

use super::command::Ending;
use super::metric::MissingMetric;
use super::percentiles::calls_needed;
use super::row::{Both, Doubt, Measure, Row, Verdict};

/// CPU time from fewer samples is not known to within a third.
const MIN_SAMPLES: u64 = 100;

#[derive(Debug)]
pub enum Gate {
    Passed,
    Exceeded,
    /// The 99th percentile is above the limit, but not surely so. This median is both.
    ExceededWith(Row),
    /// The metric is above the limit, but by less than one run is taken to differ from the next.
    WithinNoise,
    /// Each trace would need this many calls or samples.
    TooFew(u64),
    CannotTell(Doubt),
    /// The launched command ended differently in the two traces.
    EndedUnlike(Both<Ending>),
    NoMetric(MissingMetric),
}

/// Judges the metric, which is one of `rows`. `limit` is a share of its value before.
pub fn gate(
    rows: &[Row],
    metric: Result<&Row, &MissingMetric>,
    endings: Both<Option<Ending>>,
    limit: f64,
) -> Gate {
    let gate = match metric {
        Ok(metric) => gate_of_row(rows, metric, limit),
        Err(missing) => Gate::NoMetric(missing.clone()),
    };
    match endings {
        // A command that has done only some of its work can be surely slower, but not faster.
        [Some(Ending::Exit(0)), _] if matches!(gate, Gate::Exceeded | Gate::ExceededWith(_)) => {
            gate
        }
        [Some(before), Some(after)] if before != after => Gate::EndedUnlike([before, after]),
        _ => gate,
    }
}

fn gate_of_row(rows: &[Row], metric: &Row, limit: f64) -> Gate {
    let allowed = |row: &Row| row.before as f64 * limit;
    let is_exceeded = |row: &Row| row.verdict == Verdict::More && row.bounds[0] > allowed(row);
    if is_exceeded(metric) {
        return Gate::Exceeded;
    }
    let [lowest, highest] = metric.bounds;
    let needed = match metric.key.measure {
        Measure::P50 => calls_needed(50),
        Measure::P99 => calls_needed(99),
        _ => MIN_SAMPLES,
    };
    // A metric that has no counts always passes the test against `needed`.
    let count = metric.counts.map_or(u64::MAX, |[before, after]| before.min(after));
    let doubt = match metric.verdict {
        Verdict::Unknown(doubt) if doubt != Doubt::TooFew => Some(doubt),
        _ => None,
    };
    if let (Some(doubt), None) = (doubt, metric.margin) {
        return Gate::CannotTell(doubt);
    }
    if let Some(median) = metric.median_in(rows).filter(|median| is_exceeded(median))
        && lowest > allowed(metric)
    {
        return Gate::ExceededWith(median.clone());
    }
    // The sampling error shrinks with the root of the count.
    let shortfall = metric.margin.map_or(1.0, |it| it as f64 / metric.change().max(1) as f64);
    let enough = (count as f64 * (2.0 * shortfall * shortfall).clamp(2.0, 100.0)) as u64;
    match metric.verdict {
        _ if doubt.is_some() && highest > allowed(metric) => Gate::CannotTell(metric.doubt),
        _ if count < needed => Gate::TooFew(needed),
        _ if highest <= allowed(metric) => Gate::Passed,
        Verdict::Unknown(_) => Gate::TooFew(enough),
        // What the gaps may hide is within the noise.
        Verdict::Noise if metric.change() as f64 <= allowed(metric) => Gate::Passed,
        Verdict::Noise => Gate::WithinNoise,
        _ => Gate::CannotTell(metric.doubt),
    }
}
