//! Parses the values of `--metric`, `--fail-above` and `--noise`.

use tracer_analysis::diff::{Kind, Measure, RowKey};

/// A name is taken for a function's here. Only the traces tell whether it is a request's.
pub fn parse_metric(text: &str) -> Result<RowKey, String> {
    let call = |measure, name: &str| RowKey { kind: Kind::Call, name: Some(name.into()), measure };
    match text.split_once(':') {
        None if text == "cpu" => Ok(RowKey::CPU),
        None if text == "wall" => Ok(RowKey::WALL),
        Some(("p50", name)) if !name.is_empty() => Ok(call(Measure::P50, name)),
        Some(("p99", name)) if !name.is_empty() => Ok(call(Measure::P99, name)),
        _ => Err("expected cpu, wall, p50:NAME or p99:NAME, where NAME is a request or a probed function".into()),
    }
}

pub fn parse_percent(text: &str) -> Result<f64, String> {
    let number = text.strip_suffix('%').unwrap_or(text).parse().ok();
    (number.filter(|number: &f64| number.is_finite() && *number >= 0.0))
        .ok_or_else(|| "expected a percentage such as 5, 2.5 or 10%".into())
}
