//! The records that the eBPF programs write. Each begins with its time and its [`kind`].
//!
//! Times are nanoseconds of `CLOCK_MONOTONIC`. The *scope* is the set of tasks being recorded. A
//! *task scan* is a pass of a BPF task iterator over all tasks, which the recorder starts.

use bytemuck::{Pod, Zeroable};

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
    pub const COUNT: usize = 7;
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
}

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

/// A thread's ids in the recorder's PID namespace and in its own.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Ids {
    pub pid: u32,
    pub tid: u32,
    pub ns_pid: u32,
    pub ns_tid: u32,
}

/// Describes a thread. It is sent before any other record refers to the thread, and again whenever
/// the description changes.
///
/// The record is followed by the names of the thread's cgroup and of its ancestors, leaf first,
/// each ending in a NUL.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Task {
    pub ts: u64,
    pub kind: u8,
    /// Why the record was sent: one of the constants below, up to [`Task::GROUP_MOVED`].
    pub cause: u8,
    /// Any of the constants from [`Task::IN_SCOPE`] on.
    pub flags: u16,
    pub key: ThreadKey,
    /// The thread that created this one, if the cause is [`Task::FORKED`].
    pub creator: ThreadKey,
    pub uid: u32,
    pub process: ProcessKey,
    pub parent: ProcessKey,
    pub ids: Ids,
    pub comm: [u8; 16],
    pub status: Status,
    pub cpu: u32,
    /// The address at which the process's stack began. It differs after each exec and
    /// `/proc/PID/stat` shows it too, so the recorder can tell whether `/proc` still describes the
    /// same program.
    pub start_stack: u64,
    /// The CPU time of the process's threads that have exited and been released.
    pub dead_threads_cpu: u64,
    /// See [`Resync::lost_at`].
    pub lost_at: u64,
}

impl Task {
    /// No event caused the record: the recorder had no description of the thread, or an outdated
    /// one.
    pub const DISCOVERED: u8 = 0;
    pub const FORKED: u8 = 1;
    pub const EXECED: u8 = 2;
    pub const MOVED: u8 = 3;
    /// The thread moved to another cgroup together with all the threads of its process.
    pub const GROUP_MOVED: u8 = 4;

    pub const IN_SCOPE: u16 = 1;
    pub const KERNEL_THREAD: u16 = 2;
    /// The cgroup's path could not be read, or was too long.
    pub const NO_CGROUP: u16 = 4;
    /// The thread's process has other threads.
    pub const HAS_THREADS: u16 = 8;
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Rename {
    pub ts: u64,
    pub kind: u8,
    pub _pad: [u8; 3],
    pub key: ThreadKey,
    pub comm: [u8; 16],
}

/// An exec in the scope. The record is followed by `filename_len` bytes of file name, and then by
/// the NUL-separated arguments. An empty file name means that neither could be read.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Exec {
    pub ts: u64,
    pub kind: u8,
    pub truncated: u8,
    pub filename_len: u16,
    pub key: ThreadKey,
}

