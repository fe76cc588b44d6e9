//! Looks up each async task's run or wait at a given time, and the task that each thread carried. That
//! time may only move backwards.

use anyhow::Result;
use rustc_hash::{FxHashMap, FxHashSet};

use super::event::{Event, Kind};
use super::lives::Lives;
use super::processes::MainGoroutine;
use crate::critical_path::spill::SortingSpillStack;
use tracer_format::intervals::Intervals;
use tracer_format::schema::{AsyncId, Nanos, ProcessId};

/// What the path can be in.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Who {
    Thread(usize),
    Task(AsyncId),
}

/// A thread that runs async tasks.
#[derive(Clone, Copy)]
pub(super) struct Carrier {
    /// The earliest of its runs that has been popped.
    pub run: Option<Event>,
    pub last_end: Nanos,
}

/// A time at which a runtime is known to have polled.
#[derive(Clone, Copy)]
pub(super) struct Poll {
    pub ts: Nanos,
    /// The number of the runtime's runs that have been popped since.
    pub runs: usize,
}

pub struct TaskHistory {
    pub lives: Lives,
    /// The times at which runs and waits may be missing.
    pub gaps: Intervals,
    /// The times whose runs and waits were read.
    pub(super) read: Intervals,
    /// By task: its thread.
    pub(super) threads: Vec<usize>,
    pub(super) carriers: FxHashMap<usize, Carrier>,
    pub(super) mains: FxHashMap<ProcessId, MainGoroutine>,
    /// By process image: a task of each of its carriers.
    pub(super) executors: FxHashMap<i64, Vec<usize>>,
    /// The fields of the waits in which a server's library waits for a connection's next request.
    pub(super) idle_waits: FxHashSet<u32>,
    /// By process image and stack: the earliest popped release of a mutex that was waited for there.
    pub(super) releases: FxHashMap<(i64, i64), Event>,
    /// By process image: its earliest popped poll.
    pub(super) polls: FxHashMap<i64, Poll>,
    /// The events that time has not yet moved back to.
    pub(super) earlier: SortingSpillStack<Event>,
    /// By task: the earliest of its events that has been popped.
    current: FxHashMap<AsyncId, Event>,
    /// By waiter: its earliest popped wakeup by a thread that carried a task, and that task.
    wakers: FxHashMap<Who, (Nanos, AsyncId)>,
}

impl TaskHistory {
    pub(super) fn new(threads: Vec<usize>, read: Intervals, gaps: Intervals) -> Self {
        let (lives, carriers, executors, idle_waits, releases, polls, current, wakers) =
            Default::default();
        let earlier = SortingSpillStack::new();
        Self {
            lives,
            gaps,
            read,
            threads,
            carriers,
            mains: FxHashMap::default(),
            executors,
            idle_waits,
            releases,
            polls,
            earlier,
            current,
            wakers,
        }
    }

    pub fn is_carrier(&self, thread: usize) -> bool {
        self.carriers.contains_key(&thread)
    }

    /// Returns whether the task has runs or waits.
    pub fn follows(&self, id: AsyncId) -> bool {
        self.lives.get(id).is_some()
    }

    /// Returns what the task was doing just before `ts`, which must be no later than the time of any
    /// earlier query.
    pub(super) fn before(&mut self, id: AsyncId, ts: Nanos) -> Result<Option<Event>> {
        self.move_to(ts)?;
        Ok(self.current.get(&id).filter(|event| event.ts < ts).copied())
    }

    /// Returns the task that a thread carried just before `ts`, if any, and since when that holds.
    pub fn carried(&mut self, thread: usize, ts: Nanos) -> Result<(Option<AsyncId>, Nanos)> {
        self.move_to(ts)?;
        let free_since = match self.carriers.get(&thread) {
            Some(Carrier { run: Some(run), .. }) if run.ts < ts => {
                return Ok((Some(run.id()), run.ts));
            }
            Some(Carrier { run: Some(run), .. }) => run.earlier,
            Some(carrier) => carrier.last_end,
            None => Nanos::MIN,
        };
        Ok((None, if free_since < ts { free_since } else { Nanos::MIN }))
    }

    /// Returns who it was that woke the `waiter` from this thread at `woke`: the task that the thread
    /// carried, or else the thread. Returns `None` if the rows that would tell were not read.
    pub fn waker(
        &mut self,
        waiter: Who,
        (thread, woke): (usize, Nanos),
        now: Nanos,
    ) -> Result<Option<Who>> {
        if !self.is_carrier(thread) {
            return Ok(Some(Who::Thread(thread)));
        }
        self.move_to(now)?;
        Ok(match self.wakers.get(&waiter) {
            Some(&(at, id)) if at == woke => Some(Who::Task(id)),
            _ => self.read.contain(woke, woke).then_some(Who::Thread(thread)),
        })
    }

    /// Returns when the task was last seen, or `floor` if that is later. Time moves back to the result.
    pub(super) fn last_seen(&mut self, id: AsyncId, floor: Nanos) -> Result<Nanos> {
        while let Some(event) = self.take_if(|event| event.end > floor)? {
            if event.id() == id && matches!(event.kind(), Kind::Run | Kind::Wait | Kind::CutWait) {
                return Ok(event.end);
            }
        }
        Ok(floor)
    }

    /// Returns when the latest event that has not been popped ends.
    pub(super) fn last_change(&mut self) -> Result<Nanos> {
        let mut end = Nanos::MIN;
        self.take_if(|event| {
            end = event.end;
            false
        })?;
        Ok(end)
    }

    fn move_to(&mut self, ts: Nanos) -> Result<()> {
        while self.take_if(|event| event.end >= ts)?.is_some() {}
        Ok(())
    }

    fn take_if(&mut self, wanted: impl FnOnce(&Event) -> bool) -> Result<Option<Event>> {
        let Some(event) = self.earlier.pop_if(wanted)? else { return Ok(None) };
        let thread = self.threads[event.task as usize];
        match event.kind() {
            Kind::Wakeup => {
                let run = self.carriers.get(&thread).and_then(|carrier| carrier.run);
                let waiter = match event.id {
                    0 => Who::Thread(event.fields as usize),
                    _ => Who::Task(event.id()),
                };
                self.wakers.extend(
                    run.filter(|run| run.ts < event.end).map(|run| (waiter, (event.end, run.id()))),
                );
            }
            Kind::Release => {
                self.releases.insert((event.id().image(), event.earlier), event);
            }
            Kind::Poll => {
                self.polls.insert(event.id().image(), Poll { ts: event.end, runs: 0 });
            }
            Kind::Run => {
                self.polls.entry(event.id().image()).and_modify(|poll| poll.runs += 1);
                self.carriers.entry(thread).and_modify(|carrier| carrier.run = Some(event));
                self.current.insert(event.id(), event);
            }
            Kind::Wait | Kind::CutWait => {
                let next = self.current.get(&event.id()).filter(|next| next.ts == event.end);
                let is_open = event.kind() == Kind::CutWait && event.woke == event.end;
                let wait = match next {
                    // Only the last row of a wait says what ended it.
                    Some(&next) if is_open && next.kind() == Kind::CutWait && event.waker == 0 => {
                        Event { ts: event.ts, ..next }
                    }
                    Some(next) => Event { task: next.task, ..event },
                    None => event,
                };
                self.current.insert(event.id(), wait);
            }
        }
        Ok(Some(event))
    }
}
