//! Decides whether a CPU without a run was idle, or the trace merely does not show who had it.

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::holder::{Holder, NoCulprit};
use crate::Selection;
use tracer_format::intervals::Intervals;
use tracer_format::schema::{Gap, Nanos};
use tracer_format::store::TraceState;

pub struct Coverage {
    /// Whether every task of the machine was in the scope.
    sees_all_tasks: bool,
    /// The times at which runs may have been lost, by CPU. The key `None` stands for all CPUs.
    gaps: FxHashMap<Option<i32>, Intervals>,
}

impl Coverage {
    pub fn read(selection: &Selection) -> Result<Self> {
        let trace = &selection.trace;
        let tasks = selection.tasks.all();
        let mut gaps = FxHashMap::<_, Vec<_>>::default();
        for gap in trace.rows::<Gap>(None) {
            let gap = gap?;
            if let Some(time) = gap.sched_gap_range() {
                gaps.entry(gap.cpu).or_default().push(time);
            }
        }
        if trace.manifest().state != TraceState::Complete {
            let after_last_flush = (trace.manifest().complete_until.saturating_add(1), Nanos::MAX);
            gaps.entry(None).or_default().push(after_last_flush);
        }
        // A recorder sees all tasks only in the initial PID namespace, which is the only one with
        // kernel threads. Even there a kernel may hide tasks, which then have no pid.
        let sees_all_tasks = selection.has_all_in_scope()
            && tasks.iter().any(|task| task.kernel_thread)
            && tasks.iter().all(|task| task.pid.is_some());
        let gaps = gaps.into_iter().map(|(cpu, spans)| (cpu, Intervals::union(spans)));
        Ok(Self { sees_all_tasks, gaps: gaps.collect() })
    }

    /// Returns who had a CPU from the end of one run to the start of the next.
    pub fn between_runs(&self, cpu: i32, start: Nanos, end: Nanos) -> Holder {
        let has_gap = |cpu| self.gaps.get(&cpu).is_some_and(|gaps| gaps.touch(start, end));
        if has_gap(Some(cpu)) || has_gap(None) {
            Holder::Unknown(NoCulprit::Gap)
        } else if self.sees_all_tasks {
            Holder::Idle
        } else {
            Holder::Unknown(NoCulprit::Scope)
        }
    }
}
