//! The state of a walk: the thread and the time that it has reached, and the path found so far.

use anyhow::Result;
use bytemuck::Zeroable;
use rustc_hash::FxHashMap;

use super::activity::Activity;
use super::async_tasks::{Sightings, Who};
use super::path::{Part, Path, Piece, RunnableParts, Step};
use super::requests::{Duty, Plan};
use super::segment::Unknown;
use super::wakers::MAX_WAITERS;
use tracer_format::intervals::Intervals;
use tracer_format::schema::{AsyncId, Nanos, ProcessId};

/// The path passes through at most this many async tasks at one instant.
const MAX_TASKS_AT_ONCE: usize = 4096;

/// The path's stay in one thread or async task. Following a waker pushes a visit, and returning to the waiter
/// pops it.
#[derive(Clone, Copy)]
pub struct Visit {
    /// For an async task, this is the thread that last carried it or another of its process.
    pub task: usize,
    pub async_id: Option<AsyncId>,
    /// The visit is to this process as a whole, for which a main goroutine may stand.
    pub process: Option<ProcessId>,
    /// The bytes that the async task reads next are known to have come.
    pub has_input: bool,
    /// The path leaves this thread when it has moved back to this time.
    pub floor: Nanos,
    /// The waiter that led here, as an index into [`Path::links`].
    pub link: Option<usize>,
    pub entered: Option<Entered>,
    pub ancestor: Option<Ancestor>,
    /// The path came to this thread from the creation of its child, and has not passed a wakeup
    /// since.
    pub forked: bool,
    /// The fields of the wait in which a timer made this event loop answer.
    pub timer: Option<u32>,
    /// The request that the visit follows from thread to thread, as an index into [`Path::requests`].
    pub request: Option<usize>,
    /// This is set afresh for each step.
    pub duty: Duty<usize>,
}

/// How the path came from a waiter to the thread of a visit.
#[derive(Clone, Copy)]
pub struct Entered {
    pub at: Nanos,
    /// The wait that led here. Its `woke` is `Nanos::MAX` if the thread is only inferred to be the
    /// waker.
    pub cause: Activity,
}

/// An earlier visit, which resumes when the path reaches its thread.
#[derive(Clone, Copy)]
pub struct Ancestor {
    /// An index into [`Walk::visits`].
    pub index: usize,
    /// The time at which its wait began.
    pub wait_start: Nanos,
    /// That wait is an async task's, so its thread means nothing.
    pub is_task: bool,
}

impl Visit {
    pub fn new(task: usize, floor: Nanos) -> Self {
        Self {
            task,
            async_id: None,
            process: None,
            has_input: false,
            floor,
            link: None,
            entered: None,
            ancestor: None,
            forked: false,
            timer: None,
            request: None,
            duty: Duty::default(),
        }
    }
}

pub struct Walk {
    pub path: Path,
    /// The times at which runs and waits may be missing.
    pub gaps: Intervals,
    /// By task: whether it would have runs and waits if nothing were lost.
    pub in_scope: Vec<bool>,
    /// By task: its process.
    pub processes: Vec<ProcessId>,
    pub only_children: FxHashMap<ProcessId, Option<usize>>,
    /// The plans of the requests that the path has entered.
    pub plans: FxHashMap<usize, Plan>,
    /// The plan of the subject, if that is an async task without runs or waits.
    pub own_plan: Option<Plan>,
    pub sightings: Sightings,
    pub subject: usize,
    pub visits: Vec<Visit>,
    /// The time that the walk has moved back to.
    pub now: Nanos,
    /// The number of wakers followed since time last moved. It is bounded, since a damaged trace
    /// can lead in a circle.
    pub followed: usize,
}

impl Walk {
    /// Returns whether the thread exists by now. Before that its path is its creator's, which may
    /// be the very thread that waits for it.
    pub fn is_created(&self, task: usize) -> bool {
        let creation = self.path.history.lifetimes.creation(self.thread_of(task));
        creation.is_none_or(|creation| creation.ts < self.now)
    }

    pub fn thread_of(&self, task: usize) -> usize {
        self.path.history.lifetimes.threads[task]
    }

    pub fn who(&self, visit: &Visit) -> Who {
        visit.async_id.map_or_else(|| Who::Thread(self.thread_of(visit.task)), Who::Task)
    }

    /// Returns the latest visit, which exists during every step.
    pub fn top(&mut self) -> &mut Visit {
        let last = self.visits.len() - 1;
        &mut self.visits[last]
    }

    /// Notes which task has the request or the async task of the latest visit.
    pub fn move_to(&mut self, task: usize) {
        self.top().task = task;
    }

