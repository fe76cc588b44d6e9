//! Decides which thread a blocked thread was waiting for, and since when.

use anyhow::Result;

use super::activity::{Activity, Join};
use super::async_tasks::Who;
use super::cursor::{Ancestor, Entered, Visit, Walk};
use super::path::{Link, Part};
use crate::blocked::is_multiplexer;
use tracer_format::schema::{AsyncId, Nanos, WaitReason};

/// In a lock convoy nearly every chain of waiters is new. Past this many links, a chain keeps only
/// its two ends.
const MAX_LINKS: usize = 1 << 16;
/// Every segment carries its chain of waiters, so a longer chain than this keeps only its beginning
/// and its last waiter.
pub const MAX_WAITERS: usize = 32;
/// A request can be passed on before its sender has begun to wait, by up to that wait divided by
/// this.
const HEAD_START_DIVISOR: Nanos = 20;

impl Walk {
    /// Follows the thread that a blocked thread was waiting for, or else adds the wait itself to
    /// the path.
    pub fn blocked(&mut self, visit: Visit, activity: Activity) -> Result<()> {
        let Some(wait) = &self.path.history.fields_of(&activity).wait else {
            return self.emit(visit, Part::Running, activity.ts, activity);
        };
        let reason = wait.reason;
        let timed_out = wait.timed_out();
        let is_loop = wait.syscall.as_deref().is_some_and(is_multiplexer);
        let in_loop = is_loop && visit.link.is_some();
        let only_child = self
            .only_children
            .get(&self.processes[visit.task])
            .filter(|_| wait.unfinished && reason == Some(WaitReason::Child));
        let waker = wait.waker;
        let asked = activity.asked();
        // A peer that has dropped a request waits for the next one. That wait does not explain why
        // the first went unanswered.
        let is_unanswered = visit.link.is_some_and(|link| self.path.links[link].unanswered);
        let must_not_be_waiting = asked.is_some() || is_unanswered;
        let peer = asked.or(waker).or(only_child.copied().flatten());
        // Between its timeouts an event loop may have sent a request to another host, which wakes
        // no thread here. So its earlier tries are not counted as part of this wait.
        let starts_afresh = timed_out || (is_loop && !wait.unfinished);
        let since = if starts_afresh { activity.ts } else { activity.since };

        // An event loop that answered on a timer was waiting for that timer, and its wakeups
        // meanwhile were for other clients. The exception is a peer that it asked, and that took
        // most of the time.
        let awaited = activity.woke.saturating_sub(self.request_time(visit, &activity));
        if let Some(fields) = visit.timer.filter(|_| in_loop)
            && (waker.is_none()
                || awaited < self.now.saturating_sub(visit.floor) / 2
                || !self.was_asked_in(visit, &activity))
        {
            return self.emit(visit, Part::Blocked, activity.ts, Activity { fields, ..activity });
        }
        if let Some(top) = self.visits.last_mut() {
            (top.forked, top.timer) = (false, (in_loop && timed_out).then_some(activity.fields));
        }
        let Some(peer) = peer else { return self.emit(visit, Part::Blocked, since, activity) };
        // What a waker's thread did before it took up its async task was for other tasks.
        let (own, thread) = (Who::Thread(self.thread_of(visit.task)), self.thread_of(peer));
        let who = match Some(peer) == waker {
            true => self.path.tasks.waker(own, (thread, activity.woke), self.now)?,
            false => Some(Who::Thread(thread)),
        };
        let may_follow = |&who: &Who| match who {
            Who::Task(_) => self.is_new(who),
            Who::Thread(_) => {
                self.should_follow(peer, reason)
                    && (!must_not_be_waiting || self.is_not_waiting(peer))
            }
        };
        match who.filter(may_follow) {
            Some(who) => self.follow(visit, activity, peer, who.task()),
            None => self.emit(visit, Part::Blocked, since, activity),
        }
    }

    /// Returns when an event loop sent the request that this wait brought the answer to, or else
    /// when the wait began.
    fn request_time(&self, visit: Visit, wait: &Activity) -> Nanos {
        let head_start = self.now.saturating_sub(visit.floor) / HEAD_START_DIVISOR;
        // A request that the loop sent before the path came to it was made for another client.
        Some(wait.requested)
            .filter(|&at| at >= visit.floor.saturating_sub(head_start))
            .unwrap_or(wait.ts)
    }

    /// Returns whether the loop sent the request while the path was in its thread.
    fn was_asked_in(&self, visit: Visit, wait: &Activity) -> bool {
        (visit.floor..wait.ts).contains(&wait.requested)
    }

    /// Returns whether the thread is not itself one of the waiters.
    pub fn is_not_waiting(&self, task: usize) -> bool {
        let mut waiters = self.visits.iter().rev().take(MAX_WAITERS);
        waiters.all(|visit| self.thread_of(visit.task) != self.thread_of(task))
    }

