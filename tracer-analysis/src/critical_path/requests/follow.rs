//! The steps of a walk that has requests to go by.

use anyhow::Result;
use bytemuck::Zeroable;

use super::duty::{Duty, Hold, Queue};
use super::marks::Event;
use super::plan::Phase;
use super::styles::Style;
use crate::blocked::is_multiplexer;
use crate::critical_path::activity::{Activity, ActivityFields};
use crate::critical_path::cursor::{Visit, Walk};
use crate::critical_path::path::Part;
use crate::critical_path::segment::Unknown;
use crate::critical_path::wakers::MAX_WAITERS;
use tracer_format::schema::{Nanos, State, WaitReason};

impl Walk {
    /// Takes one step in the latest visit. That may follow a request, or only a thread.
    pub fn step_among_requests(&mut self, visit: Visit) -> Result<()> {
        let requests = &self.path.requests;
        let Some(request) = visit.request else {
            let (duty, since) = requests.duty(visit.task, self.now);
            return self.step_on_duty(Visit { duty, ..visit }, since);
        };
        let new = || requests.plan(request, &self.path.tasks, &self.sightings);
        let phase = self.plans.entry(request).or_insert_with(new).before(self.now);
        let async_id = visit.async_id.or(requests.all[request].only_async_id());
        self.step_in_phase(Visit { async_id, ..visit }, phase)
    }

    /// Takes one step in a phase, which began at `start`, of the visit's request or async task.
    pub fn step_in_phase(&mut self, visit: Visit, (start, phase): (Nanos, Phase)) -> Result<()> {
        let requests = &self.path.requests;
        let serving = visit.request.filter(|&it| requests.all[it].is_server());
        let on = |task, inferred| Visit {
            task,
            floor: start.max(visit.floor),
            duty: Duty { serving, inferred, ..Duty::default() },
            timer: None,
            ..visit
        };
        match phase {
            Phase::Queued { queue, task } => self.follow_queue(on(task, false), queue),
            Phase::InTasks { last } => {
                let id = *self.top().async_id.get_or_insert(last);
                self.step_task(Visit { async_id: Some(id), ..on(visit.task, false) }, id)
            }
            Phase::Unread { reader } => {
                let mut visit = Visit { async_id: Some(reader), ..on(visit.task, false) };
                visit.duty.hold = Some(Hold::Queue(Queue::Socket));
                let (wait, next) = (self.no_wait(visit.task), Visit::new(visit.task, visit.floor));
                self.enter(visit, &wait, Visit { async_id: Some(reader), has_input: true, ..next });
                Ok(())
            }
            Phase::On { task, inferred } if visit.async_id.is_some() && !requests.lacks_sched => {
                self.move_to(task);
                self.step_thread(on(task, inferred))
            }
            Phase::On { task, inferred } => {
                self.move_to(task);
                self.step_on_duty(on(task, inferred), Nanos::MIN)
            }
            Phase::Handed { free } => match visit.request {
                Some(request) => self.step_handed(on(visit.task, false), request, free),
                None => self.emit_parked(on(visit.task, false)),
            },
            Phase::Asking { client, inferred } => {
                let task = requests.all[client].task;
                let wait = self.no_wait(task);
                self.follow_answer(on(task, inferred), client, wait)
            }
            Phase::Suspended { fields, inferred } => {
                let wait = Activity { fields, ..Activity::zeroed() };
                let task = self.path.history.fields_of(&wait).task;
                self.move_to(task);
                self.follow_suspension(on(task, inferred), wait)
            }
            Phase::Parked => self.emit_parked(on(visit.task, false)),
        }
    }

    /// Steps back in a thread, whose duty holds from `since`. A wait for an answer leads into the
    /// request that is being served, whatever ended the wait.
    fn step_on_duty(&mut self, visit: Visit, since: Nanos) -> Result<()> {
        let now = self.now;
        if self.path.requests.lacks_sched {
            return self.emit(visit, Part::Unknown(Unknown::NoSched), since, Activity::zeroed());
        }
        let Some(activity) = self.path.history.before(self.thread_of(visit.task), now)? else {
            return self.step_thread(visit);
        };
        let (requests, fields) = (&self.path.requests, self.path.history.fields_of(&activity));
        let mut visit = Visit { task: fields.task, ..visit };
        let Some(wait) = &fields.wait else {
            return self.emit(visit, Part::Running, activity.ts.max(since), activity);
        };
        let is_blocked = now <= activity.woke && wait.state != State::Stopped;
        let style = requests.style(visit.task);
        // What holds up an event loop holds up each of its requests.
        visit.duty.inferred &= is_blocked || style == Style::Scheduler;
        let reads = is_blocked && matches!(wait.reason, Some(WaitReason::Io | WaitReason::Poll));
        let is_looping =
            style == Style::Loop && wait.syscall.as_deref().is_some_and(is_multiplexer);
        let next = requests.next_received(visit.task, now);
        let client = match style {
            Style::Scheduler => None,
            _ if reads && !is_looping => next.or_else(|| requests.just_sent(visit.task, now)),
            // A server often takes the CPU of the client that woke it.
            Style::Blocking if wait.state == State::Preempted => next,
            _ => next.filter(|_| reads),
        };
        let Some(client) = client else {
            if reads && visit.duty.serving.is_none() && requests.is_in_transaction(visit.task, now)
            {
                visit.duty.hold = Some(Hold::Transaction);
            }
            return self.step_thread(visit);
        };
        let asked = &requests.all[client];
        let Some(peer) = requests.peer(client).map(|peer| &requests.all[peer]) else {
            visit.duty.hold = reads.then_some(Hold::Answer(client));
            return self.step_thread(visit);
        };
        let is_for_another =
            |waker: usize| self.processes[waker] != self.processes[peer.last_task()];
        if now > peer.end && (!reads || wait.waker.is_some_and(is_for_another)) {
            return self.step_thread(Visit { floor: visit.floor.max(peer.end), ..visit });
        }
        visit.floor = visit.floor.max(if is_looping { asked.ts } else { activity.ts });
        let is_known = |parent| self.visits.iter().any(|it| it.request == Some(parent));
        visit.duty.inferred |= is_looping && !requests.parent(client).is_some_and(is_known);
        let wait = if reads { activity } else { self.no_wait(visit.task) };
        self.follow_answer(visit, client, wait)
    }

