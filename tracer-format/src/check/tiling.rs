//! Follows each thread and each CPU through time, looking for holes and overlaps.

use std::fmt;

use anyhow::Result;
use rustc_hash::{FxHashMap, FxHashSet};

use super::verdict::{Rule, Verdict};
use crate::intervals::Intervals;
use crate::schema::{Class, Gap, GapReason, Name, Nanos, Run, State, Task, TaskId, ThreadId, Wait};

/// A run or a wait. They are ordered by their ends, which is how the recorder writes them.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct RunOrWait {
    end: Nanos,
    ts: Nanos,
    task_id: TaskId,
    /// The CPU of a run, or `None` for a wait.
    cpu: Option<i32>,
    /// Whether the recorder ended the row, and not the scheduler.
    cut: bool,
}

impl From<&Run> for RunOrWait {
    fn from(&Run { ts, dur, cpu, task_id, end_state, .. }: &Run) -> Self {
        let cut = end_state == State::Running;
        Self { end: ts.saturating_add(dur.max(0)), ts, task_id, cpu: Some(cpu), cut }
    }
}

impl From<&Wait> for RunOrWait {
    fn from(&Wait { ts, dur, task_id, cut, .. }: &Wait) -> Self {
        Self { end: ts.saturating_add(dur.max(0)), ts, task_id, cpu: None, cut }
    }
}

impl fmt::Display for RunOrWait {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let kind = if self.cpu.is_some() { "run" } else { "wait" };
        write!(f, "the {kind} {}..{} of task_id {}", self.ts, self.end, self.task_id.0)
    }
}

impl RunOrWait {
    /// For how long this row overlaps `earlier`, which ends no later.
    fn overlap(&self, earlier: &Self) -> Nanos {
        earlier.end.saturating_sub(earlier.ts.max(self.ts))
    }
}

pub struct Tiling {
    pub complete_until: Nanos,
    gaps: Vec<(Nanos, Nanos)>,
    /// The gaps across which the rows of async tasks may have holes.
    pub async_gaps: Vec<(Nanos, Nanos)>,
    pub threads: FxHashMap<TaskId, ThreadId>,
    placements: Vec<(ThreadId, Nanos, TaskId, Option<Name>)>,
}

impl Tiling {
    pub fn new(complete_until: Nanos) -> Self {
        let (gaps, async_gaps, threads, placements) = Default::default();
        Self { complete_until, gaps, async_gaps, threads, placements }
    }

    pub fn add_gap(&mut self, gap: &Gap) {
        if gap.class == Class::Async {
            self.async_gaps.push((gap.ts, gap.ts.saturating_add(gap.dur)));
        }
        // A thread's rows also fall apart where a file of its task rows is lost.
        let hides_rows = gap.class == Class::Sched
            || (gap.class == Class::Lifecycle && gap.reason == GapReason::Damaged);
        if hides_rows && gap.reason != GapReason::Filtered {
            self.gaps.push((gap.ts, gap.ts.saturating_add(gap.dur)));
        }
    }

    pub fn add_task(&mut self, task: &Task) {
        self.threads.insert(task.task_id, task.thread_id);
        self.placements.push((task.thread_id, task.since, task.task_id, task.cgroup.clone()));
    }

    pub fn follow(
        mut self,
        rows: impl Iterator<Item = Result<RunOrWait>>,
        verdict: &mut Verdict,
    ) -> Result<()> {
        let moves = self.cgroup_moves();
        let gaps = Intervals::union(self.gaps);
        let mut last_of_thread = FxHashMap::<ThreadId, RunOrWait>::default();
        let mut last_on_cpu = FxHashMap::<i32, RunOrWait>::default();
        for next in rows {
            let next = next?;
            if let Some(cpu) = next.cpu
                && next.end > next.ts
                && let Some(last) = last_on_cpu.insert(cpu, next)
                && let overlap @ 1.. = next.overlap(&last)
            {
                verdict.violate(Rule::CpusExclusive, || {
                    format!("CPU {cpu}: {last} and {next} overlap by {overlap} ns")
                });
            }

            // The first pass has already reported a task that does not exist.
            let Some(&thread) = self.threads.get(&next.task_id) else { continue };
            let Some(last) = last_of_thread.insert(thread, next) else { continue };
            let id = thread.0;
            if next.ts < last.end {
                verdict.violate(Rule::ThreadsTile, || match next.overlap(&last) {
                    0 => format!("thread_id {id}: {last} lies within {next}"),
                    overlap => format!("thread_id {id}: {last} and {next} overlap by {overlap} ns"),
                });
            } else if next.ts > last.end {
                let moved = |ts| moves.contains(&(thread, ts));
                let was_out_of_scope = last.cut && moved(last.end) && moved(next.ts);
                let unpublished = next.ts > self.complete_until;
                if !(was_out_of_scope || unpublished || gaps.touch(last.end, next.ts)) {
                    let hole = next.ts.abs_diff(last.end);
                    verdict.violate(Rule::ThreadsTile, || {
                        format!("thread_id {id}: a hole of {hole} ns between {last} and {next}")
                    });
                }
            }
        }
        Ok(())
    }

    /// When threads changed cgroup, and so may have left the scope or come back.
    pub fn cgroup_moves(&mut self) -> FxHashSet<(ThreadId, Nanos)> {
        self.placements.sort_unstable();
        (self.placements.array_windows())
            .filter(|[before, after]| before.0 == after.0 && before.3 != after.3)
            .map(|[_, after]| (after.0, after.1))
            .collect()
    }
}