    /// Returns whether following `waker` can explain the wait, and cannot lead in a circle.
    pub fn should_follow(&self, waker: usize, reason: Option<WaitReason>) -> bool {
        let thread = self.thread_of(waker);
        // These reasons say more than a waker that has no runs or waits.
        let is_self_explanatory = matches!(
            reason,
            Some(
                WaitReason::Disk
                    | WaitReason::PageFault
                    | WaitReason::Memory
                    | WaitReason::Writeback
                    | WaitReason::Sleep
            )
        );
        let lifetimes = &self.path.history.lifetimes;
        let is_future_descendant =
            !self.is_created(waker)
                && self.visits.iter().rev().take(MAX_WAITERS).any(|visit| {
                    lifetimes.child_toward(self.thread_of(visit.task), thread).is_some()
                });
        (self.path.history.seen[thread] || !is_self_explanatory)
            && !is_future_descendant
            && self.is_new(Who::Thread(thread))
    }

    /// Moves the path from the waiter in `visit` to its `waker`, or to the async task that this carried.
    fn follow(
        &mut self,
        visit: Visit,
        wait: Activity,
        waker: usize,
        async_id: Option<AsyncId>,
    ) -> Result<()> {
        let next = Visit { async_id, ..Visit::new(waker, visit.floor) };
        let is_resumed = |it: Ancestor| self.now <= it.wait_start && self.is_back_at(it, &next);
        if visit.ancestor.is_some_and(is_resumed) {
            self.visits.pop();
            return Ok(());
        }
        let unanswered = wait.asked().is_some();
        let link = self.link(visit, &wait, unanswered);
        let floor = self.waiting_since(visit, &wait, waker)?.max(visit.floor);
        let fields = self.path.history.fields_of(&wait);
        let is_inferred = fields.wait.as_ref().is_some_and(|it| it.waker != Some(waker));
        let is_for_child =
            fields.wait.as_ref().is_some_and(|it| it.reason == Some(WaitReason::Child));
        let process = Some(self.processes[waker])
            .filter(|&it| is_for_child && it != self.processes[visit.task]);
        let returns = floor < wait.ts && !unanswered;
        self.visits.push(Visit {
            link: Some(link),
            entered: Some(Entered {
                at: self.now,
                cause: if is_inferred { Activity { woke: Nanos::MAX, ..wait } } else { wait },
            }),
            ancestor: returns.then_some(Ancestor {
                index: self.visits.len() - 1,
                wait_start: wait.ts,
                is_task: false,
            }),
            floor,
            process,
            ..next
        });
        Ok(())
    }

    /// Returns whether a visit is in the thread or the async task of its ancestor.
    pub fn is_back_at(&self, ancestor: Ancestor, visit: &Visit) -> bool {
        let earlier = &self.visits[ancestor.index];
        match visit.async_id {
            Some(id) => earlier.async_id == Some(id),
            None => !ancestor.is_task && self.thread_of(earlier.task) == self.thread_of(visit.task),
        }
    }

    /// Adds the waiter in `visit` to its chain of waiters, and returns the index of that link.
    pub fn link(&mut self, visit: Visit, wait: &Activity, unanswered: bool) -> usize {
        self.followed += 1;
        // The visit at each depth has a chain of as many waiters.
        let kept = if self.path.links.len() < MAX_LINKS { MAX_WAITERS - 1 } else { 1 };
        let outer = self.visits.get(kept).map_or(visit.link, |visit| visit.link);
        let Visit { async_id, duty, .. } = visit;
        let fields = wait.fields as usize;
        self.path.links.insert_full(Link { outer, fields, async_id, unanswered, duty }).0
    }

    /// Returns since when the waiter had been waiting for this waker.
    fn waiting_since(&mut self, visit: Visit, wait: &Activity, waker: usize) -> Result<Nanos> {
        let lifetimes = &self.path.history.lifetimes;
        let waker = self.thread_of(waker);
        // A step that lets the next one start is on the path, even if it has more to do.
        let joins = wait.join() == Join::Exit || (wait.join() == Join::Progress && visit.forked);
        let child =
            joins.then(|| lifetimes.child_toward(self.thread_of(visit.task), waker)).flatten();
        if child.is_some_and(|(_, created)| (visit.floor..self.now).contains(&created)) {
            return Ok(visit.floor);
        }
        let mut since = wait.since.min(self.request_time(visit, wait));
        // The record of a request comes only once its server has left the CPU, which may be after the answer.
        if wait.in_idle_loop() && visit.link.is_some() {
            let run = self.path.history.before(waker, self.now)?;
            let run = run.filter(|run| self.path.history.fields_of(run).wait.is_none());
            since = run.filter(|run| run.ts >= visit.floor).map_or(since, |run| since.min(run.ts));
        }
        Ok(since)
    }
}
