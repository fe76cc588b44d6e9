//! The records that the recorder makes. Like the others, each begins with its time and its kind.

use bytemuck::{Pod, Zeroable};
use tracer_common::records::kind::FIRST_SYNTHETIC;

pub mod synthetic_kind {
    use super::FIRST_SYNTHETIC as FIRST;

    pub const SAMPLE: u8 = FIRST;
    pub const MAPPED: u8 = FIRST + 1;
    pub const NEW_IMAGE: u8 = FIRST + 2;
    pub const SKIPPED: u8 = FIRST + 3;
    pub const START: u8 = FIRST + 4;
    pub const TICK: u8 = FIRST + 5;
    pub const TASK_SCAN_END: u8 = FIRST + 6;
    pub const STOP: u8 = FIRST + 7;
    pub const CUT_END: u8 = FIRST + 8;
    pub const CLASS_TOGGLED: u8 = FIRST + 9;
    pub const NOTE: u8 = FIRST + 10;
    pub const SNAPSHOT: u8 = FIRST + 11;
    pub const RELEASE: u8 = FIRST + 15;
    pub const RATE_LIMIT: u8 = FIRST + 16;
    pub const DETACHED: u8 = FIRST + 24;
    pub const ATTACHED: u8 = FIRST + 25;
}

/// Classes of record that only the recorder counts, numbered after those of the eBPF programs.
pub mod synthetic_class {
    const FIRST: u8 = tracer_common::records::class::COUNT as u8;

    pub const WAKEUPS: u8 = FIRST;
    pub const SAMPLES: u8 = FIRST + 1;
    pub const MAPPINGS: u8 = FIRST + 2;
}

/// A perf sample. The kernel's call chain follows, leaf first, and then its walk of the user's frame
/// pointers. For a thread with user code, `ip`, `sp`, `fp` and `lr` and its stack come last.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Sample {
    pub ts: u64,
    pub kind: u8,
    /// An index into the events asked for.
    pub event: u8,
    pub kernel_frames: u8,
    pub user_frames: u8,
    pub tid: u32,
    pub period: u64,
}

/// A process mapped something executable. The path follows.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Mapped {
    pub ts: u64,
    pub kind: u8,
    pub _pad: [u8; 3],
    pub pid: u32,
    pub start: u64,
    pub size: u64,
    pub file_offset: u64,
    pub major: u32,
    pub minor: u32,
    pub inode: u64,
    pub generation: u64,
}

/// An exec has dropped a process's mappings. Those of the new program follow, its own first.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct NewImage {
    pub ts: u64,
    pub kind: u8,
    pub _pad: [u8; 3],
    pub pid: u32,
}

/// Records that went missing between `since` and `ts`, before the eBPF programs could count them.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Skipped {
    pub ts: u64,
    pub kind: u8,
    pub class: u8,
    /// One of the constants below.
    pub why: u8,
    pub _pad: u8,
    pub cpu: u32,
    pub since: u64,
    /// 0 where the kernel does not say.
    pub lost: u64,
}

impl Skipped {
    pub const RING_FULL: u8 = 0;
    pub const BY_KERNEL: u8 = 1;
    pub const OVER_RATE: u8 = 2;
    /// A CPU's tracepoints fall silent before its last switch.
    pub const CPU_OFFLINE: u8 = 3;
    pub const FILTERED: u8 = 4;
    /// A probed file has new code, or a path leads to a new file, and that has no probes.
    pub const FILE_CHANGED: u8 = 16;
    /// A process of the scope runs probed code without the breakpoints.
    pub const NOT_PROBED: u8 = 17;

    pub const ALL_CPUS: u32 = u32::MAX;

    pub fn new(class: u8, why: u8, cpu: u32, time: std::ops::Range<u64>, lost: u64) -> Self {
        let (since, ts) = (time.start, time.end);
        Self { ts, kind: synthetic_kind::SKIPPED, class, why, _pad: 0, cpu, since, lost }
    }
}

