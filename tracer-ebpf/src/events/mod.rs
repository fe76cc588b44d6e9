//! Records single events: kills for lack of memory (`oom`), `retransmits`, and the `tracepoints` that
//! the user has named. `owners` and `waiters` find the threads that a retransmit belongs to.

pub mod oom;
pub mod owners;
pub mod retransmits;
pub mod tracepoints;
mod waiters;

use core::sync::atomic::AtomicU64;

use crate::kernel::{SharedWord, read_kernel};

/// A rate limit saves up for at most this many nanoseconds, which allows a burst.
const BURST: u64 = 1_000_000_000;

/// Returns whether a limit of one in each `interval` allows another at `ts`.
#[inline(always)]
fn is_within_rate(next_at: &AtomicU64, interval: u64, ts: u64) -> bool {
    let due = next_at.read().max(ts.saturating_sub(BURST));
    if due <= ts {
        next_at.write(due + interval);
    }
    due <= ts
}

/// Reads a field of a structure whose type the verifier does not know.
#[inline(always)]
fn read<T: Copy + Default>(address: u64, offset: u32) -> T {
    read_kernel(address.wrapping_add(offset.into()))
}

/// Returns an offset by its name in `EventLayout`.
macro_rules! at {
    ($name:ident) => {
        $crate::kernel::setting!(events.layout.$name)
    };
}
pub(crate) use at;
