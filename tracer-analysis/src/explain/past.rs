//! What every thread was doing at a time that only moves backwards.

use std::cell::RefCell;

use anyhow::Result;
use bytemuck::{Pod, Zeroable};
use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::joins::{EXITING, Join, Joins};
use super::lives::Lives;
use super::tape::{SortingTape, Timed};
use crate::ahead::ahead;
use crate::neighbors::Route;
use crate::retries::{Retries, Sites, Try, Whole};
use crate::{Selection, Split};
use tracer_format::intervals::Intervals;
use tracer_format::schema::{Nanos, Run, StackId, State, Syscall, Wait, WaitReason, WakeSource};
use tracer_format::sort::{Sorted, as_written, sorted};

/// Waits are read this far around the times in question, to see who answers whom and how a wait that is taken up again ends.
const MARGIN: Nanos = 1_000_000_000;

/// A run or a wait, less its times. Tasks are given by position.
#[derive(PartialEq, Eq, Hash)]
pub struct Facts {
    pub task: usize,
    /// Of a wait: where it ran next.
    pub cpu: Option<i32>,
    pub wait: Option<Waited>,
}

type AllFacts = IndexSet<Facts, FxBuildHasher>;

impl Facts {
    fn of(wait: Wait, Selection { tasks, window, .. }: &Selection) -> Result<Self> {
        let waited = Waited {
            route: Route::of(&wait),
            unfinished: wait.is_unfinished_at(window.trace.end),
            interrupted: wait.signaled == Some(true),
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
        Ok(Self { task: tasks.position(wait.task_id)?, cpu: wait.cpu, wait: Some(waited) })
    }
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
    pub route: Route,
    pub interrupted: bool,
    /// It was still blocked when the trace ended.
    pub unfinished: bool,
}

impl Waited {
    pub fn timed_out(&self) -> bool {
        self.source == Some(WakeSource::Timer)
    }
}

/// A wait is taken to be blocked from `ts`, throttled from `woke` and in a queue from `queued`.
#[repr(C)]
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Pod, Zeroable)]
pub struct Activity {
    pub end: Nanos,
    pub ts: Nanos,
    pub woke: Nanos,
    pub queued: Nanos,
    /// From [`Route::moved_at`].
    pub moved_at: Nanos,
    /// An index into [`Past::facts`].
    pub facts: u32,
    /// Where the thread ran just before, or -1.
    pub last_cpu: i32,
    /// As in [`Whole`], with `ts` for no request and `u32::MAX` for nobody asked.
    pub since: Nanos,
    pub requested: Nanos,
    pub asked: u32,
    pub in_idle_loop: u16,
    pub join: u16,
}

impl Activity {
    fn of_run(ts: Nanos, dur: Nanos) -> Self {
        let end = ts.saturating_add(dur);
        let (since, requested, asked) = (ts, ts, u32::MAX);
        Self {
            end,
            ts,
            woke: end,
            queued: end,
            last_cpu: -1,
            since,
            requested,
            asked,
            ..Self::zeroed()
        }
    }

    fn set_whole(&mut self, whole: Whole) {
        (self.since, self.requested) = (whole.since, whole.requested.unwrap_or(self.ts));
        self.asked = whole.asked.map_or(u32::MAX, |thread| thread as u32);
        self.in_idle_loop = whole.in_idle_loop.into();
    }

    pub fn asked(&self) -> Option<usize> {
        (self.asked != u32::MAX).then_some(self.asked as usize)
    }

    pub fn in_idle_loop(&self) -> bool {
        self.in_idle_loop != 0
    }

    pub fn join(&self) -> Join {
        [Join::No, Join::GoesOn, Join::Ends][usize::from(self.join)]
    }

    fn of_wait(wait: &Wait) -> Self {
        let Split { woken, end, runq, .. } = Split::of(wait);
        let queued = end.saturating_sub(runq).max(woken);
        Self {
            woke: woken,
            queued,
            moved_at: Route::moved_at(wait),
            ..Self::of_run(wait.ts, wait.dur)
        }
    }
}

impl Timed for Activity {
    fn time(&self) -> Nanos {
        self.end
    }
}

pub struct Past {
    pub facts: AllFacts,
    pub lives: Lives,
    /// The threads that have runs or waits.
    pub seen: Vec<bool>,
    earlier: SortingTape<Activity>,
    /// By thread: the earliest that has been taken off the tape.
    current: Vec<Option<Activity>>,
    /// By thread: the same, of the last tries of waits that had several.
    last_tries: FxHashMap<usize, Activity>,
}

