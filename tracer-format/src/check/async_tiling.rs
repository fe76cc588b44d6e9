//! Follows each async task, and each thread that carries them, looking for holes and overlaps.

use std::fmt;

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::source::Source;
use super::tiling::Tiling;
use super::verdict::{Rule, Verdict};
use crate::intervals::Intervals;
use crate::schema::{AsyncId, AsyncRun, AsyncState, AsyncWait, Nanos, TaskId};
use crate::sort::sorted;

/// A run or a wait. They are ordered by their ends, which is nearly how the recorder writes them.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Stretch {
    end: Nanos,
    ts: Nanos,
    /// Whether it is its task's last.
    exits: bool,
    async_id: AsyncId,
    /// The thread of a run, or `None` for a wait.
    carrier: Option<TaskId>,
    /// Whether the recorder ended the row, and not the runtime.
    cut: bool,
}

impl From<AsyncRun> for Stretch {
    fn from(AsyncRun { ts, dur, async_id, task_id, end_state, .. }: AsyncRun) -> Self {
        let (exits, cut) = (end_state == AsyncState::Exited, end_state == AsyncState::Running);
        Self {
            end: ts.saturating_add(dur.max(0)),
            ts,
            exits,
            async_id,
            carrier: Some(task_id),
            cut,
        }
    }
}

impl From<AsyncWait> for Stretch {
    fn from(AsyncWait { ts, dur, async_id, cut, .. }: AsyncWait) -> Self {
        Self { end: ts.saturating_add(dur.max(0)), ts, exits: false, async_id, carrier: None, cut }
    }
}

impl fmt::Display for Stretch {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let kind = if self.carrier.is_some() { "run" } else { "wait" };
        write!(f, "the {kind} {}..{} of async_id {}", self.ts, self.end, self.async_id.0)
    }
}

pub fn follow(source: &impl Source, threads: &mut Tiling, verdict: &mut Verdict) -> Result<()> {
    let gaps = Intervals::union(std::mem::take(&mut threads.async_gaps));
    // A process is followed no further once one of its threads leaves the scope.
    let moves = threads.cgroup_moves().into_iter().map(|(_, ts)| (ts, ts));
    let moves = Intervals::union(moves.collect());
    let mut runs = sorted(|| source.read::<AsyncRun>().map(|run| Ok(Stretch::from(run?))))?;
    let mut waits = sorted(|| source.read::<AsyncWait>().map(|wait| Ok(Stretch::from(wait?))))?;
    let mut last_of_task = FxHashMap::<AsyncId, Stretch>::default();
    let mut last_on_thread = FxHashMap::<_, Stretch>::default();
    loop {
        let wait = waits.peek()?;
        let run = runs.next_if(|run| wait.is_none_or(|wait| *run <= wait))?;
        let Some(next) = run.map_or_else(|| waits.next(), |run| Ok(Some(run)))? else {
            return Ok(());
        };
        if let Some(&thread) = next.carrier.and_then(|task| threads.threads.get(&task))
            && next.end > next.ts
            && let Some(last) = last_on_thread.insert((thread, next.async_id.image()), next)
            && next.ts < last.end
        {
            verdict.violate(Rule::CpusExclusive, || {
                format!("thread_id {}: {last} and {next} overlap", thread.0)
            });
        }

        // A server can end millions of tasks, so only the live ones are remembered.
        let last = match next.exits {
            true => last_of_task.remove(&next.async_id),
            false => last_of_task.insert(next.async_id, next),
        };
        let Some(last) = last else { continue };
        let is_excused = next.ts > threads.complete_until
            || gaps.touch(last.end, next.ts)
            || last.cut && moves.touch(last.end, next.ts);
        if next.ts < last.end {
            verdict.violate(Rule::ThreadsTile, || format!("{last} and {next} overlap"));
        } else if next.ts > last.end && !is_excused {
            let hole = next.ts.abs_diff(last.end);
            verdict.violate(Rule::ThreadsTile, || {
                format!("a hole of {hole} ns between {last} and {next}")
            });
        }
    }
}
