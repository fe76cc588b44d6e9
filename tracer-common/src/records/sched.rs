//! The records of context switches, and of what happens to a thread between two.

use bytemuck::{Pod, Zeroable};

use super::ThreadKey;

/// What a thread is doing as far as the scheduler is concerned.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Status {
    /// One of the constants below, up to [`Status::DEAD`].
    pub state: u8,
    /// Any of the constants from [`Status::IOWAIT`] on.
    pub flags: u8,
    /// The system call of a blocked thread, or one of the constants from [`Status::NO_SYSCALL`] on.
    pub syscall: u16,
}

impl Status {
    pub const UNKNOWN: u8 = 0;
    pub const RUNNING: u8 = 1;
    pub const RUNNABLE: u8 = 2;
    pub const SLEEPING: u8 = 3;
    pub const UNINTERRUPTIBLE: u8 = 4;
    pub const STOPPED: u8 = 5;
    pub const DEAD: u8 = 6;

    /// The thread waits for storage I/O.
    pub const IOWAIT: u8 = 1;
    /// The thread entered the kernel from user code without a system call, as on a page fault.
    pub const IN_FAULT: u8 = 2;
    /// `syscall` is a number from the 32-bit system call table.
    pub const COMPAT: u8 = 4;
    /// A cgroup freezer stopped the thread.
    pub const FROZEN: u8 = 8;

    pub const NO_SYSCALL: u16 = u16::MAX;
    /// These three values replace `restart_syscall`, and give the kind of call that it resumes.
    pub const RESTARTED_FUTEX: u16 = u16::MAX - 1;
    pub const RESTARTED_POLL: u16 = u16::MAX - 2;
    pub const RESTARTED_SLEEP: u16 = u16::MAX - 3;

    pub const fn frozen() -> Self {
        Self { flags: Self::FROZEN, ..Self::plain(Self::STOPPED) }
    }

    pub const fn plain(state: u8) -> Self {
        Self { state, flags: 0, syscall: Self::NO_SYSCALL }
    }
}

/// What woke a thread, and how long before the time of the record that contains this value.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Wake(u64);

impl Wake {
    /// No wakeup was seen.
    pub const NONE: u8 = 0;
    pub const TASK: u8 = 1;
    pub const TIMER: u8 = 2;
    pub const NET: u8 = 3;
    pub const DISK: u8 = 4;
    pub const INTERRUPT: u8 = 5;
    /// This kernel does not show whether an interrupt was being served.
    pub const UNKNOWN: u8 = 6;
    /// This bit is added to any of the sources above if the thread had a signal to handle.
    pub const SIGNAL: u8 = 0x80;

    pub const fn new(source: u8, nanos_ago: u64) -> Self {
        Self(nanos_ago << 8 | source as u64)
    }

    pub const fn source(self) -> u8 {
        self.0 as u8 & !Self::SIGNAL
    }

    pub const fn is_by_signal(self) -> bool {
        self.0 as u8 & Self::SIGNAL != 0
    }

    pub const fn nanos_ago(self) -> u64 {
        self.0 >> 8
    }
}

/// A context switch with a thread of the scope on either side.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Switch {
    pub ts: u64,
    pub kind: u8,
    /// The state of a [`Status`] in the low four bits, and its flags in the high four. A task
    /// outside the scope has no status, so [`Switch::prev_dur`] reuses the bits of its flags and
    /// system call.
    pub prev_state: u8,
    pub prev_syscall: u16,
    pub prev: ThreadKey,
    pub next: ThreadKey,
    pub waker: ThreadKey,
    pub wake: Wake,
}

impl Switch {
    pub const fn set_prev_status(&mut self, status: Status) {
        self.prev_state = status.state | status.flags << 4;
        self.prev_syscall = status.syscall;
    }

    pub const fn prev_status(&self) -> Status {
        Status {
            state: self.prev_state & 0xf,
            flags: self.prev_state >> 4,
            syscall: self.prev_syscall,
        }
    }

