//! The state of a thread that runs or wakes tokio's tasks. It begins as zeros.

use tracer_common::async_tasks::AsyncEvent;
use tracer_common::stacks::StackRecord;

/// Recent kernels allocate no more than 8 KiB for a task's storage, with their own header.
pub const MAX_PLACE_STACK: usize = 7 << 10;
const _: () = assert!(size_of::<TokioThread>() <= (8 << 10) - 256);

#[repr(C)]
pub struct TokioThread {
    /// The task that the thread is polling.
    pub polled: TokioTask,
    /// The task inside whose poll that happens, as when a blocking task drives a `LocalSet`.
    pub outer: TokioTask,
    /// The header of the task that the thread polled last.
    pub left: u64,
    /// Whether `place` belongs to this poll.
    pub has_place: u8,
    /// The time up to which the budget for places is spent.
    pub placed_until: u64,
    /// The fields up to `place` only serve one hit, and are here because the program's stack is small.
    pub subject: TokioTask,
    pub has_own_sites: u8,
    pub event: AsyncEvent,
    /// How far the probed file was moved as it was loaded, and the id of its probes.
    pub bias: u64,
    pub file: u16,
    /// A frame of the waker's stack.
    pub ip: u64,
    pub sp: u64,
    pub fp: u64,
    /// The stack on which the polled task last cloned its waker.
    pub place: StackRecord,
    pub stack: [u8; MAX_PLACE_STACK],
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct TokioTask {
    /// The address of the task's header, or 0 for no task.
    pub header: u64,
    pub id: u64,
    pub id_address: u64,
    /// The address of the code by which the task is named, or 0.
    pub entry: u64,
    /// The stack pointer at the hit, which for a polled task is where its poll began.
    pub sp: u64,
}
