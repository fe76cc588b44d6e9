//! The thing to explain: an interval of one thread, of one async task, or of one request.

use std::ops::Range;

use tracer_format::schema::{AsyncId, Call, Nanos, Request};

#[derive(Clone)]
pub struct Subject {
    pub time: Range<Nanos>,
    /// The position of the task that the path ends in.
    pub task: usize,
    /// The async task that the path ends in. `task` is then any thread of its process.
    pub async_id: Option<AsyncId>,
    /// That task stands for its whole process, which begins before it and ends after it.
    pub is_process: bool,
    /// The probed call that the interval is, if it is one.
    pub call: Option<Call>,
    /// The request that it is. Its path can begin in another thread.
    pub request: Option<Box<Request>>,
}

impl Subject {
    /// Returns an interval of the thread that has the task at this position.
    pub fn of_task(task: usize, time: Range<Nanos>) -> Self {
        Self { time, task, async_id: None, is_process: false, call: None, request: None }
    }

    /// Returns whether this is a call or a request that was not seen whole, and so took at least
    /// [`Self::dur`].
    pub fn is_lower_bound(&self) -> bool {
        self.call.as_ref().is_some_and(|call| call.dur.is_none())
            || self.request.as_ref().is_some_and(|request| request.dur.is_none())
    }

    pub fn dur(&self) -> Nanos {
        self.time.end.saturating_sub(self.time.start)
    }
}
