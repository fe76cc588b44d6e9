//! The sentences about kills for lack of memory, and about retransmits.

use crate::units::{count, duration, size};
use tracer_analysis::explain::{AwaitedRetransmits, Awaiter, OomKill};
use tracer_format::schema::{Nanos, OomKillFields, Shortage};

/// No more of either kind get a sentence of their own.
const MAX_SENTENCES: usize = 3;

/// Returns words that follow "killed for lack of memory".
pub fn shortage(OomKillFields { short_of, cgroup, limit_bytes }: &OomKillFields) -> String {
    let limit = limit_bytes.map(|bytes| format!(" of {}", size(bytes))).unwrap_or_default();
    match (short_of, cgroup) {
        (Some(Shortage::Cgroup), Some(cgroup)) => {
            format!(": the cgroup {cgroup} was at its limit{limit}")
        }
        (Some(Shortage::Cgroup), None) => format!(": a cgroup was at its limit{limit}"),
        (Some(Shortage::Machine), _) => ": the machine had none left".into(),
        (None, _) => String::new(),
    }
}

/// `start` is that of the trace.
pub fn kills(all: &[OomKill], start: Nanos) -> Vec<String> {
    let sentence = |kill: &OomKill| {
        format!(
            "{} was killed for lack of memory, {} into the trace{}.",
            kill.task.label(),
            duration(kill.ts.saturating_sub(start)),
            shortage(&kill.fields)
        )
    };
    with_rest(all, sentence, "such kills")
}

/// `start` is that of the subject.
pub fn retransmits(all: &[AwaitedRetransmits], start: Nanos) -> Vec<String> {
    let sentence = |route: &AwaitedRetransmits| {
        let waiter = match &route.waiter {
            Awaiter::Thread(task) => task.label(),
            Awaiter::Request(Some(name)) => format!("`{name}`"),
            Awaiter::Request(None) => "a request".into(),
        };
        let after = duration(route.last_ts.saturating_sub(start));
        let when = match route.count {
            1 => format!("once, after {after}"),
            several => format!("{} times, the last after {after}", count(several)),
        };
        format!(
            "While {waiter} waited on the connection, TCP retransmitted from {} to {} {when}.",
            route.from, route.to
        )
    };
    with_rest(all, sentence, "such connections")
}

fn with_rest<T>(all: &[T], sentence: impl Fn(&T) -> String, what: &str) -> Vec<String> {
    let rest = (all.len() > MAX_SENTENCES).then(|| {
        format!("There were {} {what} in all; --format json lists them.", count(all.len() as u64))
    });
    all.iter().take(MAX_SENTENCES).map(sentence).chain(rest).collect()
}
