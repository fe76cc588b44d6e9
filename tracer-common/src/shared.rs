//! Memory that the eBPF programs and the recorder both map and use while recording.
//!
//! # Memory ordering
//!
//! The eBPF programs mostly use plain loads and stores, which are atomic for aligned words on
//! x86-64 and arm64 but order nothing on arm64. That is enough for a flag, a time or a counter that
//! is meaningful by itself, which most of these words are. The exceptions, whose ordering is
//! explained where they are used, are `switch_head`, `switch_tail`, `samples_taken`,
//! `task_scan_wanted` and `command_gone`.

use core::sync::atomic::AtomicU64;

use crate::records::{Switch, class};

/// The purposes of a task scan, which is a pass of a BPF task iterator over all tasks.
pub mod task_scan {
    /// The scan gives each task its storage and finds the tasks that are followed. It writes no
    /// records.
    pub const ADOPT: u64 = 0;
    /// The scan reports which threads are alive, and describes those that have changed.
    pub const REPORT: u64 = 1;
    /// The scan discards what is known of switches from before the `sched` class was disabled.
    pub const FORGET: u64 = 2;
    /// The scan describes every thread of the scope.
    pub const DESCRIBE: u64 = 3;
    /// The scan only reports which threads the cgroup v1 freezer has frozen or thawed.
    pub const FREEZER: u64 = 4;
}

/// How the recorder is polling for lifecycle records. It must read them soon, because they refer to
/// files that may disappear.
pub mod poll_state {
    /// A lifecycle record has arrived since the recorder last polled.
    pub const RECENT_EVENT: u64 = 0;
    /// The recorder polls often, and no lifecycle record has arrived since its last poll.
    pub const POLLING: u64 = 1;
    /// The recorder polls rarely, so the next lifecycle record must wake it.
    pub const SLOW_POLLING: u64 = 2;
}

/// The flags and times that all CPUs share. The eBPF programs write those that the recorder does
/// not set.
#[repr(C)]
pub struct Control {
    /// The recorder sets this to the time at which recording stopped. Until then it is 0.
    pub stopped: AtomicU64,
    /// The recorder sets one bit for each [`class`] that is disabled.
    pub off: AtomicU64,
    /// The recorder sets this while it has no buffer to drain the rings into.
    pub pool_full: AtomicU64,
    /// The recorder sets this to the purpose of the [`task_scan`] that it is about to run.
    pub task_scan: AtomicU64,
    /// The bits of the preempt count that mean a hardware interrupt. It is 0 until the recorder has
    /// measured them.
    pub hardirq_mask: AtomicU64,
    /// The preempt count in the latest timer interrupt. It is only updated while `hardirq_mask` is
    /// 0.
    pub count_in_timer: AtomicU64,
    /// A task scan sets this when it adds a task to the scope, because it may have passed that
    /// task's children already.
    pub task_scan_followed: AtomicU64,
    /// This asks the recorder for a task scan, as when threads changed cgroup and no tracepoint
    /// named them.
    pub task_scan_wanted: AtomicU64,
    /// This is set when the launched command has left the CPU for the last time.
    pub command_gone: AtomicU64,
    /// The number of new tasks for which the kernel could not allocate task storage.
    pub unadopted: AtomicU64,
    /// When something last happened in the scope that the recorder must follow closely: a container or
    /// a runtime started, or a stack referred to memory that may not last.
    pub hurried_at: AtomicU64,
    /// One of [`poll_state`].
    pub poll_state: AtomicU64,
    /// The recorder sets these two to be notified of new cgroups in one hierarchy. The first is the
    /// kernel's number for that hierarchy plus 1, or 0 for none. The second is its index in the
    /// settings.
    pub logged_hierarchy: AtomicU64,
    pub logged_space: AtomicU64,
    /// When a cgroup was last created outside the scope in the logged hierarchy. If no hierarchy is
    /// logged, it is when any cgroup was last created that the scope was not watching for.
    pub group_made_at: AtomicU64,
    /// The number of new cgroups outside the scope that did not fit in the log's ring.
    pub groups_unlogged: AtomicU64,
    /// When a process whose leader has exited was moved into the scope. The recorder resets it to 0
    /// as it reads it.
    pub leaderless_move_at: AtomicU64,
    /// When the scope last used any disk, to within a few milliseconds, or 0.
    pub disk_used_at: AtomicU64,
    /// The pids of processes that have begun to run a file which the recorder may not have open.
    /// The recorder resets each to 0 as it reads it.
    pub new_programs: [AtomicU64; NEW_PROGRAM_SLOTS],
}

/// A pid's slot is its remainder, so processes that start together have different ones.
pub const NEW_PROGRAM_SLOTS: usize = 32;

/// The state of one CPU. It is padded so that no two CPUs share a cache line.
#[repr(C)]
pub struct CpuState {
    pub losses: [Losses; class::COUNT],
    /// When this CPU last took a step towards going offline or online.
    pub hotplug_at: AtomicU64,
    pub interrupt: Interrupt,
    pub taken: crate::taken::TakenClocks,
    /// The thread that is getting this CPU has waited long enough to have its stack taken.
    pub stack_wanted: AtomicU64,
    /// This limits the rate of wait stacks. Each stack advances it by one interval, and none is
    /// taken while it lies in the future.
    pub next_stack_at: AtomicU64,
    /// The number of wait stacks that the rate limit has dropped since the recorder last read this.
    pub stacks_over_rate: AtomicU64,
    /// For each class, the nanoseconds that the eBPF programs have spent on it, if they time
    /// themselves.
    pub spent: [AtomicU64; class::COUNT],
    /// For each class, when the eBPF program that is being timed began, or 0.
    pub timed_since: [AtomicU64; class::COUNT],
    /// How many more runs of the scheduler's eBPF programs are skipped before one is timed.
    pub untimed: AtomicU64,
    /// How many switches have been written to this CPU's switch ring, and how many the recorder has
    /// read.
    pub switch_head: AtomicU64,
    pub switch_tail: AtomicU64,
    /// How many samples the eBPF filter has accepted.
    pub samples_taken: AtomicU64,
    pub _pad: [u64; 1],
}

/// One slot of a switch ring. It is laid out like a record in a BPF ring, so the recorder copies
/// both alike.
#[repr(C)]
pub struct SwitchSlot {
    pub len: u64,
    pub switch: Switch,
}

/// The records of one class that one CPU has dropped: how many, and when it dropped the last.
#[repr(C)]
pub struct Losses {
    pub total: AtomicU64,
    pub last: AtomicU64,
    /// The loss is still going on: no record of this class has been written since `last`.
    pub open: AtomicU64,
}

/// What the current interrupt or softirq is for. These fields outlive it, so only the preempt count
/// shows whether one is being served.
#[repr(C)]
pub struct Interrupt {
    /// The vector of the latest softirq.
    pub softirq: AtomicU64,
    /// A high-resolution timer is running in a hardware interrupt.
    pub hard_timer: AtomicU64,
    /// The thread that sent `packet`.
    pub sender: AtomicU64,
    /// The address of the packet being received.
    pub packet: AtomicU64,
    /// A pointer is stored here and read back, after which the verifier treats it as a number.
    pub scratch: AtomicU64,
}

const _: () = assert!(size_of::<CpuState>().is_multiple_of(64));
