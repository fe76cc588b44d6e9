//! What it means that a CPU has no run: that it was idle, or only that the trace does not say.

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::{Holder, Why};
use crate::Selection;
use tracer_format::intervals::Intervals;
use tracer_format::schema::{Gap, Nanos};
use tracer_format::store::TraceState;

pub struct Sight {
    /// Every task of the machine was in the scope.
    everything: bool,
    /// When runs may have been lost, by CPU, or on all.
    blind: FxHashMap<Option<i32>, Intervals>,
}

impl Sight {
    pub fn read(selection: &Selection) -> Result<Self> {
        let (trace, tasks) = (&selection.trace, selection.tasks.all());
        let mut blind = FxHashMap::<_, Vec<_>>::default();
        for gap in trace.rows::<Gap>(None) {
            let gap = gap?;
            if let Some(time) = gap.sched_gap_range() {
                blind.entry(gap.cpu).or_default().push(time);
            }
        }
        if trace.manifest().state != TraceState::Complete {
            let unpublished = (trace.manifest().complete_until.saturating_add(1), Nanos::MAX);
            blind.entry(None).or_default().push(unpublished);
        }
        // Only the first PID namespace has kernel threads. Even there a kernel may hide tasks.
        let everything = selection.has_all_in_scope()
            && tasks.iter().any(|task| task.kernel_thread)
            && tasks.iter().all(|task| task.pid.is_some());
        let blind = blind.into_iter().map(|(cpu, spans)| (cpu, Intervals::union(spans)));
        Ok(Self { everything, blind: blind.collect() })
    }

    /// Who had a CPU from the end of one run to the start of the next.
    pub fn between_runs(&self, cpu: i32, start: Nanos, end: Nanos) -> Holder {
        let is_blind = |cpu| self.blind.get(&cpu).is_some_and(|blind| blind.touch(start, end));
        if is_blind(Some(cpu)) || is_blind(None) {
            Holder::Unknown(Why::Gap)
        } else if self.everything {
            Holder::Idle
        } else {
            Holder::Unknown(Why::Scope)
        }
    }
}
