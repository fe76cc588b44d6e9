//! Decides who caused a bio. A kernel thread is never the answer where it only works for others.

use tracer_common::disks::{DiskRequest, op, origin};
use tracer_common::records::{ThreadKey, class};

use super::{cgroups, sees_every_task};
use crate::kernel::{self, Bio, Cause, Program, Task, setting};
use crate::storage::Thread;
use crate::{describe, ring};

/// Handles `writeback_dirty_folio`. The writer is remembered by file, since cgroup v1 keeps no owner
/// for writeback, and v2 only a cgroup.
#[inline(always)]
pub fn dirtied(mapping: u64) {
    if !ring::wants(class::DISK) {
        return;
    }
    let task = Task::current();
    // Any other kernel thread only dirties again what it could not write yet.
    if is_its_own_cause(task) {
        kernel::set_last_writer(mapping, of_task(task, origin::WRITEBACK, Program::Dirty));
    } else if task.writes_for_others() {
        kernel::set_last_writer(mapping, nobody(origin::KERNEL));
    }
}

/// Fills in who caused the bio, which the current task is submitting.
#[inline(always)]
pub fn identify(bio: Bio, request: &mut DiskRequest) {
    let task = Task::current();
    let cause = if is_its_own_cause(task) {
        of_task(task, origin::TASK, Program::Bio)
    } else {
        behind_kernel_thread(task, bio, request)
    };
    (request.key, request.origin, request.flags) = (cause.key, cause.origin, cause.flags);
}

/// `nfsd` stands for its clients, whereas a loop device's worker repeats requests that have a cause.
#[inline(always)]
fn is_its_own_cause(task: Task) -> bool {
    !task.is_kernel_thread() || task.writes_for_others() && !task.is_worker()
}

#[inline(always)]
fn nobody(origin: u8) -> Cause {
    let flags = if sees_every_task() { 0 } else { DiskRequest::PRIVATE_CGROUP };
    Cause { key: ThreadKey::NONE, origin, flags, _pad: 0 }
}

#[inline(always)]
fn of_task(task: Task, origin: u8, program: Program) -> Cause {
    let Some(thread) = Thread::of(task) else {
        return Cause { key: ThreadKey::OUTSIDE, ..nobody(origin) };
    };
    thread.notice_move(task);
    if !thread.known.get() {
        describe_leader(task, program);
    }
    describe::refresh(task, thread, true, program);
    // The recorder's own writes would have its disk watched for ever.
    let in_scope = thread.in_scope.get() && !thread.is_recorder();
    Cause {
        key: thread.key,
        origin,
        flags: if in_scope { DiskRequest::IN_SCOPE } else { 0 },
        _pad: 0,
    }
}

/// The main thread gives a process its name, and keeps it one process while other threads come and go.
#[inline(always)]
fn describe_leader(task: Task, program: Program) {
    let leader = task.leader();
    if !leader.0.is_null()
        && !leader.is_zombie()
        && let Some(thread) = Thread::of(leader).filter(|it| !it.known.get())
    {
        describe::refresh(leader, thread, true, program);
    }
}

#[inline(never)]
fn behind_kernel_thread(task: Task, bio: Bio, request: &mut DiskRequest) -> Cause {
    let is_jbd2 = u32::from_ne_bytes(task.name_part(0)) == u32::from_ne_bytes(*b"jbd2");
    if task.writes_for_others() {
        return nobody(origin::KERNEL);
    }
    if setting!(read_kernel) == 0 {
        return nobody(if is_jbd2 { origin::JOURNAL } else { origin::UNKNOWN });
    }
    if let Some(throttle) = task.releases_for() {
        cgroups::report_limit(bio, throttle, request);
    }
    let mapping = if bio.op() == op::WRITE && bio.bytes() != 0 { bio.mapping() } else { 0 };
    // The low bits mark anonymous memory, from which direct I/O writes.
    let is_cached = mapping != 0 && mapping & 3 == 0;
    // A commit also writes the data of files, which belongs to their writers.
    let is_shared = !is_cached || kernel::is_of_a_device(mapping);
    if is_shared && (is_jbd2 || bio.is_metadata()) {
        return nobody(origin::JOURNAL);
    }
    if is_cached && let Some(writer) = kernel::last_writer(mapping) {
        return writer;
    }
    // Nothing shows which task submitted a bio that a limit has held, so its cgroup stands in.
    let is_held = request.limited_on != 0;
    let cause = nobody(match () {
        () if is_cached => origin::WRITEBACK,
        () if is_held => origin::TASK,
        () => origin::KERNEL,
    });
    if is_held && kernel::is_io_in_scope(request.cgroup) {
        return Cause { flags: DiskRequest::IN_SCOPE, ..cause };
    }
    cause
}
