//! Sums the time of a path that went to Go's garbage collector, which is spread over many lines.

use super::line::Role;
use super::tree::PathTree;
use crate::critical_path::ThreadState;
use tracer_format::schema::{Nanos, ParkReason};

#[derive(Clone, Copy, Default)]
pub struct CollectionTime {
    /// Tasks were paused, or waited for the collector to catch up.
    pub waiting: Nanos,
    /// Its workers had the threads, or tasks were made to assist it. This is estimated from samples.
    pub working: Nanos,
}

impl CollectionTime {
    pub(super) fn of(tree: &PathTree) -> Self {
        let (mut sum, mut pending) = (Self::default(), tree.roots().to_vec());
        while let Some(index) = pending.pop() {
            let line = &tree.lines[index];
            if line.park_reason() == Some(ParkReason::Gc) {
                sum.waiting = sum.waiting.saturating_add(line.excess());
            } else if line.tasks.is_some() && matches!(line.role, Role::Does(ThreadState::Running))
            {
                let part = line.excess() as f64 * line.collecting;
                sum.working = sum.working.saturating_add(part as Nanos);
            } else {
                pending.extend(tree.children(index));
            }
        }
        sum
    }

    pub fn total(self) -> Nanos {
        self.waiting.saturating_add(self.working)
    }
}