/// A thread begins to exit. It keeps running until its [`LastSwitch`].
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Exit {
    pub ts: u64,
    pub kind: u8,
    /// No thread of the process is still alive. Two threads that exit together can both report
    /// this.
    pub none_alive: u8,
    pub _pad: [u8; 2],
    pub key: ThreadKey,
    /// The thread's exit status, encoded as by `wait`.
    pub status: u32,
    pub process_status: u32,
    pub cpu_time: u64,
    /// The CPU time of the process's other threads. It omits those that have exited and are not
    /// released yet.
    pub other_threads_cpu: u64,
    pub max_rss_pages: u64,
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

/// A probed function is entered or left, or a static probe is hit. The record is followed by one
/// [`Reading`] of the thread's total for each counter, then by the arguments, and last by a
/// [`Text`] for each string among them.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Call {
    pub ts: u64,
    pub kind: u8,
    /// One of the constants below, up to [`Call::UNWINDS`].
    pub role: u8,
    pub function: u16,
    pub key: ThreadKey,
    /// A value that is the same at a call's entry and at its exit, and so pairs them: the stack
    /// pointer, the stack pointer minus the top of a goroutine's stack, or a span's id.
    pub position: u64,
    /// At an exit, this is the return register. At an entry, it is the position of an earlier call
    /// that was unwound, or 0.
    pub value: u64,
    /// The address of the goroutine, and its id if that is known. Outside Go, these two fields hold
    /// what [`Call::site`], [`Call::frame`] and [`Call::held_since`] return.
    pub goroutine: u64,
    pub goid: u64,
    /// The total duration of the thread's waits so far. It omits `unseen_switches` waits, which
    /// could not be timed.
    pub off_cpu: u64,
    pub unseen_switches: u32,
    /// This number changes whenever the counters' totals miss an interval on the CPU.
    pub uncounted_switches: u32,
    /// This number changes whenever a record of one of the process's goroutines or spans is lost.
    pub losses: u32,
    /// One of [`crate::probes::pairing`].
    pub pairing: u8,
    pub arguments: u8,
    /// Any of the constants from [`Call::UNTIMED`] on.
    pub flags: u8,
    /// The length of the strings at the record's end, in words.
    pub text_words: u8,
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

impl Call {
    pub const ENTRY: u8 = 1;
    pub const RETURN: u8 = 2;
    pub const TAIL_CALL: u8 = 4;
    /// A goroutine panics or exits, which may end its calls without a return.
    pub const UNWINDS: u8 = 8;

    /// `off_cpu` is not valid.
    pub const UNTIMED: u8 = 1;
    /// The counter readings are not valid.
    pub const UNCOUNTED: u8 = 2;
    /// An argument was in a page that is not in memory.
    pub const UNREADABLE: u8 = 4;
    /// A function with a return probe has jumped to this one, and both will return together.
    pub const CHAINED: u8 = 8;

    /// Returns the address of the probe.
    pub const fn site(&self) -> u64 {
        self.goroutine
    }

    /// Returns the return address (or 0) for a function's entry, and the stack pointer for a span.
    pub const fn frame(&self) -> u64 {
        self.goid
    }

    /// For a function's exit, returns the time of its entry if the eBPF program was still buffering
    /// that entry.
    pub const fn held_since(&self) -> Option<u64> {
        if self.goid == 0 { None } else { Some(self.goid) }
    }
}

/// An interval on a CPU has ended. The record is followed by one [`Reading`] for each counter, with
/// its growth over that interval.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Counts {
    pub ts: u64,
    pub kind: u8,
    /// The thread had the CPU, and was in scope, for the whole interval. Otherwise the readings are
    /// not valid.
    pub whole: u8,
    pub _pad: [u8; 2],
    pub key: ThreadKey,
    /// When the interval began, or 0 if its beginning was not seen.
    pub since: u64,
}

/// The kernel's `bpf_perf_event_value`.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Reading {
    pub count: u64,
    /// How long the counter was enabled, in nanoseconds.
    pub enabled: u64,
    /// The part of `enabled` for which the counter had a slot in the PMU.
    pub running: u64,
}

impl Reading {
    /// The reading of a counter that this CPU lacks, or lacked at the previous reading.
    pub const NONE: Self = Self { count: 0, enabled: 0, running: 0 };

    /// Returns the growth since an `earlier` reading of the same counter.
    #[inline(always)]
    pub const fn since(self, earlier: Self) -> Self {
        if earlier.enabled == 0 || self.enabled < earlier.enabled {
            return Self::NONE;
        }
        self.minus(earlier)
    }

    #[inline(always)]
    pub const fn minus(self, other: Self) -> Self {
        Self {
            count: self.count.wrapping_sub(other.count),
            enabled: self.enabled.wrapping_sub(other.enabled),
            running: self.running.wrapping_sub(other.running),
        }
    }

    #[inline(always)]
    pub const fn plus(self, other: Self) -> Self {
        Self {
            count: self.count.wrapping_add(other.count),
            enabled: self.enabled.wrapping_add(other.enabled),
            running: self.running.wrapping_add(other.running),
        }
    }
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

/// Some of a thread's switches were lost. This record precedes the thread's next switch that is not
/// lost.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Resync {
    pub ts: u64,
    pub kind: u8,
    /// The kernel never ran the eBPF program for the switch, so no [`Loss`] counts it.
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

/// Some of a thread's entries or returns were lost. This record precedes the next one that is not
/// lost.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct CallsLost {
    pub ts: u64,
    pub kind: u8,
    pub _pad: [u8; 3],
    pub key: ThreadKey,
    /// The highest stack pointer among the lost records. Calls above it are not affected.
    pub highest_sp: u64,
}

/// A task scan found this thread alive.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct TaskScanned {
    /// The thread's key and any unreported loss. Its `kind` is [`kind::TASK_SCANNED`].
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
