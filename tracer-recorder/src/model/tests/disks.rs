//! The rows of `disk_io`.

use bytemuck::Zeroable;
use tracer_common::disks::{op, origin};
use tracer_format::schema::{DiskIo, DiskOp};

use super::script::*;
use crate::records::*;

const DB: u32 = 7;
const PARENT: u32 = 8;

fn write(key: ThreadKey) -> DiskRequest {
    DiskRequest {
        kind: kind::DISK_REQUEST,
        op: op::WRITE,
        origin: origin::TASK,
        key,
        queued: 200,
        issued: 230,
        bytes: 4096,
        cgroup: DB,
        device: [*b"vda\0", [0; 4], [0; 4], [0; 4]],
        ..DiskRequest::zeroed()
    }
}

/// The request completes at 300. Thread 10 is in `/a/db/main`, and `/a` limits the writes of `/a/db`.
fn row(request: DiskRequest) -> DiskIo {
    let mut script = Script::starting_with([]);
    script.with_tail(110, 0, task(10), b"main\0db\0a\0");
    for (cgroup, path) in [(DB, &b"db\0a\0"[..]), (PARENT, &b"a\0"[..])] {
        let named = DiskCgroup { kind: kind::DISK_CGROUP, cgroup, ..Zeroable::zeroed() };
        script.with_tail(120, 0, named, path);
    }
    let limit = DiskLimit { kind: kind::DISK_LIMIT, is_write: 1, device: 1, ..Zeroable::zeroed() };
    script.at(200, 0, DiskLimit { cgroup: DB, holder: PARENT, bps: u64::MAX, iops: 50, ..limit });
    script.at(300, 0, request);
    script.end(400).disk_io.pop().unwrap()
}

#[test]
fn a_request_has_its_times_and_the_most_exact_cgroup() {
    let own = row(write(key(10)));
    assert_eq!((own.ts, own.dur, own.queue_dur, &*own.device), (200, 100, Some(30), "vda"));
    assert_eq!((own.cgroup.as_deref(), own.throttled), (Some("/a/db/main"), false));
    let early = row(DiskRequest { queued: 40, issued: 60, ..write(key(10)) });
    assert_eq!((early.ts, early.dur, early.queue_dur), (100, 200, Some(0)));
    let flush = row(DiskRequest { bytes: 0, issued: 0, ..write(key(10)) });
    assert_eq!((flush.op, flush.queue_dur), (DiskOp::Flush, None));
}

#[test]
fn a_held_request_has_its_cgroup_and_the_limit_of_an_ancestor() {
    let held = row(DiskRequest { limited_on: 1, ..write(ThreadKey::NONE) });
    assert_eq!((held.task_id, held.cgroup.as_deref()), (None, Some("/a/db")));
    assert_eq!(held.limit_cgroup.as_deref(), Some("/a"));
    assert_eq!((held.limit_bps, held.limit_iops), (None, Some(50)));
}

#[test]
fn neither_another_namespace_nor_a_loop_devices_worker_has_a_cgroup() {
    let flags = DiskRequest::PRIVATE_CGROUP;
    let outside = row(DiskRequest { flags, limited_on: 1, ..write(ThreadKey::OUTSIDE) });
    assert!(outside.task_id.is_some() && outside.throttled);
    assert_eq!((outside.cgroup, outside.limit_cgroup, outside.limit_iops), (None, None, None));
    assert_eq!(row(DiskRequest { origin: origin::KERNEL, ..write(ThreadKey::NONE) }).cgroup, None);
}
