//! Says what a trace cannot tell, and which command would.

use crate::units::duration;
use tracer_analysis::explain::{PathTree, UnknownCause, UnknownTime};

/// Returns words that follow "the".
pub fn cannot_tell(unknown: &UnknownTime, tree: &PathTree, has_all_in_scope: bool) -> String {
    const ALL: &str = "`sudo tracer record -a`";
    let part = format!("{} ({:.0}%)", duration(unknown.time), tree.share(unknown.time));
    let thread = tree.thread_label(&tree.lines[unknown.line]);
    let view = if tree.lines[unknown.line].tasks.is_some() { "async" } else { "wait" };
    let rest = match unknown.cause {
        UnknownCause::Scope if has_all_in_scope => format!(
            "what {thread} and other tasks that were not recorded did for {part}; run {ALL} on the host itself"
        ),
        UnknownCause::Scope => format!("what was done outside the scope for {part}; {ALL} takes in every task"),
        UnknownCause::Queue if has_all_in_scope => format!("who had the CPU for {part}; `tracer neighbors` says why"),
        UnknownCause::Queue => format!("who had the CPU for {part}, as tasks outside the scope have no runs; {ALL} takes them in"),
        UnknownCause::Gap => format!("what happened for {part}, as records are missing; `tracer report` says why"),
        UnknownCause::NoThread if tree.needs_async(&tree.lines[unknown.line]) => format!(
            "what it waited for during {part}, as a goroutine or a task is parked without its thread; `tracer record --async` would explain that"
        ),
        UnknownCause::NoThread if tree.is_request => format!(
            "what the request waited for during {part}, as a goroutine or a callback can be parked while its thread \
             does other work; `tracer report --by function` with --from and --to shows what ran meanwhile"
        ),
        UnknownCause::NoThread => "what it waited for, as a goroutine, a coroutine or a span with an id can be parked while \
             its thread does other work; `tracer report --by function` with --from and --to shows what ran meanwhile"
            .into(),
        UnknownCause::Unfinished => format!(
            "whom {thread} was waiting for, as only the end of a wait shows that; `tracer report --by {view}` shows where the others waited"
        ),
    };
    format!("trace cannot tell {rest}")
}
