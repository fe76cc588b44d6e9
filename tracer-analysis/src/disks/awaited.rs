//! Finds the request that a thread waited for. No record says so, but a thread wakes as soon as that
//! request completes, and it is its own unless a kernel thread or a limit came between.

use std::ops::Range;
use std::path::Path;

use super::catalog::{Catalog, Owner, Request, clamped};
use super::log::{List, Log};
use crate::blocked::Blocked;
use crate::{Task, Tasks};
use tracer_format::schema::{DiskOrigin, Nanos, WaitReason};

/// How many later requests are searched for one that was already under way.
pub const MAX_UNDER_WAY: usize = 64;
/// A request that is not the thread's own must have completed at most this long before the wakeup.
const WAKE_DELAY: Nanos = 200_000;
/// The same where a kernel thread passes the completion on. A long wait allows a twentieth of itself.
const RELAYED_WAKE_DELAY: Nanos = 1_000_000;
/// An `fsync` waits for the journal within this time of having written its data.
const SYNC_STEP: Nanos = 100_000_000;

/// A time for which a thread was blocked, perhaps on a disk.
pub struct DiskWait {
    /// The task's position.
    pub task: usize,
    pub time: Range<Nanos>,
    pub kind: WaitKind,
}

#[derive(Clone, Copy, PartialEq)]
pub enum WaitKind {
    /// The thread is in `fsync` or the like, and so may wait for what others write for it.
    Sync,
    /// It waits for completions, whether or not any request is under way.
    Collecting,
    /// It is in a page fault, which may as well wait for a lock.
    Fault,
    Other,
}

impl DiskWait {
    pub fn new(task: usize, time: Range<Nanos>, blocked: &Blocked) -> Option<Self> {
        let kind = match blocked.reason? {
            WaitReason::PageFault => WaitKind::Fault,
            WaitReason::Disk if blocked.collects_completions() => WaitKind::Collecting,
            WaitReason::Disk if blocked.syscall.as_ref().is_some_and(|it| it.contains("sync")) => {
                WaitKind::Sync
            }
            WaitReason::Disk => WaitKind::Other,
            _ => return None,
        };
        Some(Self { task, time: clamped(time), kind }).filter(|it| !it.time.is_empty())
    }

    /// Returns whether the wait is known to be for a disk even if no request shows that.
    pub fn is_surely_for_a_disk(&self) -> bool {
        matches!(self.kind, WaitKind::Sync | WaitKind::Other)
    }
}

pub fn awaited(wait: &DiskWait, log: &Log, catalog: &Catalog, tasks: &Tasks) -> Option<Request> {
    let (task, Range { start, end }) = (&tasks.all()[wait.task], wait.time.clone());
    let last = |list, within: Nanos| log.between(list, start.max(end - within), end).last();
    let relayed = RELAYED_WAKE_DELAY.max((end - start) / 20);
    let own = List::Thread(task.thread_id);
    let held = log.between(List::Held, start.max(end - relayed), end);
    let held = held.every(1).rev().take(MAX_UNDER_WAY).find(|it| may_be_in(task, it, catalog));

    let is_served = wait.kind == WaitKind::Sync || task.kernel_thread;
    let previous = log.between(own, start - SYNC_STEP, end).last().filter(|_| is_served);
    let commit = previous.and_then(|it| log.between(List::Journal(it.device), start, end).last());
    let written = last(List::Writeback(task.process_id), end - start).filter(|_| is_served);
    let is_for_it = |request: &&Request| match request.origin {
        Some(DiskOrigin::Task) => {
            request.process == Some(task.process_id) && wait.is_surely_for_a_disk()
        }
        None => false,
        // Any change to a file system can have to wait for a block that its journal is writing.
        Some(DiskOrigin::Journal) if wait.kind == WaitKind::Other => true,
        _ => is_served && previous.is_none_or(|it| it.device == request.device),
    };
    let waker = last(List::All, WAKE_DELAY).filter(is_for_it);

    let completed = [last(own, end - start), held, commit, written, waker].into_iter().flatten();
    let under_way = || {
        let later = log.between(own, end, Nanos::MAX);
        later.every(1).take(MAX_UNDER_WAY).find(|request| request.ts < end)
    };
    completed.max_by_key(|request| request.end).or_else(under_way).copied()
}

/// On cgroup v1 a task's path is from another hierarchy, where it may be in the root.
fn may_be_in(task: &Task, request: &Request, catalog: &Catalog) -> bool {
    let (Some(own), Owner::Cgroup(charged)) = (&task.cgroup, request.owner) else {
        // The cgroup is the root, or is not shown.
        return task.cgroup.as_deref() == Some("/");
    };
    let [own, charged] = [own, &catalog.cgroups[charged]].map(|path| Path::new(&**path));
    own.starts_with(charged) || charged.starts_with(own)
}
