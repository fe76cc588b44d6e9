//! The words for traces, metrics, changes and verdicts that sentences and tables share.

use crate::units;
use tracer_analysis::Selection;
use tracer_analysis::diff::{Measure, Row, RowKey};
use tracer_format::schema::Nanos;

pub fn trace_name(selection: &Selection) -> String {
    selection.trace.path().display().to_string()
}

/// Names a metric, as in `CPU time` or `p99 of handle`.
pub fn label(metric: &RowKey) -> String {
    match (&metric.name, metric.measure) {
        (Some(name), measure) => format!("{} of {name}", measure.as_str()),
        (None, Measure::Wall) => "wall time".into(),
        (None, _) => "CPU time".into(),
    }
}

pub fn signed(change: Nanos) -> String {
    format!("{}{}", if change > 0 { "+" } else { "" }, units::duration(change))
}

pub fn percent(row: &Row) -> Option<String> {
    let percent = 100.0 * row.change() as f64 / row.before as f64;
    let decimals = usize::from(percent.abs() < 1000.0);
    (row.before > 0).then(|| format!("{percent:+.decimals$}%"))
}

pub fn verdict(row: &Row) -> String {
    let doubt = row.verdict.doubt_name().map(|doubt| format!(" ({})", doubt.replace('_', " ")));
    format!("{}{}", row.verdict.as_str(), doubt.unwrap_or_default())
}
