//! Memory that both sides map and use while recording.

use core::sync::atomic::AtomicU64;

use crate::records::{Switch, class};

pub mod task_scan {
    /// It finds the tasks and their scope, and says nothing.
    pub const ADOPT: u64 = 0;
    /// It says which threads are alive, and describes those that have changed.
    pub const REPORT: u64 = 1;
    /// It forgets the switches that were seen before `sched` was switched off.
    pub const FORGET: u64 = 2;
    /// It describes every thread of the scope.
    pub const DESCRIBE: u64 = 3;
    /// It only says which threads the cgroup v1 freezer has frozen or thawed.
    pub const FREEZER: u64 = 4;
}

/// How the recorder waits for lifecycle records, which it must read soon: they name files that may go.
pub mod watch {
    /// One has come since the recorder last looked.
    pub const STIRRED: u64 = 0;
    pub const POLLING: u64 = 1;
    /// It looks rarely, and the next one is to wake it.
    pub const DOZING: u64 = 2;
}

#[repr(C)]
pub struct Control {
    /// Written by the recorder: the time from which nothing is recorded, or 0.
    pub stopped: AtomicU64,
    /// Written by the recorder: a bit for each [`class`] that is switched off.
    pub off: AtomicU64,
    /// Written by the recorder: it has no buffer to drain into.
    pub pool_full: AtomicU64,
    /// Written by the recorder: what the [`task_scan`] that it is about to take is for.
    pub task_scan: AtomicU64,
    /// Written by the recorder: no program runs when a thread resumes.
    pub stacks_on_leaving: AtomicU64,
    /// The bits of the preempt count that mean a hardware interrupt. 0 until measured.
    pub hardirq_mask: AtomicU64,
    /// While `hardirq_mask` is 0, the preempt count in the latest timer interrupt.
    pub count_in_timer: AtomicU64,
    /// Set when a census adds a task to the scope, whose children it may have passed already.
    pub task_scan_followed: AtomicU64,
    /// Set when threads changed cgroup and no tracepoint named them.
    pub task_scan_wanted: AtomicU64,
    /// Set when the recorder's child has left the CPU for the last time.
    pub command_gone: AtomicU64,
    /// New tasks for which the kernel had no storage.
    pub unadopted: AtomicU64,
    /// When the first process of a PID namespace last called exec in the scope.
    pub container_started_at: AtomicU64,
    /// One of [`watch`].
    pub watch: AtomicU64,
    /// Written by the recorder: 1 more than the kernel's number of the hierarchy whose new cgroups
    /// it wants to hear of, or 0; and that hierarchy's index in the settings.
    pub logged_hierarchy: AtomicU64,
    pub logged_space: AtomicU64,
    /// When the latest of those was made outside the scope, and how many did not fit in their ring.
    /// If it wants none, when any was last made that had not been awaited.
    pub group_made_at: AtomicU64,
    pub groups_unlogged: AtomicU64,
    /// When a process whose first thread has exited was moved into the scope; 0 once that is heard.
    pub leaderless_move_at: AtomicU64,
}

/// One per CPU, on cache lines of its own.
#[repr(C)]
pub struct CpuState {
    pub losses: [Losses; class::COUNT],
    /// When this CPU last took a step towards going offline or online.
    pub hotplug_at: AtomicU64,
    pub interrupt: Interrupt,
    /// The thread that is getting this CPU has waited long.
    pub stack_wanted: AtomicU64,
    /// Each wait stack moves this on by the interval of their rate. None is taken while it is ahead.
    pub stacks_paid_until: AtomicU64,
    pub stacks_over_rate: AtomicU64,
    /// By class: the nanoseconds that the programs have spent on it, if they are metered.
    pub spent: [AtomicU64; class::COUNT],
    /// By class: when the run began that is being timed, or 0.
    pub timed_since: [AtomicU64; class::COUNT],
    /// How many more runs of the scheduler's programs go untimed.
    pub untimed: AtomicU64,
    /// How many switches have been put in this CPU's lane, and how many the recorder has taken.
    pub switch_head: AtomicU64,
    pub switch_tail: AtomicU64,
    /// How many samples the filter has let through.
    pub samples_taken: AtomicU64,
    pub _pad: [AtomicU64; 5],
}

/// A place in a lane, laid out as a record is in a ring.
#[repr(C)]
pub struct SwitchSlot {
    pub len: u64,
    pub switch: Switch,
}

#[repr(C)]
pub struct Losses {
    pub total: AtomicU64,
    pub last: AtomicU64,
    /// Nothing of this class was recorded since `last`.
    pub open: AtomicU64,
}

/// What the interrupt or softirq being served is for. Only the preempt count says that one is.
#[repr(C)]
pub struct Interrupt {
    pub softirq: AtomicU64,
    pub hard_timer: AtomicU64,
    /// The thread that sent `packet`.
    pub sender: AtomicU64,
    /// The address of the packet being received.
    pub packet: AtomicU64,
    /// Where a pointer is turned into a number.
    pub scratch: AtomicU64,
}

const _: () = assert!(size_of::<CpuState>() == 384);
