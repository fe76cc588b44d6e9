//! Synthetic records: those that the recorder creates, from perf's records or for its own events.
//! Like the records of the eBPF programs, each begins with its time and its kind.

use bytemuck::{Pod, Zeroable};

/// The kinds of the synthetic records, numbered after those of the eBPF programs.
pub mod synthetic_kind {
    use tracer_common::records::kind::FIRST_SYNTHETIC as FIRST;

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
    pub const UNPROBED: u8 = FIRST + 26;
    pub const KERNEL_CODE: u8 = FIRST + 33;
    pub const ASYNC_FOLLOWED: u8 = FIRST + 48;
}

/// Classes of record that only the recorder counts, numbered after those of the eBPF programs.
pub mod synthetic_class {
    const FIRST: u8 = tracer_common::records::class::COUNT as u8;

    pub const WAKEUPS: u8 = FIRST;
    pub const SAMPLES: u8 = FIRST + 1;
    pub const MAPPINGS: u8 = FIRST + 2;
}

/// A process mapped something executable. The record is followed by the path.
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

/// The kernel has added or removed a BPF program or a trampoline. The record is followed by its name.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct KernelCode {
    pub ts: u64,
    pub kind: u8,
    pub is_bpf: u8,
    pub is_removed: u8,
    pub _pad: u8,
    pub size: u32,
    pub start: u64,
}

/// An exec has dropped a process's mappings. The new program's mappings follow as [`Mapped`]
/// records, beginning with its executable.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct NewImage {
    pub ts: u64,
    pub kind: u8,
    pub _pad: [u8; 3],
    pub pid: u32,
}

/// Records are missing between `since` and `ts`, for a reason that the eBPF programs cannot count.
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
    /// The number of missing records, or 0 if it is not known.
    pub lost: u64,
}

impl Skipped {
    pub const RING_FULL: u8 = 0;
    pub const BY_KERNEL: u8 = 1;
    pub const OVER_RATE: u8 = 2;
    /// A CPU went offline. Its tracepoints stop firing before its last switch.
    pub const CPU_OFFLINE: u8 = 3;
    pub const FILTERED: u8 = 4;
    /// A probed file has new code, or a path leads to a new file, and that has no probes.
    pub const FILE_CHANGED: u8 = 16;
    /// A process of the scope runs probed code without the breakpoints.
    pub const NOT_PROBED: u8 = 17;

    pub const ALL_CPUS: u32 = u32::MAX;

    pub fn new(class: u8, why: u8, cpu: u32, time: std::ops::Range<u64>, lost: u64) -> Self {
        let since = time.start;
        let ts = time.end;
        Self { ts, kind: synthetic_kind::SKIPPED, class, why, _pad: 0, cpu, since, lost }
    }
}

/// The kernel has throttled a sampled event on this CPU because its rate was too high, or has
/// restarted it.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct RateLimit {
    pub ts: u64,
    pub kind: u8,
    pub stopped: u8,
    pub _pad: [u8; 6],
    /// The kernel's id of the event.
    pub event: u64,
}

impl RateLimit {
    pub fn new(ts: u64, event: u64, stopped: bool) -> Self {
        Self { ts, kind: synthetic_kind::RATE_LIMIT, stopped: stopped.into(), _pad: [0; 6], event }
    }
}

/// A function's probes were removed. Any of its records that follow must be ignored.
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
    /// The function's file has changed or is not in use any more. The function's id may be reused.
    pub const FILE_GONE: u8 = 1;

    pub fn new(ts: u64, function: u16, why: u8) -> Self {
        Self { ts, kind: synthetic_kind::DETACHED, why, _pad: [0; 4], function }
    }
}

/// A function of a new file is about to be probed. The record is followed by the function's name, a
/// NUL and its module.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Attached {
    pub ts: u64,
    pub kind: u8,
    /// This function owns the probe sites that detect panics, on behalf of all the Go functions in
    /// its file.
    pub watches_panics: u8,
    pub function: u16,
    /// The low half of the file's inode number for a native function, and 0 for any other.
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

/// A process has all the probes of its async runtime. The record is followed by their `AsyncLayout`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct AsyncFollowed {
    pub ts: u64,
    pub kind: u8,
    pub runtime: u8,
    pub _pad: [u8; 2],
    pub pid: u32,
}

impl AsyncFollowed {
    pub fn new(ts: u64, runtime: u8, pid: u32) -> Self {
        Self { ts, kind: synthetic_kind::ASYNC_FOLLOWED, runtime, _pad: [0; 2], pid }
    }
}

/// A process that goes on running has lost the probes in its async runtime.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Unprobed {
    pub ts: u64,
    pub kind: u8,
    pub _pad: [u8; 3],
    pub pid: u32,
}

impl Unprobed {
    pub fn new(ts: u64, pid: u32) -> Self {
        Self { ts, kind: synthetic_kind::UNPROBED, _pad: [0; 3], pid }
    }
}

/// A class of records is enabled or disabled.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct ClassToggled {
    pub ts: u64,
    pub kind: u8,
    /// The class's index in [`tracer_format::schema::OptionalClass::ALL`].
    pub class: u8,
    /// One of the constants below.
    pub phase: u8,
    /// The change was made to stay within `--max-overhead`.
    pub for_overhead: u8,
    /// The eBPF programs can observe throttling by CPU quotas.
    pub throttling: u8,
    pub sees_unix_closes: u8,
    /// The bits of [`tracer_common::taken::measured`].
    pub measured: u8,
    pub _pad: u8,
}

impl ClassToggled {
    pub const OFF: u8 = 0;
    /// Context switches are recorded again, and each thread is about to be described.
    pub const RESUMING: u8 = 1;
    pub const ON: u8 = 2;
    /// Context switches are about to be disabled. A task scan follows, which reports the state of
    /// the waiting threads.
    pub const PAUSING: u8 = 3;
}

/// An instant, such as the beginning or the end of the trace. The record of a note is followed by
/// its text.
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

/// Asks the model to emit every row that has ended by `ts`. It also carries the other clocks'
/// readings at that instant.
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
    /// The rows are flushed to the trace.
    pub const PUBLISH: u8 = 0;
    /// The rows are only passed to live consumers, such as the stream and `top`.
    pub const HEARTBEAT: u8 = 1;
    /// A part or an incident ends here. A task scan follows, and then [`synthetic_kind::CUT_END`].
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

/// A task scan has ended. A thread that was known when it `began`, and that it did not report, is
/// gone.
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
