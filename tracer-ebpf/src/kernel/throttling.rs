//! Reads the scheduler's `task_group` and `cfs_rq` structures, and holds the maps that track CPU
//! quotas. A *queue* here is a `cfs_rq`.
//!
//! Queues are stored and compared as plain addresses, which the verifier does not let a program
//! dereference. So everything but the quick test at a switch is read with `bpf_probe_read_kernel`.

use core::cell::Cell;
use core::sync::atomic::AtomicU64;

use aya_ebpf::btf_maps::{Array, LruHashMap, PerCpuArray};
use aya_ebpf::macros::btf_map;
use tracer_common::records::MAX_CGROUP_PATH;
use tracer_common::throttling::{MAX_DEPTH, Throttled, ThrottledWait, style};

use super::{Task, read_kernel, setting};

/// The maximum number of CPUs on which one cgroup can be seen to be throttled at once.
pub const MAX_LISTED: usize = 1024;

/// Reads a field by its name in `ThrottleSettings`.
macro_rules! read {
    ($address:expr, $name:ident) => {
        read_kernel($address.wrapping_add(setting!(throttling.$name).into()))
    };
}

/// The serial numbers of the task groups that hold threads of the scope, and of their ancestors.
#[btf_map]
static WATCHED_GROUPS: LruHashMap<u64, u64, 8192> = LruHashMap::new();

#[btf_map]
static THROTTLES: LruHashMap<u64, Throttle, 8192> = LruHashMap::new();

#[btf_map]
static QUOTA_SHARED: Array<QuotaShared, 1> = Array::new();

#[btf_map]
static QUEUE_WALKS: PerCpuArray<QueueWalk, { QueueWalker::TaskScan as usize + 1 }> =
    PerCpuArray::new();

#[btf_map]
static REFILLS: PerCpuArray<Refill, 1> = PerCpuArray::new();

/// The latest throttle of a queue that was reported to the recorder.
#[repr(C)]
pub struct Throttle {
    /// See [`Throttled::stamp`].
    pub stamp: Cell<u64>,
    /// Adding the queue's total throttled time to this gives the throttle's end by the scheduler's
    /// clock.
    pub origin: Cell<u64>,
    /// The throttle's end has not been reported yet.
    pub open: Cell<u32>,
    /// One of the task group's quota timers is running.
    pub refilling: Cell<u32>,
}

#[repr(C)]
pub struct QuotaShared {
    /// The best known offset between the scheduler's clock and `CLOCK_MONOTONIC`. See
    /// `throttling::clock`.
    pub clock_bound: AtomicU64,
    /// When a [`Throttled`] record was last dropped.
    pub lost_at: AtomicU64,
}

/// Selects a [`QueueWalk`], since these kinds of program can interrupt each other. The scheduler's
/// tracepoints run with interrupts off, so they can share one.
#[derive(Clone, Copy)]
pub enum QueueWalker {
    Scheduler,
    Timer,
    TaskScan,
}

/// The state of a walk over queues, with buffers for the records that it sends. It is kept in a
/// map, where the verifier does not track its values.
#[repr(C)]
pub struct QueueWalk {
    pub wait: ThrottledWait,
    pub queues: [u64; MAX_DEPTH],
    pub throttled: Throttled,
    /// The path has spare space for one more name.
    pub path: [u8; MAX_CGROUP_PATH + 256],
    pub path_len: usize,
    pub path_node: u64,
    pub depth: usize,
    pub cursor: u64,
}

/// The queues that were throttled when the current quota timer began to run.
#[repr(C)]
pub struct Refill {
    pub len: usize,
    pub group: u64,
    pub queues: [u64; MAX_LISTED],
}

#[inline(always)]
pub fn quota_shared() -> Option<&'static QuotaShared> {
    QUOTA_SHARED.get(0)
}

#[inline(always)]
pub fn queue_walk(walker: QueueWalker) -> Option<&'static mut QueueWalk> {
    // SAFETY: see `QueueWalker`.
    QUEUE_WALKS.get_ptr_mut(walker as u32).map(|walk| unsafe { &mut *walk })
}

#[inline(always)]
pub fn refill() -> Option<&'static mut Refill> {
    // SAFETY: only the programs at the entry and the exit of a timer use it.
    REFILLS.get_ptr_mut(0).map(|refill| unsafe { &mut *refill })
}

/// A `sched_entity`: a task, or a task group on one CPU.
#[derive(Clone, Copy)]
pub struct SchedEntity(pub u64);

impl SchedEntity {
    #[inline(always)]
    pub fn of(task: Task) -> Self {
        Self(task.0.address().wrapping_add(setting!(throttling.task_entity).into()))
    }

    /// Returns the queue that the entity waits in.
    #[inline(always)]
    pub fn queue(self) -> CfsRq {
        CfsRq(read!(self.0, entity_queue))
    }

