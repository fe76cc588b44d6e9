//! Tells the recorder the path of each I/O cgroup, and which limit held a bio back.

use tracer_common::disks::{DiskCgroup, DiskRequest};
use tracer_common::records::{MAX_CGROUP_PATH, class, kind};
use tracer_common::throttling::MAX_DEPTH;

use crate::kernel::{
    self, Bio, Bytes, IoCgroup, IoThrottle, IoWalk, Limits, Task, at_most, setting,
};
use crate::ring;

const SECOND: u64 = 1_000_000_000;
/// A path is sent again after this long, so that the recorder may forget it.
const NAME_LIFETIME: u64 = 10 * SECOND;

#[inline(always)]
fn are_known() -> bool {
    setting!(disks.cgroups.is_known) != 0
}

/// Remembers the I/O cgroup of a thread of the scope.
#[inline(always)]
pub fn note_scope(task: Task) {
    if setting!(disks.limits.is_known) != 0 {
        kernel::set_io_in_scope(task.io_cgroup());
    }
}

/// Fills in the bio's cgroup.
#[inline(always)]
pub fn identify(bio: Bio, request: &mut DiskRequest) {
    request.cgroup = if are_known() { bio.io_cgroup_id() } else { 0 };
    if are_known() && needs_name(request.cgroup, request.queued) {
        send_name(bio.io_cgroup(), request.queued);
    }
}

#[inline(always)]
fn needs_name(cgroup: u32, ts: u64) -> bool {
    cgroup != 0 && kernel::io_named_at(cgroup).is_none_or(|named| ts > named + NAME_LIFETIME)
}

/// If the record does not fit, the next bio tries again.
#[inline(never)]
fn send_name(cgroup: IoCgroup, ts: u64) {
    let Some(walk) = kernel::io_walk() else { return };
    (walk.named.ts, walk.named.kind, walk.named.cgroup) = (ts, kind::DISK_CGROUP, cgroup.id());
    (walk.path_node, walk.path_len) = (cgroup.node(), 0);
    kernel::repeat(MAX_DEPTH + 1, || {
        kernel::add_cgroup_name(&mut walk.path_node, &mut walk.path, &mut walk.path_len)
    });
    let is_whole = walk.path_node == 0 && walk.path_len <= MAX_CGROUP_PATH;
    let len = at_most::<MAX_CGROUP_PATH>(if is_whole { walk.path_len } else { 0 });
    if ring::send(class::DISK, ts, Bytes::prefix(&walk.named, size_of::<DiskCgroup>() + len)) {
        kernel::set_io_named_at(walk.named.cgroup, ts);
    }
}

/// Notes that `throttle` has held the bio, and reports the tightest of the limits that apply to it.
/// A bio that device-mapper made from such a one is for another device, and shares that report.
#[inline(never)]
pub fn report_limit(bio: Bio, throttle: IoThrottle, request: &mut DiskRequest) {
    request.limited_on = throttle.device();
    let (Some(limits), Some(walk)) = (bio.limits(throttle), kernel::io_walk()) else { return };
    let (record, bytes) = (&mut walk.limit, u64::from(bio.bytes()));
    // The odd operations are those that write.
    (record.ts, record.kind, record.is_write) = (request.queued, kind::DISK_LIMIT, bio.op() & 1);
    (record.device, record.cgroup) = (request.limited_on, request.cgroup);
    (walk.next, walk.holder, walk.cost) = (limits.0, 0, 0);
    kernel::repeat(MAX_DEPTH, || compare_limit(walk, bytes));
    if walk.holder == 0 {
        return;
    }
    let (holder, ts) = (IoCgroup(walk.holder), request.queued);
    walk.limit.holder = holder.id();
    if needs_name(walk.limit.holder, ts) {
        send_name(holder, ts);
    }
    // The request's own record still says that it was held.
    ring::send(class::DISK, ts, Bytes::of(&walk.limit));
}

/// Looks at the limits of one cgroup and moves to the next. Returns false after the last.
#[inline(always)]
fn compare_limit(walk: &mut IoWalk, bytes: u64) -> bool {
    let (limits, is_write) = (Limits(walk.next), walk.limit.is_write != 0);
    let (bps, iops) = (limits.bps(is_write), limits.iops(is_write));
    let cost = (bytes * SECOND / bps.max(1)).max(SECOND / u64::from(iops).max(1));
    if cost > walk.cost {
        (walk.cost, walk.holder) = (cost, limits.cgroup().0);
        (walk.limit.bps, walk.limit.iops) = (bps, iops);
    }
    walk.next = limits.parent().map_or(0, |parent| parent.0);
    walk.next != 0
}
