//! Finds the parts of a path that the trace cannot explain, and why it cannot.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::line::{Line, Role};
use super::tree::PathTree;
use crate::critical_path::{CpuHolder, ThreadState, Unknown, Woken};
use tracer_format::schema::Nanos;

/// Why the trace does not say what a line's time went to.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum UnknownCause {
    /// The thread was outside the recorded scope.
    Scope,
    /// Records are missing.
    Gap,
    /// The call or the request can be parked while its thread does other work.
    NoThread,
    /// The holder of the CPU is unknown.
    Queue,
    /// The wait did not end, and only its end would show which thread it was for.
    Unfinished,
}

/// All the time of a path that is unknown for one cause.
#[derive(Clone, Copy)]
pub struct UnknownTime {
    pub cause: UnknownCause,
    pub time: Nanos,
    /// The index of the line that has most of the time.
    pub line: usize,
}

impl UnknownCause {
    pub(super) fn of(line: &Line) -> Option<Self> {
        match line.role {
            // The request says what the wait was for.
            Role::Does(ThreadState::Blocked(..)) if line.requests.duty.awaited().is_some() => None,
            // The lock says who has it.
            _ if line.lock_holder.is_some() && line.notable_object().is_some() => None,
            Role::Does(ThreadState::Unknown(Unknown::Scope)) => Some(Self::Scope),
            Role::Does(ThreadState::Unknown(Unknown::Gap)) => Some(Self::Gap),
            Role::Does(ThreadState::Unknown(Unknown::NoThread)) => Some(Self::NoThread),
            Role::Does(ThreadState::Queued(CpuHolder::Unknown)) => Some(Self::Queue),
            Role::Does(ThreadState::Blocked(ref blocked, Some(Woken::NotYet)))
                if blocked.is_for_a_thread() =>
            {
                Some(Self::Unfinished)
            }
            _ => None,
        }
    }
}

/// Sums the unknown lines by cause. The greatest sum comes first.
pub fn unknown_times(tree: &PathTree) -> Vec<UnknownTime> {
    let mut by_cause = BTreeMap::new();
    for (index, line) in tree.lines.iter().enumerate() {
        let Some(cause) = UnknownCause::of(line) else { continue };
        let sum = by_cause.entry(cause).or_insert(UnknownTime { cause, time: 0, line: index });
        sum.time = sum.time.saturating_add(line.excess());
        if line.excess() > tree.excess(sum.line) {
            sum.line = index;
        }
    }
    let mut sums = Vec::from_iter(by_cause.into_values());
    sums.sort_by_key(|sum| Reverse(sum.time));
    sums
}
