//! Gathers what a trace shows of who held CPython's GIL.
//!
//! A waiter wakes every 5 ms to ask again, so most of its waits have no waker, and a thread can run
//! for long without the GIL. Two things are evidence. A thread that is sampled in the interpreter
//! holds the GIL while it runs. And a thread that wakes a waiter has just *released* it.

use std::ops::Range;

use anyhow::Result;
use rustc_hash::{FxHashMap, FxHashSet};

use super::activity::{Activity, WaitFields};
use crate::Selection;
use crate::retries::{GilUse, Sites};
use tracer_format::schema::{Nanos, ProcessId, Sample, StackId, WaitReason};

/// A thread's samples say what it was doing for this long before and after them.
const SAMPLE_REACH: Nanos = 100_000_000;
/// A thread is taken to be interpreting if at least one in this many of those samples show it.
const INTERPRETING_DIVISOR: usize = 4;
/// A wait without a stack that begins this soon after a timeout is the next try.
const MAX_BETWEEN_TRIES: Nanos = 200_000;

#[derive(Clone, Copy)]
struct Release {
    ts: Nanos,
    task: usize,
    /// The time since which some thread that had yet to get the GIL had been waiting for it.
    wanted_since: Nanos,
}

#[derive(Default)]
struct Interpreter {
    /// The releases, in order of time.
    releases: Vec<Release>,
    /// By thread: the times of its samples in order, each with whether it was in the interpreter.
    samples: FxHashMap<usize, Vec<(Nanos, bool)>>,
}

#[derive(Default)]
pub struct GilEvidence {
    /// The stacks of the waits for the GIL.
    stacks: FxHashSet<StackId>,
    /// Only a process in which some thread waited for the GIL has an entry.
    interpreters: FxHashMap<ProcessId, Interpreter>,
    /// By thread whose last wait was for the GIL and timed out: the span of its tries so far.
    tries: FxHashMap<usize, Range<Nanos>>,
}

impl GilEvidence {
    /// Adds a wait. Each thread's waits must come in order.
    pub fn add(
        &mut self,
        sites: &Sites,
        (process, thread): (ProcessId, usize),
        activity: &Activity,
        wait: &WaitFields,
    ) {
        if wait.reason != Some(WaitReason::Futex) {
            return;
        }
        let earlier = self.tries.remove(&thread);
        let earlier = earlier.filter(|it| activity.ts.saturating_sub(it.end) <= MAX_BETWEEN_TRIES);
        match wait.stack {
            Some(stack) if sites.gil_use(wait.stack) == Some(GilUse::Taking) => {
                self.stacks.insert(stack);
            }
            None if earlier.is_some() => {}
            _ => return,
        }
        let wanted_since = earlier.map_or(activity.ts, |tries| tries.start);
        let releases = &mut self.interpreters.entry(process).or_default().releases;
        releases.extend(wait.waker.map(|task| Release { ts: activity.woke, task, wanted_since }));
        if wait.timed_out() {
            self.tries.insert(thread, wanted_since..activity.end);
        }
    }

    /// Reads the samples around `time`, once all waits are added. `threads` has each task's thread.
    pub fn finish(
        &mut self,
        Selection { trace, tasks, .. }: &Selection,
        sites: &Sites,
        threads: &[usize],
        time: Range<Nanos>,
    ) -> Result<()> {
        if self.interpreters.is_empty() {
            return Ok(());
        }
        for sample in trace.rows::<Sample>(Some(near(time.start).start..near(time.end).end)) {
            let Sample { ts, task_id, stack_id, cpu_dur, .. } = sample?;
            let task = tasks.position(task_id)?;
            let interpreter = self.interpreters.get_mut(&tasks.all()[task].process_id);
            if let Some(interpreter) = interpreter.filter(|_| cpu_dur.is_some()) {
                let is_holding = sites.gil_use(stack_id) == Some(GilUse::Holding);
                interpreter.samples.entry(threads[task]).or_default().push((ts, is_holding));
            }
        }
        for Interpreter { releases, samples } in self.interpreters.values_mut() {
            samples.retain(|_, samples| samples.iter().any(|&(_, is_holding)| is_holding));
            samples.values_mut().for_each(|samples| samples.sort_unstable());
            releases.sort_unstable_by_key(|release| release.ts);
            let mut earliest = Nanos::MAX;
            for release in releases.iter_mut().rev() {
                earliest = earliest.min(release.wanted_since);
                release.wanted_since = earliest;
            }
        }
        Ok(())
    }

    pub fn is_waited_for(&self, wait: &WaitFields) -> bool {
        wait.reason == Some(WaitReason::Futex)
            && wait.stack.is_some_and(|stack| self.stacks.contains(&stack))
    }

    /// Returns the threads that were interpreting around `ts`. The one with the most samples that
    /// show it comes first.
    pub fn interpreting(&self, process: ProcessId, ts: Nanos) -> Vec<usize> {
        let Range { start, end } = near(ts);
        let threads = self.interpreters.get(&process).into_iter().flat_map(|it| &it.samples);
        let mut found = Vec::from_iter(threads.filter_map(|(&thread, all)| {
            let index = |ts| all.partition_point(|sample| sample.0 < ts);
            let samples = &all[index(start)..index(end)];
            let holding = samples.iter().filter(|sample| sample.1).count();
            let is_interpreting = holding > 0 && holding * INTERPRETING_DIVISOR >= samples.len();
            is_interpreting.then_some((holding, thread))
        }));
        found.sort_unstable();
        found.into_iter().rev().map(|(_, thread)| thread).collect()
    }

    /// Returns the task that was the next to release the GIL after `ts`, and when the release
    /// before that was. A release is seen only if it wakes a waiter, so there must have been one
    /// all along.
    pub fn next_to_release(&self, process: ProcessId, ts: Nanos) -> Option<(usize, Nanos)> {
        let releases = &self.interpreters.get(&process)?.releases;
        let (before, after) = releases.split_at(releases.partition_point(|it| it.ts < ts));
        let next = after.first().filter(|next| next.wanted_since < ts)?;
        Some((next.task, before.last().map_or(Nanos::MIN, |last| last.ts)))
    }
}

fn near(ts: Nanos) -> Range<Nanos> {
    ts.saturating_sub(SAMPLE_REACH)..ts.saturating_add(SAMPLE_REACH)
}
