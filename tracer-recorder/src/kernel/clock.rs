//! The clocks that the recorder reads.

use std::time::Duration;

use rustix::time::ClockId;
pub use tracer_symbols::clock::{now, realtime_offset};
use tracer_symbols::clock::{read, read_all};

use crate::records::Tick;

pub fn nanos(duration: Duration) -> u64 {
    duration.as_nanos().try_into().unwrap_or(u64::MAX)
}

pub(super) fn tick() -> Tick {
    let clocks = read_all();
    Tick::new(clocks.monotonic, clocks.realtime, clocks.boottime)
}

/// Returns the CPU time of all the recorder's threads.
pub fn process_cpu() -> i64 {
    read(ClockId::ProcessCPUTime)
}

pub fn thread_cpu() -> i64 {
    read(ClockId::ThreadCPUTime)
}
