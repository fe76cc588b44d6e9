//! What a report says if it has no finding.

use anyhow::Result;

use super::Context;
use crate::units::duration;
use tracer_format::intervals::Intervals;

/// Returns `None` for a trace without context switches, in which most faults cannot be seen.
pub fn sentence(context: &Context) -> Result<Option<String>> {
    let Context { selection, summary } = *context;
    let Some(cpu) = summary.trace.cpu_dur else { return Ok(None) };
    let window = &selection.window;
    let missing =
        Intervals::union(selection.sched_gap_ranges()?).cover(window.start(), window.end());
    let queued = summary.cpu_delay;
    Ok(Some(if missing > 0 && missing >= window.dur() / 2 {
        let missing = duration(missing);
        format!(
            "The trace cannot tell what was unusual, as records are missing for {missing} of it."
        )
    } else if cpu == 0 {
        "The trace cannot tell idle from stuck, as no thread ran.".into()
    } else if queued >= context.min_delay().max(cpu / 4) {
        format!(
            "Nothing stands out, though threads waited {} in all for CPUs; `{}` says for whom.",
            duration(queued),
            context.command("neighbors", "")
        )
    } else {
        "Nothing stands out: no stall or crash, and no long delay for a CPU, lock, disk or memory."
            .into()
    }))
}
