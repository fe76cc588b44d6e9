//! CPU quotas. No tracepoint tells of them, so the scheduler's queues are read at other events.

mod clock;
pub mod holds;
mod throttles;
pub mod timers;

use tracer_common::throttling::style;

use crate::kernel::setting;

#[inline(always)]
pub fn is_seen() -> bool {
    setting!(throttling.style) != style::UNSEEN
}
