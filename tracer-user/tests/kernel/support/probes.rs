//! What the tests of probes share.

use std::fs;

use super::{Row, Trace};

/// Whether the kernel can keep breakpoints to the scope, by its release and not by our test of it.
pub fn keeps_to_scope() -> bool {
    let release = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap();
    let mut numbers = release.split(['.', '-']).map(|part| part.parse::<u32>().unwrap_or(0));
    (numbers.next(), numbers.next()) >= (Some(6), Some(12))
}

/// Those of the class `calls`.
pub fn gaps_of(trace: &Trace, reason: &str) -> Vec<Row> {
    let mut gaps = trace.rows("gaps");
    gaps.retain(|gap| gap["class"] == "calls" && gap["reason"] == reason);
    gaps
}

pub fn is_in_gap(trace: &Trace, reason: &str, ts: i64) -> bool {
    gaps_of(trace, reason).iter().any(|gap| (gap.int("ts")..=gap.end()).contains(&ts))
}