/// The kernel has stopped a sampled event on this CPU for its rate, or restarted it.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct RateLimit {
    pub ts: u64,
    pub kind: u8,
    pub stopped: u8,
    pub _pad: [u8; 6],
    /// The kernel's id of it.
    pub event: u64,
}

impl RateLimit {
    pub fn new(ts: u64, event: u64, stopped: bool) -> Self {
        Self { ts, kind: synthetic_kind::RATE_LIMIT, stopped: stopped.into(), _pad: [0; 6], event }
    }
}

/// A function is no longer probed. Any of its records that follow are to be ignored.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Detached {
    pub ts: u64,
    pub kind: u8,
    pub why: u8,
    pub _pad: [u8; 4],
    pub function: u16,
}

impl Detached {
    pub const OVER_RATE: u8 = 0;
    /// Its file has changed or is no longer in use. Its number may be given to another.
    pub const FILE_GONE: u8 = 1;

    pub fn new(ts: u64, function: u16, why: u8) -> Self {
        Self { ts, kind: synthetic_kind::DETACHED, why, _pad: [0; 4], function }
    }
}

/// A function of a new file is about to be probed. Its name, a NUL and its module follow.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Attached {
    pub ts: u64,
    pub kind: u8,
    /// It has the sites that see the panics of all the Go functions in its file.
    pub watches_panics: u8,
    pub function: u16,
    /// Of a native function: the low half of its file's inode number. Otherwise 0.
    pub inode: u32,
}

impl Attached {
    pub fn new(ts: u64, function: u16, inode: u32, watches_panics: bool) -> Self {
        Self {
            ts,
            kind: synthetic_kind::ATTACHED,
            watches_panics: watches_panics.into(),
            function,
            inode,
        }
    }
}

/// A class is switched on or off.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct ClassToggled {
    pub ts: u64,
    pub kind: u8,
    /// Its place in [`super::OptionalClass::ALL`].
    pub class: u8,
    /// One of the constants below.
    pub phase: u8,
    /// `--max-overhead` did it.
    pub for_overhead: u8,
    /// The kernel shows what CPU quotas do.
    pub throttling: u8,
    pub _pad: [u8; 3],
}

impl ClassToggled {
    pub const OFF: u8 = 0;
    /// Switches flow again, and each thread is about to be described.
    pub const RESUMING: u8 = 1;
    pub const ON: u8 = 2;
    /// Switches are about to cease, and a census tells what the waiting threads are at.
    pub const PAUSING: u8 = 3;
}

/// An instant, such as the beginning or the end of the trace. That of a note has its text after it.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Boundary {
    pub ts: u64,
    pub kind: u8,
    pub _pad: [u8; 7],
}

impl Boundary {
    pub fn new(kind: u8, ts: u64) -> Self {
        Self { ts, kind, _pad: [0; 7] }
    }
}

/// Every row that has ended by now is to be made. Carries the other clocks.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Tick {
    pub ts: u64,
    pub kind: u8,
    /// One of the constants below.
    pub purpose: u8,
    pub _pad: [u8; 6],
    pub realtime: i64,
    pub boottime: i64,
}

impl Tick {
    pub const PUBLISH: u8 = 0;
    /// For those who take rows as they come.
    pub const HEARTBEAT: u8 = 1;
    /// A part or an incident ends here. A census follows, and then [`synthetic_kind::CUT_END`].
    pub const CUT: u8 = 2;

    pub fn new(ts: u64, realtime: i64, boottime: i64) -> Self {
        Self {
            ts,
            kind: synthetic_kind::TICK,
            purpose: Self::PUBLISH,
            _pad: [0; 6],
            realtime,
            boottime,
        }
    }
}

/// A census is over. Threads that were known when it `began` and that it did not see are gone.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct TaskScanEnd {
    pub ts: u64,
    pub kind: u8,
    pub _pad: [u8; 7],
    pub began: u64,
}

impl TaskScanEnd {
    pub fn new(time: std::ops::Range<u64>) -> Self {
        Self { ts: time.end, kind: synthetic_kind::TASK_SCAN_END, _pad: [0; 7], began: time.start }
    }
}
