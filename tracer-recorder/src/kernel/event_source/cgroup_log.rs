//! The log of new cgroups, for the thread that follows containers.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::Ordering::Relaxed;

use aya::maps::{MapData, RingBuf};
use tracer_common::settings::NewCgroup;
use tracer_format::text::until_nul;

use super::EventSourceHandle;
use super::cgroup_updates::{CgroupUpdates, ScopeAddition};

pub struct CreatedCgroup {
    pub ts: u64,
    pub id: u64,
    /// The cgroup was in the scope from its creation.
    pub inside: bool,
    /// This is `None` under lockdown, and if the path is very long.
    pub path: Option<String>,
}

/// Reports each cgroup that is created in one hierarchy, however briefly it exists, and lets its
/// holder add cgroups to the scope.
pub struct CgroupLog {
    ring: RingBuf<MapData>,
    event_source: EventSourceHandle,
    unlogged: u64,
}

impl CgroupLog {
    pub(super) fn new(ring: RingBuf<MapData>, event_source: EventSourceHandle) -> Self {
        Self { ring, event_source, unlogged: 0 }
    }

    /// Returns the cgroups created since the last call, and whether some are missing because the
    /// ring was full.
    pub fn take(&mut self) -> (Vec<CreatedCgroup>, bool) {
        let mut groups = Vec::new();
        while let Some(record) = self.ring.next() {
            let Ok(created) = bytemuck::try_pod_read_unaligned::<NewCgroup>(&record) else {
                continue;
            };
            let path = until_nul(&created.path.name);
            let is_whole = (1..created.path.name.len() - 1).contains(&path.len());
            let path = is_whole.then(|| String::from_utf8_lossy(path).into());
            groups.push(CreatedCgroup {
                ts: created.ts,
                id: created.id,
                inside: created.inside != 0,
                path,
            });
        }
        // Relaxed is enough: the count publishes nothing, and an increment that is missed now is
        // seen at the next call.
        let unlogged = self.event_source.shared.control().groups_unlogged.load(Relaxed);
        (groups, std::mem::replace(&mut self.unlogged, unlogged) != unlogged)
    }

    /// Adds a cgroup to the scope, now or when it is created.
    pub fn add(&self, addition: ScopeAddition) {
        self.update(|updates| updates.added.push(addition));
        self.event_source.wake();
    }

    /// Reports a gap from `since` until the cgroups added so far are in the scope.
    pub fn missed(&self, since: u64) {
        self.update(|updates| {
            updates.missed_since = Some(since.min(updates.missed_since.unwrap_or(since)))
        });
        self.event_source.wake();
    }

    /// Declares that every cgroup created up to `ts` has been handled, except for any that are
    /// undecided since `unresolved_since`. Whatever is still unhandled when the recording ends
    /// becomes a gap.
    pub fn mark_handled(&self, ts: u64, unresolved_since: Option<u64>) {
        self.update(|updates| {
            (updates.handled_until, updates.unresolved_since) = (ts, unresolved_since)
        });
    }

    pub fn has_stopped(&self) -> bool {
        self.event_source.has_stopped()
    }

    fn update(&self, change: impl FnOnce(&mut CgroupUpdates)) {
        if let Ok(mut updates) = self.event_source.groups.lock() {
            change(&mut updates);
        }
    }
}

impl AsFd for CgroupLog {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.ring.as_fd()
    }
}
