//! What `explain` leads with, and the longest stall at another time.

use super::Context;
use crate::report::requests;
use crate::report::unusual::Unusual;
use crate::units::duration;
use tracer_analysis::report::Finding;

pub fn find(context: &Context, unusual: &Unusual) -> Vec<Finding> {
    let explain_at = |ts| context.command("explain", &format!("--at {}", context.moment(ts)));
    let time = &unusual.path.tree.time;
    let command = match (unusual.request_id, unusual.at) {
        (Some(id), _) => requests::command(context.selection, id),
        (None, Some(at)) => explain_at(context.selection.window.trace.start.saturating_add(at)),
        (None, None) => context.command("explain", ""),
    };
    let dur = Some(time.end.saturating_sub(time.start));
    let first = Finding { kind: "stall", text: unusual.headline(), command, dur };

    // A stall at the same time most likely has the same cause.
    let mut others = unusual.findings.iter().skip(1);
    let other = others.find(|it| it.ts >= time.end || it.ts.saturating_add(it.dur) <= time.start);
    let other = other.filter(|it| it.dur >= context.min_delay()).map(|it| Finding {
        kind: "stall",
        text: format!(
            "{} was {} for {}{}, from {}.",
            it.who(),
            it.what,
            if it.unfinished { "at least " } else { "" },
            duration(it.dur),
            context.when(it.ts)
        ),
        command: explain_at(it.ts.saturating_add(it.dur / 2)),
        dur: Some(it.dur),
    });
    [first].into_iter().chain(other).collect()
}
