//! What the tests of probes share.

use std::fs;

use super::{Row, Trace};

/// Returns whether the kernel can keep breakpoints to the scope, by its release and not by our test of it.
pub fn keeps_to_scope() -> bool {
    let release = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap();
    let mut numbers = release.split(['.', '-']).map(|part| part.parse::<u32>().unwrap_or(0));
    (numbers.next(), numbers.next()) >= (Some(6), Some(12))
}

/// Returns the gaps of the class `calls` that have this reason.
pub fn gaps_of(trace: &Trace, reason: &str) -> Vec<Row> {
    let mut gaps = trace.rows("gaps");
    gaps.retain(|gap| gap["class"] == "calls" && gap["reason"] == reason);
    gaps
}

pub fn is_in_gap(trace: &Trace, reason: &str, ts: i64) -> bool {
    gaps_of(trace, reason).iter().any(|gap| (gap.int("ts")..=gap.end()).contains(&ts))
}
