//! What every thread was doing at a time that only moves backwards.

use std::cell::RefCell;

use anyhow::Result;
use bytemuck::{Pod, Zeroable};
use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::joins::Joins;
use super::tape::Tape;
use crate::analysis::intervals::Intervals;
use crate::analysis::order::sorted;
use crate::analysis::{Grouping, Selection, Split};
use crate::schema::{
    Exit, Fork, Nanos, Run, StackId, State, Syscall, Wait, WaitReason, WakeSource,
};

/// How far up a line of creators is searched.
const GENERATIONS: usize = 32;

/// A run or a wait, less its times. Tasks are given by position.
#[derive(PartialEq, Eq, Hash)]
pub struct Facts {
    pub task: usize,
    /// Of a wait: where it ran next.
    pub cpu: Option<i32>,
    pub wait: Option<Waited>,
}

#[derive(PartialEq, Eq, Hash)]
pub struct Waited {
    pub state: State,
    pub reason: Option<WaitReason>,
    pub syscall: Option<Syscall>,
    /// It is known where its blocked part ends.
    pub divided: bool,
    /// It is known for how long it was throttled.
    pub shows_quota: bool,
    pub waker: Option<usize>,
    pub source: Option<WakeSource>,
    pub stack: Option<StackId>,
    pub ended_idle: bool,
}

/// A wait is taken to be blocked from `ts`, throttled from `woke` and in a queue from `queued`.
#[repr(C)]
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Pod, Zeroable)]
pub struct Activity {
    pub end: Nanos,
    pub ts: Nanos,
    pub woke: Nanos,
    pub queued: Nanos,
    /// An index into [`Past::facts`].
    pub facts: u32,
    /// Where the thread ran just before, or -1.
    pub last_cpu: i32,
}

#[derive(Clone, Copy)]
pub struct Birth {
    pub ts: Nanos,
    pub creator: usize,
}

/// A thread goes by the position of one of its tasks.
pub struct Lives {
    /// By task.
    pub threads: Vec<usize>,
    pub births: FxHashMap<usize, Birth>,
    pub exits: FxHashMap<usize, Nanos>,
}

impl Lives {
    fn read(Selection { trace, tasks, .. }: &Selection) -> Result<Self> {
        let threads = tasks.leaders(Grouping::Thread);
        let (mut births, mut exits) = (FxHashMap::default(), FxHashMap::default());
        for fork in trace.rows::<Fork>(None) {
            let Fork { ts, task_id, child_task_id } = fork?;
            let birth = Birth { ts, creator: tasks.position(task_id)? };
            births.insert(threads[tasks.position(child_task_id)?], birth);
        }
        for exit in trace.rows::<Exit>(None) {
            let Exit { ts, task_id, .. } = exit?;
            exits.insert(threads[tasks.position(task_id)?], ts);
        }
        Ok(Self { threads, births, exits })
    }

    /// Only one whose creator was born earlier, so that a line of them ends whatever the trace says.
    pub fn birth(&self, thread: usize) -> Option<Birth> {
        let born = |thread| self.births.get(&thread).map(|birth| (birth.ts, thread));
        self.births.get(&thread).filter(|it| born(self.threads[it.creator]) < born(thread)).copied()
    }

    /// The child of `ancestor` that `thread` is or descends from, and when that was born.
    pub fn line(&self, ancestor: usize, mut thread: usize) -> Option<(usize, Nanos)> {
        for _ in 0..GENERATIONS {
            let birth = self.birth(thread)?;
            if self.threads[birth.creator] == ancestor {
                return Some((thread, birth.ts));
            }
            thread = self.threads[birth.creator];
        }
        None
    }
}

pub struct Past {
    pub facts: IndexSet<Facts, FxBuildHasher>,
    pub lives: Lives,
    pub joins: Joins,
    /// The threads that have runs or waits.
    pub seen: Vec<bool>,
    /// In the order of their ends.
    earlier: Tape<Activity>,
    /// By thread: the earliest that has been taken off the tape.
    current: Vec<Option<Activity>>,
}

impl Past {
    /// Of the given times.
    pub fn read(selection: &Selection, times: &[std::ops::Range<Nanos>]) -> Result<Self> {
        let lives = Lives::read(selection)?;
        let mut past = Self {
            facts: IndexSet::default(),
            joins: Joins::new(&lives),
            seen: vec![false; lives.threads.len()],
            earlier: Tape::new(),
            current: vec![None; lives.threads.len()],
            lives,
        };
        past.read_activities(selection, times)?;
        Ok(past)
    }

