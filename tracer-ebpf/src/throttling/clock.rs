//! Estimates the offset from the scheduler's clock to `CLOCK_MONOTONIC`.
//!
//! A run queue's clock stands still between updates, so a measured offset can only be too large,
//! and the smallest one is the best. The two clocks also drift apart, so an old measurement is
//! given less weight as it ages.

use crate::kernel::{self, SharedWord, Task, field, follow};

/// The drift that is allowed for is one part in 1,024, which is twice as much as NTP may slew.
const DRIFT_SHIFT: u32 = 10;
/// An improvement of up to this many nanoseconds is not worth a write to a word that all CPUs read.
const TOLERANCE: i64 = 5000;

/// Measures the offset. The result is best just after a tick, which updates the run queue's clock.
#[inline(always)]
pub fn compare() {
    let Some(shared) = kernel::quota_shared() else { return };
    let run_queue = follow!(follow!(Task::current().0, task_cfs_rq), cfs_rq_rq);
    let scheduler: u64 = field!(run_queue, rq_clock);
    let now = kernel::now();
    let bound = now.wrapping_sub(scheduler).wrapping_sub(now >> DRIFT_SHIFT);
    let best = shared.clock_bound.read();
    if best == 0 || best.wrapping_sub(bound) as i64 > TOLERANCE {
        shared.clock_bound.write(bound);
    }
}

/// Returns what must be added to a time of the scheduler's clock that is close to `now`.
#[inline(always)]
pub fn offset(now: u64) -> u64 {
    let bound = kernel::quota_shared().map_or(0, |shared| shared.clock_bound.read());
    bound.wrapping_add(now >> DRIFT_SHIFT)
}