    /// A duration is stored in 20 bits. This bit means that the rest are milliseconds rather than
    /// microseconds.
    const IN_MILLIS: u64 = 1 << 19;

    /// Stores how long a task outside the scope had the CPU, rounded down.
    #[inline(always)]
    pub const fn set_prev_dur(&mut self, nanos: u64) {
        let bits = match nanos / 1000 {
            micros if micros < Self::IN_MILLIS => micros,
            micros if micros < Self::IN_MILLIS * 1000 => Self::IN_MILLIS | (micros / 1000),
            _ => 2 * Self::IN_MILLIS - 1,
        };
        self.prev_state = ((bits >> 16) as u8) << 4;
        self.prev_syscall = bits as u16;
    }

    /// Returns a lower bound, in nanoseconds, on how long `prev` had the CPU if it is outside the
    /// scope, and 0 otherwise.
    pub const fn prev_dur(&self) -> u64 {
        let status = self.prev_status();
        match (status.flags as u64) << 16 | status.syscall as u64 {
            _ if status.state != Status::UNKNOWN => 0,
            micros if micros < Self::IN_MILLIS => micros * 1000,
            bits => (bits - Self::IN_MILLIS) * 1_000_000,
        }
    }
}

/// A thread left the CPU for the last time. No later record refers to it, except as a waker.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct LastSwitch {
    pub ts: u64,
    pub kind: u8,
    pub _pad: [u8; 3],
    pub key: ThreadKey,
    pub cpu_time: u64,
    /// See [`Resync::lost_at`].
    pub lost_at: u64,
}

/// Some of a thread's switches were lost. This record precedes the thread's next switch that is not
/// lost.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Resync {
    pub ts: u64,
    pub kind: u8,
    /// The kernel never ran the eBPF program for the switch, so no [`super::Loss`] counts it.
    pub skipped: u8,
    pub _pad: [u8; 2],
    pub key: ThreadKey,
    /// When the first unreported switch was lost, or 0 if none was.
    pub lost_at: u64,
    /// The time of the thread's latest switch, which took place on `cpu`. The thread has had
    /// `status` since then.
    pub since: u64,
    pub status: Status,
    pub cpu: u32,
}

/// A task scan found this thread alive.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct TaskScanned {
    /// The thread's key and any unreported loss. Its `kind` is [`super::kind::TASK_SCANNED`].
    pub thread: Resync,
    pub arrival: Arrival,
}

/// A thread is about to leave a CPU, and the kernel did not show the switch that put it there.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct MissedSwitchIn {
    pub ts: u64,
    pub kind: u8,
    pub _pad: [u8; 3],
    pub key: ThreadKey,
    pub arrival: Arrival,
}

/// What has happened to a thread since its latest switch off a CPU.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Arrival {
    pub wake: Wake,
    pub waker: ThreadKey,
    pub cpu: u32,
    /// When the thread got onto `cpu`, according to the scheduler's own accounting, or 0 if it has
    /// not.
    pub at: u64,
}

/// Describes a thread's time in run queues. It precedes the record that ends the wait, or that
/// reports it as still open. Without this record, the thread stayed in one CPU's run queue, and no
/// quota can have throttled it unobserved.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Queued {
    pub ts: u64,
    pub kind: u8,
    /// The thread is subject to a quota whose throttling the kernel does not show.
    pub maybe_throttled: u8,
    pub _pad: [u8; 2],
    pub key: ThreadKey,
    /// How often the thread was moved to another CPU's run queue.
    pub migrations: u32,
    /// The CPU from which the thread was first moved, and the time of its last move. The time is 0
    /// if any move was missed.
    pub first_cpu: u32,
    pub migrated_at: u64,
}

/// The cgroup v1 freezer has frozen or thawed a thread that is off the CPU. That involves no
/// context switch.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Frozen {
    pub ts: u64,
    pub kind: u8,
    pub _pad: [u8; 7],
    pub key: ThreadKey,
    /// The thread's status after the change.
    pub status: Status,
}
