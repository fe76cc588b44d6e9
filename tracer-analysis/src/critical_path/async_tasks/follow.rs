//! The steps of a walk that is in an async task.

use anyhow::Result;
use bytemuck::Zeroable;

use super::event::{Event, Kind};
use super::history::Who;
use super::lives::Creation;
use crate::critical_path::activity::{Activity, ActivityFields, WaitFields};
use crate::critical_path::cursor::{Ancestor, Entered, Visit, Walk};
use crate::critical_path::path::Part;
use crate::critical_path::segment::Unknown;
use tracer_format::schema::{AsyncId, Nanos, ParkReason, WakeSource};

impl Walk {
    /// Takes one step in the task `id`, which has runs or waits. `visit.floor` may be later than that
    /// of the latest visit.
    pub fn step_task(&mut self, mut visit: Visit, id: AsyncId) -> Result<()> {
        let now = self.now;
        let Some(event) = self.path.tasks.before(id, now)? else {
            return self.step_absent(visit, id);
        };
        if event.kind() == Kind::Run {
            visit = Visit { task: event.task as usize, floor: visit.floor.max(event.ts), ..visit };
            self.move_to(visit.task);
            if self.path.requests.lacks_sched {
                let part = Part::Unknown(Unknown::NoSched);
                return self.emit(visit, part, event.ts, Activity::zeroed());
            }
            return self.step_thread(visit);
        }
        // Bytes can arrive after their sender has parked.
        if let Some(cause) = self.wait_just_ended(visit) {
            return self.emit_for_waiter(cause, visit, event.ts);
        }
        if self.is_before_lock(visit, &event) {
            self.visits.pop();
            return Ok(());
        }
        visit.task = self.path.history.fields[event.fields as usize].task;
        if now > event.woke {
            return self.step_ready(visit, event, event.woke);
        }
        // Any other worker may have done the collecting while this one was parked.
        let cause = visit.entered.map(|it| it.cause);
        if let Some(cause) =
            cause.filter(|it| it.since < now && self.park_reason(it) == Some(ParkReason::Gc))
        {
            return self.emit_for_waiter(cause, visit, event.ts);
        }
        let reason = self.park_reason(&event.activity());
        let source = self.wait_fields(event.fields).and_then(|it| it.source);
        // A runtime whose threads are all taken does not look for the bytes that have come.
        if visit.has_input && (reason == Some(ParkReason::Net) || source == Some(WakeSource::Net)) {
            return self.step_ready(visit, event, event.ts);
        }
        self.top().has_input = false;
        self.step_parked(visit, event)
    }

    pub(super) fn wait_fields(&self, fields: u32) -> Option<&WaitFields> {
        self.path.history.fields[fields as usize].wait.as_ref()
    }

    pub fn park_reason(&self, wait: &Activity) -> Option<ParkReason> {
        self.wait_fields(wait.fields)?.parked.as_ref()?.reason()
    }

    /// Returns the wait that led to this visit, if time has not moved since its wakeup.
    fn wait_just_ended(&self, visit: Visit) -> Option<Activity> {
        let Entered { at, cause } = visit.entered?;
        (at == self.now && cause.woke == at && cause.since < at).then_some(cause)
    }

    /// Handles a task that has no run or wait just before now.
    fn step_absent(&mut self, visit: Visit, id: AsyncId) -> Result<()> {
        let now = self.now;
        let lives = &self.path.tasks.lives;
        let (creation, exit) = (lives.creation(id), lives.get(id).and_then(|life| life.exit));
        if let Some(creation) = creation.filter(|it| it.ts >= now)
            && let Some((task, async_id)) = self.creator(id, creation, visit.task)?
        {
            self.followed += 1;
            let top = self.top();
            *top = Visit { task, async_id, entered: None, forked: true, timer: None, ..*top };
            return Ok(());
        }
        let born = creation.map(|it| it.ts).filter(|&ts| ts < now).unwrap_or(Nanos::MIN);
        let since = self.path.tasks.last_seen(id, visit.floor.max(born))?;
        match visit.entered {
            Some(Entered { cause, .. }) if exit.is_some_and(|ts| ts < now) && cause.since < now => {
                self.emit_for_waiter(cause, visit, since)
            }
            _ => self.emit_unfollowed(visit, since),
        }
    }

    /// Adds time for which the trace does not show what a task, or a request, waited for.
    pub fn emit_unfollowed(&mut self, visit: Visit, since: Nanos) -> Result<()> {
        let is_lost = self.path.tasks.gaps.touch(since.max(visit.floor), self.now);
        let why = if is_lost { Unknown::Gap } else { Unknown::NoThread };
        self.emit(visit, Part::Unknown(why), since, Activity::zeroed())
    }

    /// Returns the thread and the task that the path goes on with before a task's creation.
    fn creator(
        &mut self,
        id: AsyncId,
        creation: Creation,
        own: usize,
    ) -> Result<Option<(usize, Option<AsyncId>)>> {
        let creator = self.waker_of(id, creation.creator, creation.fields, creation.ts)?;
        let thread = self.wait_fields(creation.fields).and_then(|it| it.waker);
        Ok(creator.filter(|_| !self.is_exhausted()).map(|who| (thread.unwrap_or(own), who.task())))
    }

