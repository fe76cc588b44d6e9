//! The settings and records for CPU quotas. In this module a *queue* is a `cfs_rq`: the runnable
//! tasks of one cgroup on one CPU.

use bytemuck::{Pod, Zeroable};

use crate::records::ThreadKey;

/// The maximum number of cgroup levels above a thread that are examined.
pub const MAX_DEPTH: usize = 32;

/// The ways in which kernels throttle a cgroup that has used up its quota.
pub mod style {
    /// The kernel does not throttle, or the eBPF programs cannot see it.
    pub const UNSEEN: u32 = 0;
    /// The kernel throttles whole queues, and does not record how long each was throttled. This
    /// holds up to Linux 6.4.
    pub const UNTIMED_QUEUES: u32 = 1;
    /// The kernel throttles whole queues, and each has a clock that runs while it is throttled.
    /// This holds up to Linux 6.17.
    pub const QUEUES: u32 = 2;
    /// The kernel parks each task as it returns to user code. The queue's clock starts when its
    /// first task is parked.
    pub const TASKS: u32 = 3;
}

/// The [`style`], and offsets as in [`crate::settings::Layout`].
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct ThrottleSettings {
    pub style: u32,
    pub task_entity: u32,
    pub task_parked: u32,
    pub entity_parent: u32,
    pub entity_queue: u32,
    pub queue_group: u32,
    /// The offset of `throttle_count`: how many of the queue and its ancestors are throttled.
    pub queue_throttle_count: u32,
    /// The offset of a total that grows whenever the last of those is unthrottled. It grows by the
    /// throttled time, if the kernel records that.
    pub queue_throttled_total: u32,
    pub queue_clock_since: u32,
    /// These two fields concern only the cgroup's own quota, and not those of its ancestors.
    pub queue_throttled_bit: u32,
    pub queue_throttled_since: u32,
    pub queue_runtime: u32,
    pub queue_list_node: u32,
    pub rq_cpu: u32,
    pub group_serial: u32,
    pub group_cgroup: u32,
    pub group_queues: u32,
    pub group_throttled_list: u32,
    pub group_period: u32,
    pub group_period_timer: u32,
    pub group_slack_timer: u32,
    pub timer_function: u32,
}

/// A cgroup's own quota has throttled one of its queues. The record is followed by the cgroup's
/// path, in the same form as after a [`crate::records::Task`], unless the path is too long.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Throttled {
    pub ts: u64,
    pub kind: u8,
    /// One of the constants below.
    pub phase: u8,
    pub _pad: [u8; 2],
    pub cpu: u32,
    /// The address of the `cfs_rq`.
    pub queue: u64,
    /// When the throttle began by the scheduler's clock. This distinguishes the throttles of one
    /// queue.
    pub stamp: u64,
    pub since: u64,
    /// When the throttle ended. While it is ongoing, this is the time by which the quota is next
    /// refilled.
    pub until: u64,
    /// The cgroup may run for `quota` nanoseconds in each `period`, as of `ts`. `u64::MAX` means no
    /// limit.
    pub quota: u64,
    pub period: u64,
}

impl Throttled {
    pub const ONGOING: u8 = 0;
    pub const ENDED: u8 = 1;
    /// The throttle has ended, at an unknown time.
    pub const ENDED_UNSEEN: u8 = 2;
    /// The throttle has ended, and `until` is when the queue's clock stopped. A throttled ancestor
    /// would have made that later than the true end.
    pub const RELEASED: u8 = 3;
}

/// A quota may have throttled a thread while it was runnable on one queue, from `since` to `ts`.
/// The record is followed by the addresses of that queue and its ancestors. A wait without this
/// record was not throttled.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct ThrottledWait {
    pub ts: u64,
    pub kind: u8,
    /// Any of the constants below. If neither is set, the throttled time is unknown.
    pub flags: u8,
    pub _pad: [u8; 2],
    pub key: ThreadKey,
    pub since: u64,
    pub dur: u64,
}

impl ThrottledWait {
    /// `dur` is valid, and was measured by the queue's clock.
    pub const TIMED: u8 = 1;
    /// No [`Throttled`] record was dropped between `since` and `ts`.
    pub const ALL_REPORTED: u8 = 2;
}

const _: () = assert!(size_of::<Throttled>() == 64 && size_of::<ThrottledWait>() == 32);
