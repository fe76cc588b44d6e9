//! The state of a thread of a Go program. It begins as zeros.

use tracer_common::async_tasks::AsyncEvent;
use tracer_common::goroutines::MAX_PARK_FRAMES;

#[repr(C)]
pub struct GoThread {
    /// The address to which the call that fires the thread's latest timer returns, or 0 once that
    /// call is known to have ended.
    pub timer_returns_to: u64,
    pub timer_due_at: u64,
    /// The record of a goroutine that parks, which is too large for the program's stack.
    pub parked: AsyncEvent,
    pub frames: [u64; MAX_PARK_FRAMES],
}