impl Past {
    /// Of the given times.
    pub fn read(selection: &Selection, times: &[std::ops::Range<Nanos>]) -> Result<Self> {
        let Selection { trace, tasks, .. } = selection;
        let span = times.first().zip(times.last()).map(|(first, last)| first.start..last.end);
        let wanted = Intervals::union(times.iter().map(|time| (time.start, time.end)).collect());
        let is_wanted = |ts: Nanos, dur: Nanos| dur > 0 && wanted.touch(ts, ts.saturating_add(dur));
        let around = |time: &std::ops::Range<Nanos>| {
            time.start.saturating_sub(MARGIN)..time.end.saturating_add(MARGIN)
        };
        let near =
            Intervals::union(times.iter().map(around).map(|it| (it.start, it.end)).collect());
        let is_near = |ts: Nanos, dur: Nanos| dur > 0 && near.touch(ts, ts.saturating_add(dur));
        let sites = Sites::read(trace)?;
        let facts = RefCell::new(AllFacts::default());
        let numbered = |row: Result<(Activity, Facts)>| {
            let (activity, known) = row?;
            Ok(Activity { facts: facts.borrow_mut().insert_full(known).0 as u32, ..activity })
        };
        let runs = || {
            let rows = trace.rows::<Run>(span.clone());
            rows.filter(|run| run.as_ref().map_or(true, |it| is_wanted(it.ts, it.dur))).map(|run| {
                let Run { ts, dur, cpu, task_id, .. } = run?;
                let facts = Facts { task: tasks.position(task_id)?, cpu: Some(cpu), wait: None };
                numbered(Ok((Activity::of_run(ts, dur), facts)))
            })
        };
        let waits = || {
            let rows = trace.rows::<Wait>(span.as_ref().map(around));
            let rows = rows.filter(|it| it.as_ref().map_or(true, |it| is_near(it.ts, it.dur)));
            rows.map(|wait| {
                wait.and_then(|it| Ok((Activity::of_wait(&it), Facts::of(it, selection)?)))
            })
        };
        // Sorting reads all twice, and only each thread's own order matters. A recorder keeps that.
        let mut past = Self::new(Lives::read(selection)?);
        let was_in_order = std::thread::scope(|scope| {
            let waits = ahead(scope, || Ok(waits()))?.map(numbered);
            past.add_all(as_written(runs()), as_written(waits), &facts, &sites)
        })?;
        if !was_in_order {
            past = Self::new(past.lives);
            past.add_all(sorted(runs)?, sorted(|| waits().map(numbered))?, &facts, &sites)?;
        }
        past.facts = facts.take();
        Ok(past)
    }

    fn new(lives: Lives) -> Self {
        Self {
            facts: AllFacts::default(),
            seen: vec![false; lives.threads.len()],
            earlier: SortingTape::new(),
            current: vec![None; lives.threads.len()],
            last_tries: FxHashMap::default(),
            lives,
        }
    }

    /// Stops with false at one that ends before another of its thread that was added.
    fn add_all(
        &mut self,
        mut runs: Sorted<Activity, impl Iterator<Item = Result<Activity>>>,
        mut waits: Sorted<Activity, impl Iterator<Item = Result<Activity>>>,
        facts: &RefCell<AllFacts>,
        sites: &Sites,
    ) -> Result<bool> {
        let (mut joins, mut retries) =
            (Joins::new(&self.lives), Retries::new(sites, self.seen.len()));
        // By thread: the end of its latest, and of its latest run with that one's CPU.
        let mut latest = vec![(Nanos::MIN, (Nanos::MIN, -1)); self.seen.len()];
        loop {
            let until = waits.peek()?.map_or(Nanos::MAX, |wait| wait.end);
            let next = runs.next_if(|run| run.end <= until).transpose();
            let Some(mut activity) = next.map_or_else(|| waits.next(), |run| run.map(Some))? else {
                return Ok(true);
            };
            let facts = &facts.borrow()[activity.facts as usize];
            let thread = self.lives.threads[facts.task];
            let (end, last_run) = &mut latest[thread];
            if std::mem::replace(end, activity.end) > activity.end {
                return Ok(false);
            }
            match facts.wait {
                None => *last_run = (activity.end, facts.cpu.unwrap_or(-1)),
                Some(_) if last_run.0 == activity.ts => activity.last_cpu = last_run.1,
                Some(_) => {}
            }
            self.seen[thread] = true;
            if let Some(wait) = &facts.wait {
                activity.set_whole(retries.add(&self.try_of(thread, &activity, wait)));
            }
            activity.join = joins.add(&self.lives, &activity, facts) as u16;
            self.earlier.push(activity)?;
        }
    }

    fn try_of<'a>(&self, thread: usize, activity: &Activity, wait: &'a Waited) -> Try<'a> {
        let waker = wait.waker.map(|waker| self.lives.threads[waker]);
        let has_exited = |waker| {
            self.lives
                .exits
                .get(&waker)
                .is_some_and(|&ts| ts <= activity.woke.saturating_add(EXITING))
        };
        let is_news = |waker| has_exited(waker) && self.lives.line(thread, waker).is_some();
        Try {
            thread,
            ts: activity.ts,
            woke: activity.woke,
            end: activity.end,
            state: wait.state,
            reason: wait.reason,
            syscall: wait.syscall.as_deref(),
            stack: wait.stack,
            source: wait.source,
            waker,
            interrupted: wait.interrupted && !waker.is_some_and(is_news),
        }
    }

    /// The last try of the wait that this one was an earlier try of, unless that timed out too.
    pub fn last_try(&self, thread: usize, wait: &Activity) -> Option<Activity> {
        self.last_tries
            .get(&thread)
            .filter(|last| (last.since..last.ts).contains(&wait.ts))
            .copied()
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
        let timed_out = || self.facts_of(&activity).wait.as_ref().is_some_and(Waited::timed_out);
        if activity.since < activity.ts
            && !timed_out()
            && self.last_try(thread, &activity).is_none()
        {
            self.last_tries.insert(thread, activity);
        }
        Ok(Some((thread, activity.end)))
    }
}
