//! Puts the headline into sentences: what happened to the metric, and what accounts for that.

use super::labels::{label, percent, signed, verdict};
use crate::units;
use tracer_analysis::diff::{self, Cause, Change, Diff, PathPart, Verdict};
use tracer_format::schema::Nanos;

pub fn headline(diff: &Diff) -> Vec<String> {
    if diff.headline.is_empty() {
        return vec![format!("{} cannot be compared", label(&diff.metric))];
    }
    diff.headline.iter().map(sentence).collect()
}

fn sentence(Change { row, cause }: &Change) -> String {
    let from = units::duration(row.before);
    let to = units::duration(row.after);
    let at_least = if row.is_lower_bound() { "at least " } else { "" };
    let share = percent(row).map(|share| format!(" ({share})")).unwrap_or_default();
    let verdict = match row.verdict {
        Verdict::More => "slower".into(),
        Verdict::Less => "faster".into(),
        _ => verdict(row),
    };
    let cause = cause.as_ref().map(of_cause).unwrap_or_default();
    format!("{} went from {from} to {at_least}{to}{share}: {verdict}{cause}", label(&row.key))
}

/// Returns words that end the sentence, from the semicolon on.
fn of_cause(cause: &Cause) -> String {
    match cause {
        Cause::Function(name, change) => of_function(name, *change),
        Cause::Path { parts, function } => {
            let parts =
                parts.iter().map(|(part, change)| format!("{} {}", signed(*change), of_part(part)));
            let function = function.as_ref().map(|(name, change)| of_function(name, *change));
            let parts = Vec::from_iter(parts).join(" and ");
            format!("; on its critical path, {parts}{}", function.unwrap_or_default())
        }
        Cause::SlowerMedian(median) => {
            format!("; its median is slower, by {}", percent(median).unwrap_or_default())
        }
        Cause::OffCpu => "; on average, the calls changed most in their time off the CPU".into(),
    }
}

fn of_function(name: &str, change: Nanos) -> String {
    format!("; {name} changed most, by {}", signed(change))
}

fn of_part(part: &PathPart) -> &'static str {
    match part {
        PathPart::Running => "running",
        PathPart::RunningBehindFutex => "waiting on a lock or futex for threads that ran",
        PathPart::RunningUnaccounted => "running, though CPU time in all did not change so",
        PathPart::Other(state) => match &**state {
            diff::RUNQ => "queueing for a CPU",
            diff::THROTTLED => "throttled by a CPU quota",
            diff::STOPPED => "stopped",
            diff::UNKNOWN => "time that the trace cannot explain",
            "sleep" => "sleeping",
            "futex" => "waiting on a lock or futex",
            "disk" => "waiting on a disk",
            "page_fault" => "waiting in page faults",
            "memory" => "waiting for memory",
            "writeback" => "held back for dirty pages",
            "poll" | "io" => "waiting for input or a timeout",
            "child" => "waiting on a child",
            _ => "blocked in the kernel",
        },
    }
}
