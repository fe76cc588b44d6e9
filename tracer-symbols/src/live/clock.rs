//! The clock that all records are stamped with.

use std::sync::LazyLock;

use rustix::time::{ClockId, clock_gettime};

/// The offsets of this process's time namespace. They shift what `clock_gettime` returns, but not
/// the timestamps in the kernel's records.
static OFFSETS: LazyLock<[i64; 2]> = LazyLock::new(|| {
    let text = std::fs::read_to_string("/proc/self/timens_offsets").unwrap_or_default();
    ["monotonic", "boottime"].map(|clock| {
        let line = text.lines().find_map(|line| line.strip_prefix(clock)).unwrap_or_default();
        let mut parts = line.split_whitespace().map(|part| part.parse::<i64>().unwrap_or(0));
        parts.next().unwrap_or(0) * 1_000_000_000 + parts.next().unwrap_or(0)
    })
});

/// Reads a clock in nanoseconds, as this process's time namespace shows it.
pub fn read(clock: ClockId) -> i64 {
    let time = clock_gettime(clock);
    time.tv_sec * 1_000_000_000 + time.tv_nsec
}

/// Returns the host's `CLOCK_MONOTONIC` in nanoseconds.
pub fn now() -> u64 {
    (read(ClockId::Monotonic) - OFFSETS[0]) as u64
}

/// Three of the host's clocks, read together.
pub struct Reading {
    pub monotonic: u64,
    pub realtime: i64,
    pub boottime: i64,
}

pub fn read_all() -> Reading {
    // Being preempted between the readings would skew them, so the tighter of two attempts is kept.
    let attempt = || {
        let monotonic = now();
        let realtime = read(ClockId::Realtime);
        let boottime = read(ClockId::Boottime) - OFFSETS[1];
        (now() - monotonic, Reading { monotonic, realtime, boottime })
    };
    let first = attempt();
    let second = attempt();
    if first.0 < second.0 { first.1 } else { second.1 }
}

/// Returns the offset that turns a time from [`now`] into nanoseconds since 1970.
pub fn realtime_offset() -> i64 {
    let clocks = read_all();
    clocks.realtime - clocks.monotonic as i64
}

/// Returns how many nanoseconds a file's timestamps can lag behind the change that set them.
pub(crate) fn file_tick() -> i64 {
    rustix::time::clock_getres(ClockId::RealtimeCoarse).tv_nsec
}
