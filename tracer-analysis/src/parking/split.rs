//! What every reader of async tasks needs of their rows.

use anyhow::Result;

use crate::Selection;
use crate::explain::noun;
use tracer_format::intervals::Intervals;
use tracer_format::schema::{
    AsyncRuntime, AsyncState, AsyncWait, Class, Gap, GapReason, Name, Nanos,
};

/// The task is parked until `woken`, and in its runtime's queue from then until `end`, even if the
/// numbers in its row are inconsistent.
pub struct Parts {
    pub woken: Nanos,
    pub end: Nanos,
}

impl Parts {
    pub fn of(wait: &AsyncWait) -> Self {
        let end = wait.ts.saturating_add(wait.dur.max(0));
        let is_ready = matches!(wait.state, AsyncState::Yielded | AsyncState::New);
        let usual = if is_ready && wait.reason.is_none() { wait.dur } else { 0 };
        Self { woken: end.saturating_sub(wait.runq_dur.unwrap_or(usual).max(0)).max(wait.ts), end }
    }
}

/// Returns the times for which tasks' runs and waits may be missing.
pub fn async_gaps(selection: &Selection) -> Result<Intervals> {
    let mut ranges = Vec::new();
    for gap in selection.trace.rows::<Gap>(None) {
        let gap = gap?;
        if gap.class == Class::Async && gap.reason != GapReason::Filtered {
            ranges.push((gap.ts, gap.lasts_until()));
        }
    }
    Ok(Intervals::union(ranges))
}

/// Returns a task's name, or a placeholder such as `[goroutine]`.
pub fn task_name(name: Option<&Name>, runtime: AsyncRuntime) -> Name {
    name.cloned().unwrap_or_else(|| format!("[{}]", noun(runtime)).into())
}
