//! The few sentences with which a report opens, worst first.
//!
//! Each of the [`SOURCES`] puts the result of one analysis into words. It must stay silent about a
//! healthy run, and about a delay that a program only causes itself by working at full speed.

mod all_clear;
mod context;
mod crashes;
mod disks;
mod events;
mod failures;
mod locks;
mod memory;
mod stalls;

use std::cmp::Reverse;

use anyhow::Result;

pub use self::context::Context;
use super::unusual::Unusual;
use tracer_analysis::report::Finding;

const MAX_FINDINGS: usize = 4;
/// One cause must not crowd out the others.
const MAX_PER_SOURCE: usize = 2;
/// A stall's path leads to its cause, whereas a sum of delays may be of symptoms. So the first stall
/// ranks as if it were this many times as long.
const STALL_FACTOR: i64 = 10;

/// Returns its findings, worst first.
type Source = fn(&Context) -> Result<Vec<Finding>>;

const SOURCES: &[Source] = &[
    // These end work.
    locks::deadlocks,
    events::kills,
    crashes::find,
    failures::find,
    // These delay it.
    memory::find,
    memory::find_taken_time,
    disks::find,
    locks::contended,
    events::retransmits,
];

pub fn find(context: &Context, unusual: Option<&Unusual>) -> Result<Vec<Finding>> {
    let mut ranked = Vec::new();
    for source in SOURCES {
        ranked.extend(source(context)?.into_iter().take(MAX_PER_SOURCE).map(|it| (it.dur, it)));
    }
    // The threads of a deadlock are stuck, which would only say the same again.
    let has_deadlock = ranked.iter().any(|(_, it)| it.kind == "deadlock");
    let is_stuck = |it: &Unusual| it.findings.first().is_some_and(|stall| stall.unfinished);
    let unusual = unusual.filter(|it| !(has_deadlock && is_stuck(it)));
    for (at, stall) in unusual.iter().flat_map(|it| stalls::find(context, it)).enumerate() {
        let factor = if at == 0 { STALL_FACTOR } else { 1 };
        ranked.push((stall.dur.map(|dur| dur.saturating_mul(factor)), stall));
    }
    // A finding without a duration is of work that never got done, and `None` sorts first.
    ranked.sort_by_key(|(weight, _)| weight.map(Reverse));
    Ok(ranked.into_iter().take(MAX_FINDINGS).map(|(_, finding)| finding).collect())
}

/// Returns the lines of the findings, or else those that say that there are none.
pub fn lines(context: &Context) -> Result<Vec<String>> {
    let findings = &context.summary.findings;
    if findings.is_empty() {
        return Ok(Vec::from_iter(all_clear::sentence(context)?));
    }
    let lines = findings.iter().map(|it| [format!("* {}", it.text), format!("  $ {}", it.command)]);
    Ok(lines.flatten().collect())
}