    /// Returns whether the path has gone through more wakers than there are, and so in a circle.
    pub fn is_exhausted(&self) -> bool {
        // A thread can be visited for a request, for its queue, and as a waker.
        let visits_each = if self.path.requests.is_empty() { 1 } else { 3 };
        let (threads, tasks) = (self.path.history.seen.len(), self.path.tasks.lives.len());
        self.visits.len() > visits_each * (threads + tasks)
            || self.followed > visits_each * (threads + tasks.min(MAX_TASKS_AT_ONCE))
    }

    /// Returns whether the path can go to `who` without coming back to where it is at this instant.
    pub fn is_new(&self, who: Who) -> bool {
        let just_now = |visit: &&Visit| visit.entered.is_none_or(|entered| entered.at == self.now);
        let reach = if who.task().is_some() { MAX_WAITERS } else { usize::MAX };
        let visited = self.visits.iter().rev().take_while(just_now).take(reach);
        !self.is_exhausted() && visited.chain(self.visits.last()).all(|it| self.who(it) != who)
    }

    /// Begins the visit `next`, to which no wakeup leads, while the one in `visit` is in `wait`.
    pub fn enter(&mut self, visit: Visit, wait: &Activity, next: Visit) {
        let link = Some(self.link(visit, wait, false));
        let cause = Activity { woke: Nanos::MAX, since: Nanos::MAX, ..*wait };
        self.visits.push(Visit { link, entered: Some(Entered { at: self.now, cause }), ..next });
    }

    /// Handles a visit whose thread has no run or wait just before now.
    pub fn emit_unrecorded(&mut self, visit: Visit, floor: Nanos) -> Result<()> {
        let thread = self.thread_of(visit.task);
        let now = self.now;
        let since = self.path.history.last_seen(thread, floor)?;
        let lost =
            (self.in_scope[visit.task] || visit.link.is_none()) && self.gaps.touch(since, now);
        let exited = self.path.history.lifetimes.exits.get(&thread).is_some_and(|&ts| ts <= since);
        match visit.entered {
            Some(Entered { cause, .. }) if exited && !lost && since >= cause.since => {
                self.emit_for_waiter(cause, visit, since)
            }
            _ => {
                let why = if lost { Unknown::Gap } else { Unknown::Scope };
                self.emit(visit, Part::Unknown(why), since, Activity::zeroed())
            }
        }
    }

    /// Charges the time from `since` to the waiter, since the waker in `visit` had done its part by
    /// then and yet the wait went on.
    pub fn emit_for_waiter(&mut self, wait: Activity, visit: Visit, since: Nanos) -> Result<()> {
        let own = visit.link.map(|link| self.path.links[link]);
        let (link, duty) = own.map(|it| (it.outer, it.duty)).unwrap_or_default();
        let (task, async_id) =
            (self.path.history.fields_of(&wait).task, own.and_then(|it| it.async_id));
        let waiter = Visit { task, async_id, link, duty, ..visit };
        self.emit(waiter, Part::Blocked, since.max(wait.since), wait)
    }

    /// Adds a piece from `since` until now to the path, and moves time back to its start.
    pub fn emit(
        &mut self,
        visit: Visit,
        part: Part,
        since: Nanos,
        activity: Activity,
    ) -> Result<()> {
        let Visit { task, async_id, link, duty, .. } = visit;
        let step = Step { subject: self.subject, task, async_id, part, link, duty };
        let step = self.path.steps.insert_full(step).0;
        let (start, end) = (since.max(visit.floor), self.now);
        (self.now, self.followed) = (start, 0);
        if matches!(part, Part::Queued | Part::Throttled) {
            let RunnableParts { span, longest } = self
                .path
                .runnable
                .get_or_insert(RunnableParts { span: activity.woke..activity.end, longest: 0 });
            *span = span.start.min(activity.woke)..span.end.max(activity.end);
            *longest = activity.end.saturating_sub(activity.woke).max(*longest);
        }
        let taken = activity.taken.times(end.saturating_sub(start));
        match self.path.pieces.last()? {
            // A flush of the recorder cuts a run in two, and this joins the halves.
            Some(next) if next.step == step && matches!(part, Part::Running | Part::Unknown(_)) => {
                next.start = start;
                // The half that reclaimed the most names the limit.
                if taken[2] > next.taken[2] {
                    next.activity = activity;
                }
                next.taken.iter_mut().zip(taken).for_each(|(sum, dur)| crate::add(sum, dur));
                Ok(())
            }
            _ => self.path.pieces.push(Piece { start, end, step, activity, taken }),
        }
    }
}
