//! A critical path as the walk leaves it: compact pieces, which refer to tables of distinct values.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use indexmap::IndexSet;
use rustc_hash::FxBuildHasher;

use super::activity::Activity;
use super::async_tasks::TaskHistory;
use super::history::ThreadHistory;
use super::requests::{Duty, NearRequests};
use super::segment::Unknown;
use super::spill::SpillStack;
use tracer_format::schema::{AsyncId, Nanos};

/// A thread that is blocked while the path is in another thread. Links form chains of waiters.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Link {
    /// The link of the thread that waits for this one.
    pub outer: Option<usize>,
    /// The wait, as an index into [`ThreadHistory::fields`].
    pub fields: usize,
    pub async_id: Option<AsyncId>,
    /// No wakeup shows which thread it waited for, but it had just sent the next one a request.
    pub unanswered: bool,
    pub duty: Duty<usize>,
}

/// The part of a run or a wait that the path is in.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Part {
    Running,
    Queued,
    Throttled,
    Blocked,
    Unknown(Unknown),
}

/// The fields that many pieces have in common, stored once.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Step {
    pub subject: usize,
    pub task: usize,
    pub async_id: Option<AsyncId>,
    pub part: Part,
    /// The innermost waiter, as an index into [`Path::links`].
    pub link: Option<usize>,
    pub duty: Duty<usize>,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Piece {
    pub start: Nanos,
    pub end: Nanos,
    /// An index into [`Path::steps`].
    pub step: usize,
    /// The run or wait that the piece is part of. It is all zeros if that is unknown.
    pub activity: Activity,
    /// How much of a running piece went to interrupts, the hypervisor and reclaim.
    pub taken: [Nanos; 3],
}

pub struct Path {
    pub history: ThreadHistory,
    pub tasks: TaskHistory,
    pub requests: NearRequests,
    pub links: IndexSet<Link, FxBuildHasher>,
    pub steps: IndexSet<Step, FxBuildHasher>,
    /// The earliest piece is on top.
    pub pieces: SpillStack<Piece>,
    pub runnable: Option<RunnableParts>,
}

/// The parts of a path's waits in which the thread was queued or throttled.
#[derive(Default)]
pub struct RunnableParts {
    /// The time range that covers them all.
    pub span: Range<Nanos>,
    /// The duration of the longest.
    pub longest: Nanos,
}