    /// Moves the path into the server's request, for as long as that lasted. Before and after it,
    /// and if the trace lacks it, the wait itself is the path.
    pub(super) fn follow_answer(
        &mut self,
        mut visit: Visit,
        client: usize,
        wait: Activity,
    ) -> Result<()> {
        visit.duty.hold = Some(Hold::Answer(client));
        let requests = &self.path.requests;
        // A damaged trace can lead in a circle.
        let is_new = |&peer: &usize| self.visits.iter().all(|it| it.request != Some(peer));
        let peer = requests.peer(client).filter(|_| self.visits.len() < MAX_WAITERS).filter(is_new);
        match peer.map(|peer| (peer, &requests.all[peer])) {
            Some((_, served)) if self.now > served.end => {
                self.emit(visit, Part::Blocked, served.end, wait)
            }
            Some((peer, served)) if self.now > served.ts => {
                let next = Visit::new(served.last_task(), visit.floor.max(served.ts));
                self.enter(visit, &wait, Visit { request: Some(peer), ..next });
                Ok(())
            }
            _ => self.emit(visit, Part::Blocked, visit.floor, wait),
        }
    }

    /// Moves the path to what the thread did while the request was queued for it.
    fn follow_queue(&mut self, mut visit: Visit, queue: Queue) -> Result<()> {
        visit.duty.hold = Some(Hold::Queue(queue));
        self.move_to(visit.task);
        let wait = self.no_wait(visit.task);
        self.enter(visit, &wait, Visit::new(visit.task, visit.floor));
        Ok(())
    }

    /// Charges a request's suspension to whatever ended the `wait` of its event loop.
    fn follow_suspension(&mut self, mut visit: Visit, wait: Activity) -> Result<()> {
        let fields = self.path.history.fields_of(&wait).wait.as_ref();
        let (waker, timed_out) = fields.map_or((None, false), |it| (it.waker, it.timed_out()));
        let is_own = |waker: usize| self.processes[waker] == self.processes[visit.task];
        // Any client that connects wakes the loop too, and leaves no mark.
        if !timed_out
            && !waker.is_some_and(is_own)
            && std::mem::replace(&mut visit.duty.inferred, true)
        {
            return self.emit_parked(visit);
        }
        match waker.filter(|&waker| self.should_follow(waker, None)) {
            Some(waker) => {
                self.enter(visit, &wait, Visit::new(waker, visit.floor));
                Ok(())
            }
            None => self.emit(visit, Part::Blocked, visit.floor, wait),
        }
    }

    fn emit_parked(&mut self, mut visit: Visit) -> Result<()> {
        visit.duty.inferred = false;
        self.emit_unfollowed(visit, visit.floor)
    }

    /// Steps back in a request that one thread read and another answered. A thread that was woken
    /// by the reader, or had been waiting since before the read, was idle, and its waker had the
    /// request.
    fn step_handed(&mut self, mut visit: Visit, request: usize, free: Nanos) -> Result<()> {
        let (now, thread) = (self.now, self.thread_of(visit.task));
        let handed = &self.path.requests.all[request];
        let (read, reader) = (handed.read, self.thread_of(handed.task));
        if thread != self.thread_of(handed.last_task()) {
            let marks = self.path.requests.marks_of(visit.task);
            let start = marks.and_then(|it| it.stretch(it.index(now)).start);
            visit.duty.inferred = start != Some(Event::Read(request));
        } else if now <= free {
            return self.follow_queue(visit, Queue::Pool);
        } else {
            visit.floor = visit.floor.max(free);
        }
        let activity = self.path.history.before(thread, now)?;
        let waker = activity.filter(|it| now <= it.woke && thread != reader).and_then(|activity| {
            let wait = self.path.history.fields_of(&activity).wait.as_ref()?;
            let is_idle =
                wait.state != State::Stopped && !self.path.history.gil.is_waited_for(wait);
            // After longer work, a wait for the reader is more likely for a lock that they share.
            let worked = activity.since.saturating_sub(read.max(free));
            let is_early = worked <= activity.woke.saturating_sub(activity.since);
            let is_hand_off =
                |&it: &usize| activity.since <= read || (self.thread_of(it) == reader && is_early);
            wait.waker.filter(is_hand_off).filter(|_| is_idle)
        });
        match waker.filter(|&waker| self.should_follow(waker, None)) {
            Some(waker) => {
                self.followed += 1;
                self.move_to(waker);
                Ok(())
            }
            None => self.step_on_duty(visit, Nanos::MIN),
        }
    }

    /// Returns what stands for a wait of a request, during which its thread need not be blocked.
    fn no_wait(&mut self, task: usize) -> Activity {
        let fields = ActivityFields { task, cpu: None, wait: None, limit: None };
        Activity {
            fields: self.path.history.fields.insert_full(fields).0 as u32,
            ..Activity::zeroed()
        }
    }
}
