//! The records that the eBPF programs write. Each begins with its time and its [`kind`].
//!
//! Times are nanoseconds of `CLOCK_MONOTONIC`. The *scope* is the set of tasks being recorded. A
//! *task scan* is a pass of a BPF task iterator over all tasks, which the recorder starts.

mod calls;
mod counters;
mod lifecycle;
mod sched;

use bytemuck::{Pod, Zeroable};

pub use self::calls::*;
pub use self::counters::*;
pub use self::lifecycle::*;
pub use self::sched::*;

/// The values of the byte at offset 8 of every record, which gives the record's type.
pub mod kind {
    pub const SWITCH: u8 = 1;
    pub const TASK: u8 = 2;
    pub const RENAME: u8 = 3;
    pub const EXEC: u8 = 4;
    pub const EXIT: u8 = 5;
    pub const LAST_SWITCH: u8 = 6;
    pub const CALL: u8 = 7;
    pub const LOSS: u8 = 8;
    pub const RESYNC: u8 = 9;
    pub const CALLS_LOST: u8 = 10;
    pub const TASK_SCANNED: u8 = 11;
    pub const MISSED_SWITCH_IN: u8 = 12;
    /// The stacks of a thread that is waiting, or that was waiting until its latest switch.
    pub const WAIT_STACK: u8 = 13;
    /// This record only wakes the recorder, and has nothing after its kind.
    pub const WAKE_READER: u8 = 14;
    /// The user stack of a thread that has been in a probed call for a long time.
    pub const CALL_STACK: u8 = 15;
    pub const COUNTS: u8 = 16;
    /// A sample. Most come through perf's rings, and the recorder translates those.
    pub const SAMPLE: u8 = 17;
    pub const THROTTLED: u8 = 32;
    pub const THROTTLED_WAIT: u8 = 33;
    pub const QUEUED: u8 = 34;
    pub const FROZEN: u8 = 35;
    pub const TRANSFER: u8 = 48;
    pub const SHUTDOWN: u8 = 49;
    pub const SOCKET_PATH: u8 = 50;
    pub const SSL_CALL: u8 = 56;
    pub const ASYNC: u8 = 64;
    /// The stack on which an async task parked. The record's `period` is the task's number.
    pub const ASYNC_STACK: u8 = 65;
    pub const ASYNC_ARRIVAL: u8 = 70;
    /// The stack of a thread that ends a long wait. The record's `tid` is the woken thread's key.
    pub const WAKER_STACK: u8 = 72;
    /// The same with no frames, which are those of this CPU's previous one.
    pub const SAME_WAKER_STACK: u8 = 73;
    pub const TAKEN: u8 = 88;
    pub const MEMORY_LIMIT: u8 = 89;
    pub const DISK_REQUEST: u8 = 80;
    pub const DISK_CGROUP: u8 = 81;
    pub const DISK_LIMIT: u8 = 82;
    pub const OOM_KILL: u8 = 96;
    pub const RETRANSMIT: u8 = 97;
    pub const TRACEPOINT: u8 = 98;
    /// The stack of the tracepoint that comes next on this CPU.
    pub const EVENT_STACK: u8 = 99;
    /// Kinds from this value on belong to records that the recorder creates itself.
    pub const FIRST_SYNTHETIC: u8 = 128;
}

/// The classes of record whose losses the eBPF programs count.
pub mod class {
    pub const LIFECYCLE: u8 = 0;
    pub const SCHED: u8 = 1;
    pub const CALLS: u8 = 2;
    pub const COUNTERS: u8 = 3;
    pub const WAIT_STACKS: u8 = 4;
    pub const THROTTLES: u8 = 5;
    pub const REQUESTS: u8 = 6;
    pub const ASYNC: u8 = 7;
    pub const DISK: u8 = 8;
    pub const EVENTS: u8 = 9;
    pub const COUNT: usize = 10;
}

/// The maximum number of bytes of arguments that are kept for one exec.
pub const MAX_ARGV: usize = 16 * 1024;
/// The maximum length of an exec's file name: the kernel's `PATH_MAX`.
pub const MAX_FILENAME: usize = 4096;
/// The maximum length of a cgroup path in a record. The recorder looks up a longer one itself.
pub const MAX_CGROUP_PATH: usize = 1024;
/// The maximum number of perf events that can be counted at once.
pub const MAX_COUNTERS: usize = 16;

/// Identifies a thread in records for its whole life, even when an exec changes its thread id.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
pub struct ThreadKey(pub u32);

impl ThreadKey {
    /// The idle task, or no task at all.
    pub const NONE: Self = Self(0);
    /// Any task outside the recorder's PID namespace.
    pub const OUTSIDE: Self = Self(1);
    /// Any task that the kernel hides from tracers.
    pub const UNKNOWN: Self = Self(2);

    /// A thread id takes 22 bits. Nine bits of the start time distinguish reuses of the same id.
    pub const fn new(global_tid: u32, start_time: u64) -> Self {
        Self(1 << 31 | ((start_time >> 10) as u32 & 0x1ff) << 22 | global_tid)
    }
}

/// Identifies a process for its whole life.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
pub struct ProcessKey(pub u64);

impl ProcessKey {
    /// The key survives an exec by another thread than the leader, because `de_thread` passes both
    /// values on to the new leader.
    pub const fn new(global_pid: u32, leader_start_time: u64) -> Self {
        Self(leader_start_time << 22 | global_pid as u64)
    }

    pub const fn global_pid(self) -> u32 {
        self.0 as u32 & ((1 << 22) - 1)
    }
}

/// The head of a string argument. Its bytes follow it.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Text {
    pub len: u16,
    /// One of the constants below.
    pub state: u16,
    /// The distance from this head to the next, in words.
    pub words: u32,
}

impl Text {
    pub const WHOLE: u16 = 0;
    pub const CUT: u16 = 1;
    pub const NULL: u16 = 2;
    pub const UNREADABLE: u16 = 3;
}

/// How many records of a class this CPU has dropped so far.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Loss {
    pub ts: u64,
    pub kind: u8,
    pub class: u8,
    /// One of the constants below.
    pub phase: u8,
    /// The recorder was not draining because it had no buffer to drain into.
    pub pool_full: u8,
    pub _pad: u32,
    pub total: u64,
    /// When the latest record was dropped. At the beginning of a loss, it is the earliest time that
    /// the dropped record covered.
    pub last: u64,
}

impl Loss {
    pub const BEGINS: u8 = 0;
    pub const ONGOING: u8 = 1;
    pub const ENDED: u8 = 2;
}

const _: () = {
    assert!(size_of::<Queued>() == 32);
    assert!(size_of::<Frozen>() == 24);
    assert!(size_of::<Switch>() == 32);
    assert!(size_of::<Task>() == 104);
    assert!(size_of::<Rename>() == 32);
    assert!(size_of::<Exec>() == 16);
    assert!(size_of::<Exit>() == 48);
    assert!(size_of::<LastSwitch>() == 32);
    assert!(size_of::<Call>() == 72);
    assert!(size_of::<Counts>() == 24);
    assert!(size_of::<Loss>() == 32);
    assert!(size_of::<Resync>() == 40);
    assert!(size_of::<CallsLost>() == 24);
    assert!(size_of::<TaskScanned>() == 64);
    assert!(size_of::<MissedSwitchIn>() == 40);
};