    /// Returns `None` for an entity in the root group, which has no quota.
    #[inline(always)]
    pub fn parent(self) -> Option<Self> {
        let parent: u64 = read!(self.0, entity_parent);
        (parent != 0).then_some(Self(parent))
    }
}

/// A `cfs_rq`.
#[derive(Clone, Copy)]
pub struct CfsRq(pub u64);

impl CfsRq {
    #[inline(always)]
    pub fn of_list_node(node: u64) -> Self {
        Self(node.wrapping_sub(setting!(throttling.queue_list_node).into()))
    }

    #[inline(always)]
    pub fn group(self) -> TaskGroup {
        TaskGroup(read!(self.0, queue_group))
    }

    #[inline(always)]
    pub fn cpu(self) -> u32 {
        let run_queue: u64 = read_kernel(self.0.wrapping_add(setting!(layout.cfs_rq_rq).into()));
        read!(run_queue, rq_cpu)
    }

    /// Returns whether the queue is throttled by its own task group's quota.
    #[inline(always)]
    pub fn is_throttled(self) -> bool {
        let bit = setting!(throttling.queue_throttled_bit);
        read_kernel::<u8>(self.0.wrapping_add((bit / 8).into())) >> (bit % 8) & 1 != 0
    }

    /// Returns when that throttle began by the scheduler's clock. It is 0 until the throttled queue
    /// holds a task. With [`style::UNTIMED_QUEUES`], it keeps its value after the throttle ends.
    #[inline(always)]
    pub fn throttled_since(self) -> u64 {
        read!(self.0, queue_throttled_since)
    }

    #[inline(always)]
    pub fn has_runtime(self) -> bool {
        let runtime: i64 = read!(self.0, queue_runtime);
        runtime > 0
    }

    /// Returns whether the queue is throttled by its own task group's quota or by an ancestor's.
    #[inline(always)]
    pub fn is_in_throttled_hierarchy(self) -> bool {
        let throttle_count: u32 = read!(self.0, queue_throttle_count);
        throttle_count != 0
    }

    #[inline(always)]
    pub fn throttled_total(self) -> u64 {
        read!(self.0, queue_throttled_total)
    }

    /// Returns when the queue's own clock of throttled time started, by the scheduler's clock, or 0
    /// if it is not running.
    #[inline(always)]
    pub fn clock_running_since(self) -> u64 {
        if is_timed() { read!(self.0, queue_clock_since) } else { 0 }
    }

    #[inline(always)]
    pub fn reported(self) -> Option<&'static Throttle> {
        // SAFETY: the map's memory is never freed, and every field is a `Cell`.
        THROTTLES.get_ptr(self.0).map(|throttle| unsafe { &*throttle })
    }

    #[inline(always)]
    pub fn set_reported(self, throttle: &Throttle) {
        let _ = THROTTLES.insert(self.0, throttle, 0);
    }
}

/// A `task_group`.
#[derive(Clone, Copy)]
pub struct TaskGroup(pub u64);

impl TaskGroup {
    /// Returns the group's queue on a CPU. It must not be called with [`style::TASKS`], for which
    /// the offset is absent.
    #[inline(always)]
    pub fn queue(self, cpu: u32) -> CfsRq {
        let queues: u64 = read!(self.0, group_queues);
        CfsRq(read_kernel(queues.wrapping_add(u64::from(cpu) * 8)))
    }

    /// Returns the head of the list of the group's throttled queues.
    #[inline(always)]
    pub fn throttled_list(self) -> u64 {
        self.0.wrapping_add(setting!(throttling.group_throttled_list).into())
    }

    #[inline(always)]
    pub fn period(self) -> u64 {
        read!(self.0, group_period)
    }

    #[inline(always)]
    pub fn quota(self) -> u64 {
        read_kernel(self.0.wrapping_add(setting!(layout.group_quota).into()))
    }

    /// Returns the `kernfs_node` of the group's cgroup.
    #[inline(always)]
    pub fn node(self) -> u64 {
        let cgroup: u64 = read!(self.0, group_cgroup);
        read_kernel(cgroup.wrapping_add(setting!(layout.cgroup_kn).into()))
    }

    #[inline(always)]
    pub fn is_watched(self) -> bool {
        let serial: u64 = read!(self.0, group_serial);
        WATCHED_GROUPS.get_ptr(serial).is_some()
    }

    #[inline(always)]
    pub fn watch(self) {
        let serial: u64 = read!(self.0, group_serial);
        if WATCHED_GROUPS.get_ptr(serial).is_none() {
            let _ = WATCHED_GROUPS.insert(serial, serial, 0);
        }
    }
}

/// Returns whether each queue has a clock of its throttled time.
#[inline(always)]
pub fn is_timed() -> bool {
    setting!(throttling.style) != style::UNTIMED_QUEUES
}

/// Returns whether the eBPF programs can observe throttling on this kernel.
#[inline(always)]
pub fn sees_throttling() -> bool {
    setting!(throttling.style) != style::UNSEEN
}
