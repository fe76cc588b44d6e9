//! The segments of which a critical path consists.

use std::ops::Range;
use std::sync::Arc;

use super::requests::{Duty, FullPool, RequestInfo};
use crate::blocked::Blocked;
use crate::{Quota, Taker, Task};
use tracer_format::schema::{AsyncId, AsyncRuntime, Name, Nanos, StackId, WakeSource};

/// An interval of the path, in which one thread or async task was in one state.
pub struct Segment<'a> {
    /// The index of the subject whose path this is.
    pub subject: usize,
    pub time: Range<Nanos>,
    /// For an async task this is its carrier, or while it has none another thread of its process.
    pub task: &'a Task,
    pub async_task: Option<AsyncTask<'a>>,
    pub state: ThreadState<'a>,
    /// The stacks of the thread, each with how often it was seen. The commonest comes first.
    pub stacks: Vec<(StackId, usize)>,
    /// What a blocked thread waits on.
    pub object: Option<Name>,
    /// Who still had that lock when the trace ended.
    pub lock_holder: Option<&'a Task>,
    pub duty: Duty<RequestInfo>,
    /// The threads that wait meanwhile: each for the next, and the last for `task`.
    pub via: Vec<Waiter<'a>>,
}

/// A goroutine or the like.
#[derive(Clone)]
pub struct AsyncTask<'a> {
    pub id: AsyncId,
    pub runtime: AsyncRuntime,
    /// The function with which it began.
    pub name: Option<Name>,
    /// The main thread of its process.
    pub process: &'a Task,
}

#[derive(Clone)]
pub enum ThreadState<'a> {
    Running,
    /// The thread had the CPU, and something else used it.
    Taken(Taker),
    /// The thread was runnable, in a run queue.
    Queued(CpuHolder<'a>),
    /// A CPU quota throttled the thread. The quota is known if only one of those that apply to the
    /// thread was reached.
    Throttled(Option<Quota>),
    /// The thread was blocked, or the async task had none. The second value is what ended the wait.
    Blocked(Blocked, Option<Woken<'a>>),
    Unknown(Unknown),
}

impl ThreadState<'_> {
    pub fn blocked(&self) -> Option<&Blocked> {
        match self {
            Self::Blocked(blocked, _) => Some(blocked),
            _ => None,
        }
    }
}

/// The occupant of the CPU for which a thread was queued.
#[derive(Clone, Copy)]
pub enum CpuHolder<'a> {
    Task(&'a Task),
    Idle,
    Unknown,
}

/// What ended a wait.
#[derive(Clone, Copy)]
pub enum Woken<'a> {
    Task(&'a Task),
    Source(WakeSource),
    /// The thread was still blocked when the trace ended.
    NotYet,
}

/// Why the trace does not show a thread's state.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Unknown {
    /// Records are missing.
    Gap,
    /// The thread was outside the recorded scope.
    Scope,
    /// A goroutine, a coroutine or an async span can be parked while its thread does other work.
    NoThread,
    /// The trace has requests, but no runs or waits.
    NoSched,
}

/// A thread that is blocked, or whose request is held up, while the path is elsewhere.
pub struct Waiter<'a> {
    pub task: &'a Task,
    pub async_task: Option<AsyncTask<'a>>,
    pub blocked: Blocked,
    pub stack: Option<StackId>,
    pub object: Option<Name>,
    /// No wakeup shows which thread it waited for, but it had just sent the next one a request.
    pub unanswered: bool,
    pub duty: Duty<RequestInfo>,
    /// The pool that the request is queued for, if that is full.
    pub pool: Option<Arc<FullPool>>,
}
