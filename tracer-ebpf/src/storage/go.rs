//! The state of a thread of a Go program. It begins as zeros.

use tracer_common::async_tasks::AsyncEvent;
use tracer_common::goroutines::{G_BYTES, MAX_PARK_FRAMES};

/// A parked goroutine's stack is read in pieces of this size.
pub const STACK_WINDOW: usize = 2048;

#[repr(C)]
pub struct GoThread {
    /// The address to which the call that fires the thread's latest timer returns, or 0 once that
    /// call is known to have ended.
    pub timer_returns_to: u64,
    pub timer_due_at: u64,
    /// The state of the walk of a stack is kept here, where the verifier does not track its values.
    pub link: u64,
    pub top: u64,
    pub depth: usize,
    pub window_start: u64,
    pub event: AsyncEvent,
    pub frames: [u64; MAX_PARK_FRAMES],
    /// A copy of the `runtime.g` that the event is about.
    pub goroutine: [u64; G_BYTES / 8],
    pub window: [u64; STACK_WINDOW / 8],
}
