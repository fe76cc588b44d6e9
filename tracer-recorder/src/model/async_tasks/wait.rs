//! A task's wait, which gathers what the events say of it until it becomes a row.

use std::num::NonZeroI64;

use tracer_common::async_tasks::AsyncEvent;
use tracer_format::schema::{AsyncId, AsyncState, Nanos, ParkReason, StackId, TaskId, WakeSource};

use super::ids::NameIndex;
use super::words;

/// A program may have a great many parked tasks, so this is kept small.
#[derive(Clone)]
pub struct Waiting {
    pub since: Nanos,
    pub task_id: TaskId,
    stack: Option<NonZeroI64>,
    /// Only the few tasks that are in a queue have one.
    pub wake: Option<Box<Wake>>,
    pub name: Option<NameIndex>,
    pub state: AsyncState,
    pub reason: Option<ParkReason>,
    pub detail: u8,
    /// The beginning of the wait was not seen.
    pub cut: bool,
}

const _: () = assert!(size_of::<Waiting>() <= 40);

/// What made a task ready.
#[derive(Clone, Copy, Default)]
pub struct Wake {
    /// When, if that was seen.
    pub ts: Option<Nanos>,
    pub source: Option<WakeSource>,
    pub async_id: Option<AsyncId>,
    pub task_id: Option<TaskId>,
}

impl Waiting {
    pub fn new(since: Nanos, state: AsyncState, task_id: TaskId, name: Option<NameIndex>) -> Self {
        let (stack, wake, reason, detail, cut) = Default::default();
        Self { since, task_id, stack, wake, name, state, reason, detail, cut }
    }

    pub fn stack(&self) -> Option<StackId> {
        self.stack.map(|id| StackId(id.get()))
    }

    pub fn set_stack(&mut self, stack: Option<StackId>) {
        self.stack = stack.and_then(|id| NonZeroI64::new(id.0));
    }

    /// Returns since when the task has been in its runtime's queue, if that is known.
    pub fn ready_at(&self) -> Option<Nanos> {
        match self.state {
            AsyncState::Yielded => Some(self.since),
            _ => self.wake.as_ref()?.ts.map(|ts| ts.max(self.since)),
        }
    }

    /// Takes the reason from an event of this wait, unless an earlier one gave it.
    pub fn explain(&mut self, event: &AsyncEvent) {
        if self.state == AsyncState::New {
            return;
        }
        if self.state != AsyncState::Yielded {
            self.reason = self.reason.or(words::reason(event.reason));
        }
        if self.detail == 0 {
            self.detail = event.detail;
        }
    }

    /// Notes the wake that an event reports. A task that is ready already stays as it is.
    pub fn make_ready(&mut self, wake: Wake, event: &AsyncEvent) {
        if self.wake.is_some() || self.state == AsyncState::Yielded {
            return;
        }
        if event.late == AsyncEvent::ALL_ALONG && wake.source.is_none() {
            self.state = AsyncState::Yielded;
        } else {
            self.wake = Some(Box::new(wake));
        }
        self.explain(event);
    }
}
