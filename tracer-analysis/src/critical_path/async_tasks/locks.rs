//! Finds the task that held a mutex, which is not always the one that let the waiter in.
//!
//! A task that has just come can take a mutex past its queue, and then wakes the next waiter as any
//! holder does. No record names the mutex, so waits at one place are taken to be for the same one, but
//! only where their own wakers are ruled out.

use anyhow::Result;

use super::event::{Event, Kind};
use crate::critical_path::activity::{Activity, WaitFields};
use crate::critical_path::cursor::{Visit, Walk};
use tracer_format::schema::{AsyncId, ParkReason};

impl Walk {
    /// Returns the task that held the mutex just before now, for a wait that `waker` ended.
    pub(super) fn lock_holder(&mut self, wait: &Event, waker: AsyncId) -> Result<Option<AsyncId>> {
        if self.may_hold_lock(waker)? {
            return Ok(Some(waker));
        }
        let stack = self.wait_fields(wait.fields).and_then(|it| it.stack);
        let next = stack.and_then(|it| self.path.tasks.releases.get(&(wait.id().image(), it.0)));
        match next.filter(|next| next.ts < self.now).and_then(Event::waker) {
            Some(holder) if self.path.tasks.follows(holder) && self.may_hold_lock(holder)? => {
                Ok(Some(holder))
            }
            _ => Ok(None),
        }
    }

    /// A task holds no lock before it exists, or while a server's library waits for its next request.
    fn may_hold_lock(&mut self, id: AsyncId) -> Result<bool> {
        let tasks = &mut self.path.tasks;
        let exists = tasks.lives.creation(id).is_none_or(|it| it.ts < self.now);
        Ok(exists && !tasks.before(id, self.now)?.is_some_and(|it| self.is_idle(&it)))
    }

    fn is_idle(&self, event: &Event) -> bool {
        event.kind() != Kind::Run && self.path.tasks.idle_waits.contains(&event.fields)
    }

    /// Returns whether the path came to this task for a mutex, and has gone back past its work.
    pub(super) fn is_before_lock(&self, visit: Visit, event: &Event) -> bool {
        let is_for_lock = |cause| self.park_reason(cause) == Some(ParkReason::Mutex);
        self.is_idle(event)
            && visit.entered.as_ref().is_some_and(|it| it.at > self.now && is_for_lock(&it.cause))
    }

    /// Returns whether this task only passes a mutex on: its own waiter wants one at the same place.
    pub(super) fn is_in_convoy(&self, visit: Visit, wait: &Activity) -> bool {
        let Some(link) = visit.link.map(|link| self.path.links[link]) else { return false };
        let name = |id: Option<AsyncId>| Some((id?.image(), &self.path.tasks.lives.get(id?)?.name));
        let is_same = |(outer, own): (&WaitFields, &WaitFields)| {
            (&outer.parked, outer.stack) == (&own.parked, own.stack)
                && name(link.async_id) == name(visit.async_id)
        };
        visit.request.is_none()
            && self.park_reason(wait) == Some(ParkReason::Mutex)
            && self
                .wait_fields(link.fields as u32)
                .zip(self.wait_fields(wait.fields))
                .is_some_and(is_same)
    }
}
