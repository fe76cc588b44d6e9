//! What both sides share about CPU quotas. A queue is a `cfs_rq`: one group's tasks on one CPU.

use bytemuck::{Pod, Zeroable};

use crate::records::ThreadKey;

/// How many levels of groups above a thread are looked at.
pub const MAX_DEPTH: usize = 32;

/// How the kernel throttles.
pub mod style {
    /// It does not, or the programs cannot see it.
    pub const UNSEEN: u32 = 0;
    /// Whole queues, with no account of how long each was held. Up to Linux 6.4.
    pub const UNTIMED_QUEUES: u32 = 1;
    /// Whole queues, each with a clock that runs while it is held. Up to Linux 6.17.
    pub const QUEUES: u32 = 2;
    /// Each task, as it returns to user code. The queue's clock runs once one is parked.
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
    /// How many of the queue and its ancestors are throttled.
    pub queue_holders: u32,
    /// Grows whenever the last of those is released; by the time held, if the kernel keeps that.
    pub queue_held_total: u32,
    pub queue_held_since: u32,
    /// These two are about the group's own quota.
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

/// A group's own quota has stopped its queue. The group's path follows, as after a
/// [`crate::records::Task`]; nothing follows if it is too long.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Throttled {
    pub ts: u64,
    pub kind: u8,
    /// One of the constants below.
    pub phase: u8,
    pub _pad: [u8; 2],
    pub cpu: u32,
    /// Its address.
    pub queue: u64,
    /// The beginning by the scheduler's clock, which tells a queue's throttles apart.
    pub stamp: u64,
    pub since: u64,
    /// The end. While it goes on, the time by which the quota is next refilled.
    pub until: u64,
    /// The group may run for `quota` in each `period`, as of `ts`. `u64::MAX` is no limit.
    pub quota: u64,
    pub period: u64,
}

impl Throttled {
    pub const ONGOING: u8 = 0;
    pub const ENDED: u8 = 1;
    /// It is over, and nothing shows since when.
    pub const ENDED_UNSEEN: u8 = 2;
    /// The end is when its queue's clock stopped, which an ancestor's throttle would have put off.
    pub const RELEASED: u8 = 3;
}

/// A quota may have held a thread back while it was runnable on one queue, from `since` to `ts`. The
/// addresses of that queue and its ancestors follow. No such record means that none did.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct ThrottledWait {
    pub ts: u64,
    pub kind: u8,
    /// Any of the constants below. With neither, there is no telling for how long.
    pub flags: u8,
    pub _pad: [u8; 2],
    pub key: ThreadKey,
    pub since: u64,
    pub dur: u64,
}

impl ThrottledWait {
    /// `dur` is from the queue's clock.
    pub const TIMED: u8 = 1;
    /// No [`Throttled`] record of that time was dropped.
    pub const ALL_REPORTED: u8 = 2;
}

const _: () = assert!(size_of::<Throttled>() == 64 && size_of::<ThrottledWait>() == 32);
