//! The distance from the scheduler's clock to `CLOCK_MONOTONIC`.
//!
//! A run queue's clock stands still between updates, so each reading gives a distance that is too
//! large if anything, and the least is the best. Since the clocks drift, an old one counts for less.

use crate::kernel::{self, SharedWord, Task, field, follow};

/// One part in 1,024: twice as much as NTP may slew.
const DRIFT_SHIFT: u32 = 10;
/// Nanoseconds that are not worth a write to a word which all CPUs read.
const TOLERANCE: i64 = 5000;

/// Best called just after a tick.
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

/// What to add to a time of the scheduler's, at about `now`.
#[inline(always)]
pub fn offset(now: u64) -> u64 {
    let bound = kernel::quota_shared().map_or(0, |shared| shared.clock_bound.read());
    bound.wrapping_add(now >> DRIFT_SHIFT)
}