    fn read_activities(
        &mut self,
        selection: &Selection,
        times: &[std::ops::Range<Nanos>],
    ) -> Result<()> {
        let Selection { trace, tasks, .. } = selection;
        let span = times.first().zip(times.last()).map(|(first, last)| first.start..last.end);
        let wanted = Intervals::union(times.iter().map(|time| (time.start, time.end)).collect());
        let is_wanted = |ts: Nanos, dur: Nanos| dur > 0 && wanted.touch(ts, ts.saturating_add(dur));
        let facts = RefCell::new(std::mem::take(&mut self.facts));
        let activity = |ts: Nanos, dur, known: Facts| {
            let (end, facts) =
                (ts.saturating_add(dur), facts.borrow_mut().insert_full(known).0 as u32);
            Activity { end, ts, woke: end, queued: end, facts, last_cpu: -1 }
        };
        let mut runs = sorted(|| {
            let rows = trace.rows::<Run>(span.clone());
            rows.filter(|run| run.as_ref().map_or(true, |run| is_wanted(run.ts, run.dur))).map(
                |run| {
                    let Run { ts, dur, cpu, task_id, .. } = run?;
                    Ok(activity(
                        ts,
                        dur,
                        Facts { task: tasks.position(task_id)?, cpu: Some(cpu), wait: None },
                    ))
                },
            )
        })?;
        let mut waits = sorted(|| {
            let rows = trace.rows::<Wait>(span.clone());
            rows.filter(|wait| wait.as_ref().map_or(true, |it| is_wanted(it.ts, it.dur))).map(
                |wait| {
                    let wait = wait?;
                    let Split { woken, end, runq, .. } = Split::of(&wait);
                    let waited = Waited {
                        state: wait.state,
                        reason: wait.reason,
                        syscall: wait.syscall,
                        divided: wait.runq_dur.is_some(),
                        shows_quota: wait.throttled_dur.is_some(),
                        waker: wait.waker_task_id.map(|id| tasks.position(id)).transpose()?,
                        source: wait.wake_source,
                        stack: wait.stack_id,
                        ended_idle: wait.prev_task_id.is_none(),
                    };
                    let task = tasks.position(wait.task_id)?;
                    let whole = activity(
                        wait.ts,
                        wait.dur,
                        Facts { task, cpu: wait.cpu, wait: Some(waited) },
                    );
                    let queued = end.saturating_sub(runq).max(woken);
                    Ok(Activity { woke: woken, queued, ..whole })
                },
            )
        })?;

        let mut last_runs = vec![(Nanos::MIN, -1); self.seen.len()];
        let mut add = |mut activity: Activity| {
            let facts = &facts.borrow()[activity.facts as usize];
            let thread = self.lives.threads[facts.task];
            match (&facts.wait, last_runs[thread]) {
                (None, _) => last_runs[thread] = (activity.end, facts.cpu.unwrap_or(-1)),
                (Some(_), (end, cpu)) if end == activity.ts => activity.last_cpu = cpu,
                _ => {}
            }
            self.seen[thread] = true;
            self.joins.add(&self.lives, &activity, facts);
            self.earlier.push(activity)
        };
        while let Some(wait) = waits.next()? {
            while let Some(run) = runs.next_if(|run| run.end <= wait.end)? {
                add(run)?;
            }
            add(wait)?;
        }
        while let Some(run) = runs.next()? {
            add(run)?;
        }
        self.facts = facts.take();
        Ok(())
    }

    pub fn facts_of(&self, activity: &Activity) -> &Facts {
        &self.facts[activity.facts as usize]
    }

    /// What the thread was doing just before `ts`, which may be no later than the last time asked about.
    pub fn before(&mut self, thread: usize, ts: Nanos) -> Result<Option<Activity>> {
        while self.take_if(|activity| activity.end >= ts)?.is_some() {}
        Ok(self.current[thread].filter(|activity| activity.ts < ts))
    }

    /// When the thread was last seen, or `floor` if that is later. Time moves back to it.
    pub fn last_seen(&mut self, thread: usize, floor: Nanos) -> Result<Nanos> {
        while let Some((owner, end)) = self.take_if(|activity| activity.end > floor)? {
            if owner == thread {
                return Ok(end);
            }
        }
        Ok(floor)
    }

    fn take_if(
        &mut self,
        wanted: impl FnOnce(&Activity) -> bool,
    ) -> Result<Option<(usize, Nanos)>> {
        let Some(activity) = self.earlier.pop_if(wanted)? else { return Ok(None) };
        let thread = self.lives.threads[self.facts_of(&activity).task];
        self.current[thread] = Some(activity);
        Ok(Some((thread, activity.end)))
    }
}
