//! Reading the scheduler's groups and queues, and the maps that follow their quotas.
//!
//! Queues are kept and compared as plain addresses, so all but the test at a switch is read by a helper.

use core::cell::Cell;
use core::ffi::c_void;
use core::sync::atomic::AtomicU64;

use aya_ebpf::btf_maps::{Array, LruHashMap, PerCpuArray};
use aya_ebpf::macros::btf_map;
use tracer_common::records::MAX_CGROUP_PATH;
use tracer_common::throttling::{MAX_DEPTH, Throttled, ThrottledWait, style};

use super::{Task, helpers, read_kernel, setting};

/// How many CPUs one group can be seen to be throttled on at once.
pub const MAX_LISTED: usize = 1024;

/// Reads a field by its name in `ThrottleSettings`.
macro_rules! read {
    ($address:expr, $name:ident) => {
        read_kernel($address.wrapping_add(setting!(throttling.$name).into()))
    };
}

/// The serial numbers of the groups that hold threads of the scope, and of their ancestors.
#[btf_map]
static WATCHED_GROUPS: LruHashMap<u64, u64, 8192> = LruHashMap::new();

#[btf_map]
static THROTTLES: LruHashMap<u64, Throttle, 8192> = LruHashMap::new();

#[btf_map]
static QUOTA_SHARED: Array<QuotaShared, 1> = Array::new();

#[btf_map]
static SURVEYS: PerCpuArray<Survey, { Surveyor::TaskScan as usize + 1 }> = PerCpuArray::new();

#[btf_map]
static REFILLS: PerCpuArray<Refill, 1> = PerCpuArray::new();

/// The latest throttle of a queue that was reported.
#[repr(C)]
pub struct Throttle {
    /// As in [`Throttled`].
    pub stamp: Cell<u64>,
    /// The queue's total of held time, added to this, is the end by the scheduler's clock.
    pub origin: Cell<u64>,
    pub open: Cell<u32>,
    /// A timer of its group is running.
    pub refilling: Cell<u32>,
}

#[repr(C)]
pub struct QuotaShared {
    /// See `throttling::clock`.
    pub clock_bound: AtomicU64,
    /// When a [`Throttled`] record was last dropped.
    pub lost_at: AtomicU64,
}

/// Each has its own [`Survey`]. The scheduler's tracepoints run with interrupts off, and share one.
#[derive(Clone, Copy)]
pub enum Surveyor {
    Scheduler,
    Timer,
    TaskScan,
}

/// The state of a walk over queues. It is in a map, where the verifier does not track its values.
#[repr(C)]
pub struct Survey {
    pub held: ThrottledWait,
    pub queues: [u64; MAX_DEPTH],
    pub throttled: Throttled,
    /// With room for one more name.
    pub path: [u8; MAX_CGROUP_PATH + 256],
    pub path_len: usize,
    pub path_node: u64,
    pub depth: usize,
    pub cursor: u64,
}

/// The queues that were throttled when the running timer began.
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
pub fn survey(surveyor: Surveyor) -> Option<&'static mut Survey> {
    // SAFETY: see `Surveyor`.
    SURVEYS.get_ptr_mut(surveyor as u32).map(|survey| unsafe { &mut *survey })
}

#[inline(always)]
pub fn refill() -> Option<&'static mut Refill> {
    // SAFETY: only the programs at the two ends of a timer use it.
    REFILLS.get_ptr_mut(0).map(|refill| unsafe { &mut *refill })
}

/// Calls `step` until it returns false, at most `times`. The verifier does not unroll this loop.
#[inline(always)]
pub fn repeat<F: FnMut() -> bool>(times: usize, mut step: F) {
    extern "C" fn call<F: FnMut() -> bool>(_: u64, step: &mut F) -> u64 {
        super::at_most::<1>((!step()).into()) as u64
    }
    // SAFETY: the helper passes the context on to the function, and keeps neither.
    unsafe { helpers::bpf_loop(times as u32, call::<F> as *mut c_void, (&raw mut step).cast(), 0) };
}

/// A `sched_entity`: a task, or a group on one CPU.
#[derive(Clone, Copy)]
pub struct Entity(pub u64);

impl Entity {
    #[inline(always)]
    pub fn of(task: Task) -> Self {
        Self(task.0.address().wrapping_add(setting!(throttling.task_entity).into()))
    }

    /// The queue that it waits in.
    #[inline(always)]
    pub fn queue(self) -> Queue {
        Queue(read!(self.0, entity_queue))
    }

    /// `None` in the root group, which has no quota.
    #[inline(always)]
    pub fn parent(self) -> Option<Self> {
        let parent: u64 = read!(self.0, entity_parent);
        (parent != 0).then_some(Self(parent))
    }
}

/// A `cfs_rq`.
#[derive(Clone, Copy)]
pub struct Queue(pub u64);

impl Queue {
    #[inline(always)]
    pub fn of_list_node(node: u64) -> Self {
        Self(node.wrapping_sub(setting!(throttling.queue_list_node).into()))
    }

    #[inline(always)]
    pub fn group(self) -> Group {
        Group(read!(self.0, queue_group))
    }

    #[inline(always)]
    pub fn cpu(self) -> u32 {
        let run_queue: u64 = read_kernel(self.0.wrapping_add(setting!(layout.cfs_rq_rq).into()));
        read!(run_queue, rq_cpu)
    }

    /// By its own group's quota.
    #[inline(always)]
    pub fn is_throttled(self) -> bool {
        let bit = setting!(throttling.queue_throttled_bit);
        read_kernel::<u8>(self.0.wrapping_add((bit / 8).into())) >> (bit % 8) & 1 != 0
    }

    /// By the scheduler's clock; 0 until it holds a task. An untimed queue keeps it after the end.
    #[inline(always)]
    pub fn throttled_since(self) -> u64 {
        read!(self.0, queue_throttled_since)
    }

    #[inline(always)]
    pub fn has_runtime(self) -> bool {
        let runtime: i64 = read!(self.0, queue_runtime);
        runtime > 0
    }

    /// By its own group's quota or an ancestor's.
    #[inline(always)]
    pub fn is_held(self) -> bool {
        let holders: u32 = read!(self.0, queue_holders);
        holders != 0
    }

    #[inline(always)]
    pub fn held_total(self) -> u64 {
        read!(self.0, queue_held_total)
    }

    /// By the scheduler's clock; 0 unless the queue's own clock is running.
    #[inline(always)]
    pub fn held_since(self) -> u64 {
        if is_timed() { read!(self.0, queue_held_since) } else { 0 }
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
pub struct Group(pub u64);

impl Group {
    /// Not where the kernel throttles tasks.
    #[inline(always)]
    pub fn queue(self, cpu: u32) -> Queue {
        let queues: u64 = read!(self.0, group_queues);
        Queue(read_kernel(queues.wrapping_add(u64::from(cpu) * 8)))
    }

    /// The head of the list of its throttled queues.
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

    /// Its `kernfs_node`.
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

#[inline(always)]
pub fn is_timed() -> bool {
    setting!(throttling.style) != style::UNTIMED_QUEUES
}