    /// Returns who woke or created the task `id` at `woke`, if the path can go there.
    fn waker_of(
        &mut self,
        id: AsyncId,
        task: Option<AsyncId>,
        fields: u32,
        woke: Nanos,
    ) -> Result<Option<Who>> {
        let thread = self.wait_fields(fields).and_then(|it| it.waker).map(|it| self.thread_of(it));
        match (task, thread) {
            (Some(task), _) => Ok(self.path.tasks.follows(task).then_some(Who::Task(task))),
            (_, Some(thread)) => self.path.tasks.waker(Who::Task(id), (thread, woke), self.now),
            _ => Ok(None),
        }
    }

    fn step_parked(&mut self, mut visit: Visit, mut wait: Event) -> Result<()> {
        let id = wait.id();
        let mut waker = self.waker_of(id, wait.waker(), wait.fields, wait.woke)?;
        let is_lock = self.park_reason(&wait.activity()) == Some(ParkReason::Mutex);
        let mut floor = visit.floor.max(wait.ts);
        if let Some(Who::Task(last)) = waker.filter(|_| is_lock) {
            waker = self.lock_holder(&wait, last)?.map(Who::Task);
        }
        // A task holds no lock before it exists. One that a timer starts stands for that timer.
        let creation = waker.and_then(Who::task).and_then(|it| self.path.tasks.lives.creation(it));
        if let Some(creation) = creation {
            let source = self.wait_fields(creation.fields).and_then(|it| it.source);
            let is_first_cause = is_lock || source != Some(WakeSource::Task);
            if is_first_cause && creation.ts < self.now {
                floor = floor.max(creation.ts);
            } else if is_first_cause {
                (waker, wait.fields) = (None, self.ended_by(wait.fields, source));
            }
        }
        let activity = wait.activity();
        let client = self.awaited_by_task(visit, &activity, waker.is_some());
        let answered = client.and_then(|it| self.path.requests.answered_at(it));
        if waker.is_none()
            && let Some(ts) = answered.filter(|&ts| (wait.ts..self.now).contains(&ts))
            && self.park_reason(&activity) == Some(ParkReason::Net)
        {
            return self.step_ready(visit, wait, ts);
        }
        if answered.is_none() && self.step_unpolled(visit, wait)? {
            return Ok(());
        }
        if let Some(client) = client {
            match self.step_awaiting(&mut visit, client, activity)? {
                Some(since) => floor = floor.max(since),
                None => return Ok(()),
            }
        }
        let Some(waker) = waker.filter(|&waker| self.is_new(waker)) else {
            let fields = self.wait_fields(wait.fields);
            let is_seen = fields.is_some_and(|it| it.has_wakeup_time || it.unfinished);
            if !is_seen && self.path.tasks.gaps.touch(wait.ts, wait.end) {
                return self.emit_unfollowed(visit, wait.ts);
            }
            return self.emit(visit, Part::Blocked, floor, activity);
        };
        if !is_lock && self.hands_over(visit, &wait.activity(), waker) {
            return Ok(());
        }
        let joined = waker.task().and_then(|it| self.path.tasks.lives.joined_since(&wait, it));
        if !is_lock && joined.is_some_and(|ts| (visit.floor..self.now).contains(&ts)) {
            floor = if floor > wait.ts { floor } else { visit.floor };
        }
        self.follow_waker(visit, activity, waker, floor);
        Ok(())
    }

    /// Returns the fields of a wait, as if `source` had ended it.
    fn ended_by(&mut self, fields: u32, source: Option<WakeSource>) -> u32 {
        let all = &mut self.path.history.fields;
        let ActivityFields { task, cpu, wait, limit } = all[fields as usize].clone();
        let wait = wait.map(|wait| WaitFields { source, waker: None, ..wait });
        all.insert_full(ActivityFields { task, cpu, wait, limit }).0 as u32
    }

    /// Moves the path from the parked task in `visit` to its `waker`, as far back as `floor`.
    fn follow_waker(&mut self, visit: Visit, wait: Activity, waker: Who, floor: Nanos) {
        let thread = self.wait_fields(wait.fields).and_then(|it| it.waker);
        let mut next = Visit {
            async_id: waker.task(),
            entered: Some(Entered { at: self.now, cause: wait }),
            ..Visit::new(thread.unwrap_or(visit.task), floor)
        };
        if visit.ancestor.is_some_and(|it| self.now <= it.wait_start && self.is_back_at(it, &next))
        {
            self.visits.pop();
            return;
        }
        if self.is_in_convoy(visit, &wait) {
            self.followed += 1;
            next.link = visit.link;
            // Otherwise each waiter of a long convoy would keep a visit.
            self.visits.pop_if(|top| top.floor >= floor);
        } else {
            next.link = Some(self.link(visit, &wait, false));
            let ancestor =
                Ancestor { index: self.visits.len() - 1, wait_start: wait.ts, is_task: true };
            next.ancestor = (floor < wait.ts).then_some(ancestor);
        }
        self.visits.push(next);
    }
}

impl Who {
    pub fn task(self) -> Option<AsyncId> {
        match self {
            Self::Task(id) => Some(id),
            Self::Thread(_) => None,
        }
    }
}
