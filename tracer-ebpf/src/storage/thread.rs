//! The state that every task of the recorder's PID namespace has.

use core::cell::Cell;

use tracer_common::records::{Ids, ProcessKey, Status, ThreadKey};

/// A thread pays for no more than this many [`Thread::vain_searches`].
pub const MAX_VAIN_SEARCHES: u8 = 4;

/// The state of each task in the recorder's PID namespace. The fields that every switch needs come
/// first.
#[repr(C)]
pub struct Thread {
    pub key: ThreadKey,
    pub in_scope: Flag,
    /// The recorder has no current description of the thread.
    pub stale: Flag,
    /// The recorder has received at least one description of the thread.
    pub known: Flag,
    /// One of [`Status`]'s states as of the thread's latest switch, whether it is in scope or not.
    pub seen_state: Cell<u8>,
    /// The address of the `css_set` from which `in_scope` was decided.
    pub cgroups: Cell<u64>,
    /// The address of the credentials in the thread's latest description.
    pub credentials: Cell<u64>,
    pub switched_at: Cell<u64>,
    /// The kernel's count of the thread's switches as of the latest one recorded, or 0 if none was.
    pub switches: Cell<u64>,
    /// The time of the first lost switch that the recorder has not been told about, or 0.
    pub lost_at: Cell<u64>,
    pub woken_at: Cell<u64>,
    pub waker: Cell<ThreadKey>,
    pub wake_source: Cell<u8>,
    /// The kernel never reported the switch at `lost_at`, so no count of losses includes it.
    pub skipped: Flag,
    /// The thread is in scope whichever cgroup it is in, and so are its children.
    pub followed: Flag,
    /// The value of `in_scope` in the latest description that the recorder received.
    pub known_in_scope: Flag,
    /// The thread's latest wait was long enough for a stack, or it has not waited yet.
    pub waited_long: Flag,
    /// The thread is the command that the recorder launched.
    pub is_command: Flag,
    /// The recorder may believe that the cgroup v1 freezer has frozen the thread.
    pub frozen: Flag,
    /// How many searches in a row for its structures in its runtime have found none.
    pub vain_searches: Cell<u8>,
    /// The runtime whose task the thread has just resumed, until that task uses a socket. Else 0.
    pub resumed_in: Cell<u8>,
    pub paging: Paging,
    pub migrations: Migrations,
    /// The thread's status since its latest lost switch, and the CPU of that switch.
    pub lost_status: Cell<Status>,
    pub lost_cpu: Cell<u32>,
    /// The highest stack pointer among the call records lost since the last one that was sent, or
    /// 0.
    pub lost_sp: Cell<u64>,
    /// The total duration and the number of the waits whose beginning and end were both seen. They
    /// are only kept with probes.
    pub off_cpu: Cell<u64>,
    pub timed_waits: Cell<u64>,
    /// When the thread left a CPU by the scheduler's clock, or 0 once it was seen to get one. It is
    /// only kept with probes.
    pub left_at: Cell<u64>,
    pub switches_when_described: Cell<u64>,
    /// The ids are kept here because the kernel has released them by a task's last switch.
    pub ids: Cell<Ids>,
    pub process: ProcessKey,
    pub quota_wait: QuotaWait,
    /// The address of its `JavaThread` in a JVM with virtual threads, once a stack has found that.
    pub java_thread: Cell<u64>,
}

/// A boolean that the compiler cannot assume to be 0 or 1. Each has a byte to itself, so CPUs that
/// set different flags do not race.
#[repr(transparent)]
pub struct Flag(Cell<u8>);

impl Flag {
    pub const fn new(value: bool) -> Self {
        Self(Cell::new(value as u8))
    }

    #[inline(always)]
    pub fn get(&self) -> bool {
        self.0.get() != 0
    }

    #[inline(always)]
    pub fn set(&self, value: bool) {
        self.0.set(value.into());
    }
}

/// What a thread is doing about memory.
#[repr(C)]
pub struct Paging {
    pub reclaiming: Flag,
    /// `balance_dirty_pages` is about to put it to sleep.
    pub pausing: Flag,
    /// One of the constants below, for the latest read that it has submitted.
    pub reading: Cell<u8>,
    /// Identifies the limit that the recorder was last told of, or is 0 for none.
    pub limit: Cell<u32>,
}

impl Paging {
    pub const NOTHING: u8 = 0;
    pub const EVICTED: u8 = 1;
    pub const SWAP: u8 = 2;
    /// It is a read from swap, and the thread has not blocked since.
    pub const SWAP_JUST_NOW: u8 = 3;

    pub const fn new() -> Self {
        Self {
            reclaiming: Flag::new(false),
            pausing: Flag::new(false),
            reading: Cell::new(Self::NOTHING),
            limit: Cell::new(0),
        }
    }
}

/// A thread's migrations since it last got a CPU, or since a wakeup chose one for it.
#[repr(C)]
pub struct Migrations {
    /// The kernel's count of migrations at that time, which reveals any that the eBPF program
    /// missed.
    pub before: Cell<u32>,
    pub seen: Cell<u32>,
    pub first_cpu: Cell<u32>,
    pub last_at: Cell<u64>,
}

/// The `cfs_rq` on which a thread is runnable, and since when.
#[repr(C)]
pub struct QuotaWait {
    /// One of the constants below.
    pub state: Cell<u32>,
    /// A record about this wait was dropped.
    pub lost: Cell<u32>,
    /// The address of the `cfs_rq`.
    pub queue: Cell<u64>,
    /// The queue's total throttled time at `since`.
    pub clock: Cell<u64>,
    pub since: Cell<u64>,
    /// The latest `task_group` that was added to the watched groups for this thread.
    pub group: Cell<u64>,
}

impl QuotaWait {
    pub const NEVER_SEEN: u32 = 0;
    /// The thread is running, is asleep, or is sure to be scheduled without being throttled.
    pub const FREE: u32 = 1;
    /// The thread was woken, though perhaps from a sleep that never began.
    pub const WOKEN: u32 = 2;
    pub const PREEMPTED: u32 = 3;

    pub const fn new() -> Self {
        Self {
            state: Cell::new(Self::NEVER_SEEN),
            lost: Cell::new(0),
            queue: Cell::new(0),
            clock: Cell::new(0),
            since: Cell::new(0),
            group: Cell::new(0),
        }
    }

    #[inline(always)]
    pub fn forget(&self) {
        self.state.set(Self::NEVER_SEEN);
    }
}
