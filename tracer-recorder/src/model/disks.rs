//! Makes the rows of `disk_io`.

use std::hash::Hash;
use std::path::Path;

use rustc_hash::FxHashMap;
use tracer_common::disks::{op, origin};
use tracer_format::schema::{DiskIo, DiskOp, DiskOrigin, Name, Nanos, OptionalClass};
use tracer_format::text::{from_bytes, until_nul};

use super::Model;
use super::tasks::cgroup_path;
use crate::records::{DiskCgroup, DiskLimit, DiskRequest};

/// With this many entries a table is emptied. The kernel sends those that are in use again.
const MAX_ENTRIES: usize = 16_384;

#[derive(Default)]
pub struct Disks {
    devices: FxHashMap<[[u8; 4]; 4], Name>,
    /// The paths of the I/O cgroups.
    cgroups: FxHashMap<u32, Name>,
    /// The limit that last released a bio, by its device, the bio's cgroup, and whether it wrote.
    limits: FxHashMap<(u32, u32, bool), DiskLimit>,
}

fn insert<K: Eq + Hash, V>(table: &mut FxHashMap<K, V>, key: K, value: V) {
    if table.len() >= MAX_ENTRIES {
        table.clear();
    }
    table.insert(key, value);
}

impl Disks {
    pub fn name_cgroup(&mut self, record: &DiskCgroup, path: &[u8]) {
        insert(&mut self.cgroups, record.cgroup, cgroup_path(path));
    }

    pub fn note_limit(&mut self, limit: &DiskLimit) {
        insert(&mut self.limits, (limit.device, limit.cgroup, limit.is_write != 0), *limit);
    }

    fn device(&mut self, name: [[u8; 4]; 4]) -> Name {
        self.devices.get(&name).cloned().unwrap_or_else(|| {
            let text = Name::from(from_bytes(until_nul(name.as_flattened())));
            insert(&mut self.devices, name, text.clone());
            text
        })
    }
}

impl Model {
    pub(super) fn disk_request(&mut self, record: &DiskRequest) {
        // A device that keeps no statistics gives no start for a request whose bio was not seen.
        let queued = if record.queued == 0 { record.ts } else { record.queued };
        if !self.classes.covers(OptionalClass::Disk, queued as Nanos) {
            return;
        }
        let (ts, end) = (self.past(queued), self.past(record.ts));
        let origin = match record.origin {
            origin::TASK => Some(DiskOrigin::Task),
            origin::WRITEBACK => Some(DiskOrigin::Writeback),
            origin::JOURNAL => Some(DiskOrigin::Journal),
            origin::KERNEL => Some(DiskOrigin::Kernel),
            _ => None,
        };
        let device = self.disks.device(record.device);
        let task_id = self.registry.task_at(record.key, ts, &mut self.rows);
        let is_public = record.flags & DiskRequest::PRIVATE_CGROUP == 0;
        // A loop device's worker takes on the cgroup of the request that it repeats, whose bytes
        // would then count twice.
        let has_cause = matches!(origin, Some(DiskOrigin::Task | DiskOrigin::Writeback));
        let charged = self.disks.cgroups.get(&record.cgroup).filter(|_| is_public && has_cause);
        let own = self.registry.threads.get(&record.key);
        let own = own.and_then(|thread| thread.description.cgroup.as_ref());
        let limit = (record.limited_on, record.cgroup, record.op & 1 != 0);
        let limit = self.disks.limits.get(&limit).filter(|_| is_public);
        self.rows.disk_io.push(DiskIo {
            ts,
            dur: (end - ts).max(0),
            queue_dur: (record.issued != 0)
                .then(|| (self.past(record.issued).min(end) - ts).max(0)),
            task_id,
            cgroup: nearest(own, charged).cloned(),
            device,
            op: match record.op {
                op::READ => DiskOp::Read,
                op::WRITE if record.bytes == 0 => DiskOp::Flush,
                op::WRITE => DiskOp::Write,
                op::DISCARD => DiskOp::Discard,
                _ => DiskOp::Other,
            },
            bytes: record.bytes.into(),
            origin,
            throttled: record.limited_on != 0,
            limit_cgroup: limit.and_then(|it| self.disks.cgroups.get(&it.holder)).cloned(),
            limit_bps: limit.and_then(|it| i64::try_from(it.bps).ok()),
            limit_iops: limit.filter(|it| it.iops != u32::MAX).map(|it| it.iops.into()),
        });
    }
}

/// Chooses between a task's cgroup and the one that the kernel charged. That is an ancestor if the
/// task's own lacks the controller, and the root for all writeback on cgroup v1.
fn nearest<'a>(own: Option<&'a Name>, charged: Option<&'a Name>) -> Option<&'a Name> {
    match charged.filter(|path| &***path != "/") {
        Some(charged) if own.is_none_or(|own| !Path::new(&**own).starts_with(&**charged)) => {
            Some(charged)
        }
        _ => own,
    }
}
