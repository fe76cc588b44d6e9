//! Follows each disk request from its first bio to its completion, and writes one record for it.
//!
//! Only requests are reported, and not bios, so a byte counts once however it was split, merged or
//! passed down by device-mapper. `cause` decides who is charged, and `cgroups` names I/O cgroups and
//! their limits.

mod cause;
mod cgroups;

use tracer_common::disks::{DiskRequest, LINGER, op, origin};
use tracer_common::records::{ThreadKey, class, kind};

use crate::kernel::{self, Bio, Bytes, Queue, Request, SharedWord, setting};
use crate::ring;

pub use cause::dirtied;
pub use cgroups::note_scope;

/// The time of the scope's last use is only this exact, so that CPUs seldom write the shared word.
const LINGER_STEP: u64 = 10_000_000;
/// `PROC_PID_INIT_INO`: the inode of the PID namespace that holds every task.
const INITIAL_PID_NAMESPACE: u32 = 0xefff_fffc;

#[inline(always)]
fn sees_every_task() -> bool {
    setting!(pid_namespace) == INITIAL_PID_NAMESPACE
}

/// Handles `block_bio_queue`, which runs in the thread that submits the bio, after any limit has
/// released it.
#[inline(always)]
pub fn submitted(bio: Bio) {
    if !ring::wants(class::DISK) {
        return;
    }
    let Some(request) = kernel::request_slot(bio.0.address()) else { return };
    (request.queued, request.issued, request.limited_on) = (kernel::now(), 0, 0);
    cgroups::identify(bio, request);
    cause::identify(bio, request);
    if request.flags & DiskRequest::IN_SCOPE != 0 {
        note_use(bio.queue(), request.queued);
    }
}

/// Handles `block_split`. The front part is a new bio, for which `block_bio_queue` does not fire.
#[inline(always)]
pub fn split(front: Bio) {
    if ring::wants(class::DISK)
        && let Some(whole) = kernel::pending_request(front.parent())
        && let Some(part) = kernel::request_slot(front.0.address())
    {
        (part.key, part.origin, part.flags) = (whole.key, whole.origin, whole.flags);
        (part.queued, part.issued) = (whole.queued, 0);
        (part.cgroup, part.limited_on) = (whole.cgroup, whole.limited_on);
    }
}

/// Handles `block_rq_issue`.
#[inline(always)]
pub fn issued(request: Request) {
    if ring::wants(class::DISK)
        && let Some(record) = request.first_bio().and_then(kernel::pending_request)
    {
        record.issued = kernel::now();
    }
}

/// Handles `block_rq_complete`, which can fire for a part of a request. A write that needs a flush
/// completes a second time, with no bytes, once that is over.
#[inline(always)]
pub fn completed(request: Request, bytes: u32) {
    if !ring::wants(class::DISK) || request.op() >= op::FIRST_PRIVATE {
        return;
    }
    let Some(record) = request.first_bio().and_then(kernel::request_slot) else { return };
    let (ts, queue, left) = (kernel::now(), request.queue(), request.bytes_left());
    let was_seen = record.flags & DiskRequest::DONE == 0 || left == 0 && record.queued != 0;
    if !was_seen {
        (record.key, record.origin, record.flags) = (ThreadKey::NONE, origin::UNKNOWN, 0);
        (record.queued, record.issued) = (request.made_at(), 0);
        (record.cgroup, record.limited_on) = (0, 0);
    }
    if record.flags & DiskRequest::IN_SCOPE != 0 {
        note_use(queue, ts);
    }
    if is_watched(queue, ts) {
        (record.ts, record.kind) = (ts, kind::DISK_REQUEST);
        (record.op, record.bytes) = (request.op(), bytes.min(left));
        for (index, part) in record.device.iter_mut().enumerate() {
            *part = queue.name_part(index as u32);
        }
        ring::send_or_lose(class::DISK, ts, Bytes::of(&*record));
    }
    if bytes >= left {
        (record.queued, record.issued, record.limited_on) = (ts, 0, 0);
        record.flags |= DiskRequest::DONE;
    }
}

#[inline(always)]
fn note_use(queue: Queue, ts: u64) {
    if let Some(used_at) = queue.used_by_scope_at()
        && ts > used_at.read() + LINGER_STEP
    {
        used_at.write(ts);
        if let Some(control) = kernel::control() {
            control.disk_used_at.write(ts);
        }
    }
}

/// Returns whether the device's requests are recorded now, whoever caused them.
#[inline(always)]
fn is_watched(queue: Queue, ts: u64) -> bool {
    let is_recent = |used_at: u64| used_at != 0 && ts < used_at + LINGER;
    setting!(all) != 0 && sees_every_task()
        || queue.used_by_scope_at().is_some_and(|it| is_recent(it.read()))
}
