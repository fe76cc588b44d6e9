//! Alerts the recorder to tasks that may need uprobes, or that uprobes may disturb.

use tracer_common::alerts::{Alert, Member, Remapped};
use tracer_common::records::class;
use tracer_common::settings::ABSENT;

use crate::kernel::{self, Bytes, Iteration, SharedWord, Task, setting};
use crate::ring;
use crate::storage::Thread;

/// The minimum time between two alerts about debuggers. `strace` stops its process at every system
/// call, which is far more often than the recorder needs to know.
const DEBUGGED_INTERVAL: u64 = 1_000_000;
const SIGCHLD: u32 = 17;

/// Writes a [`Member`] for the task if it is in the scope, or is the command that is about to enter
/// it.
#[inline(always)]
pub fn list(step: Iteration) {
    let task = step.task;
    let Some(thread) = Thread::of(task) else { return };
    let is_about_to_enter = thread.is_command.get() && setting!(follow_command) != 0;
    if (is_about_to_enter || thread.belongs(task.cgroups()))
        && !(thread.is_recorder() || task.is_kernel_thread() || task.is_zombie())
    {
        step.write(Bytes::of(&member(task, thread)));
    }
}

/// Reports a new task of the scope. A new thread that has inherited perf events needs no alert.
#[inline(always)]
pub fn forked(child: Task) {
    let is_created_inside =
        Thread::of(Task::current()).is_some_and(|creator| creator.in_scope.get());
    let Some(thread) = in_scope(child) else {
        // `clone3` can create the child in another cgroup.
        if let (true, Some(thread)) = (is_created_inside && has_events(child), Thread::of(child)) {
            send(Alert::LEFT, child, thread, false);
        }
        return;
    };
    let ids = thread.ids.get();
    if !is_created_inside {
        send(Alert::ENTERED, child, thread, true);
    } else if ids.pid == ids.tid || !has_events(child) {
        send(Alert::FORKED, child, thread, !has_events(child));
    }
}

#[inline(always)]
pub fn execed(task: Task) {
    let Some(thread) = in_scope(task) else { return };
    // The first process of a container may bring a file that has no probes yet.
    let lacks_events = setting!(probes.layout.task_perf_context) != ABSENT && !has_events(task);
    send(Alert::EXECED, task, thread, lacks_events || thread.ids.get().ns_pid == 1);
}

#[inline(always)]
pub fn moved(task: Task) {
    if let Some(thread) = in_scope(task) {
        send(Alert::ENTERED, task, thread, true);
    } else if let (true, Some(thread)) = (has_events(task), Thread::of(task)) {
        send(Alert::LEFT, task, thread, false);
    }
}

/// A thread that stops for its debugger sends SIGCHLD to the debugger itself, so it is the current
/// task.
#[inline(always)]
pub fn signalled(signal: u32) {
    let task = Task::current();
    if signal != SIGCHLD || task.0.get::<u32>(setting!(probes.layout.task_ptrace)) == 0 {
        return;
    }
    let (Some(thread), Some(state)) = (Thread::of(task), kernel::alert_state()) else { return };
    let now = kernel::now();
    if now.wrapping_sub(state.debugged_at.read()) >= DEBUGGED_INTERVAL {
        state.debugged_at.write(now);
        send(Alert::DEBUGGED, task, thread, false);
    }
}

/// Reports that a task has replaced probed code, and returns whether the alert fitted. The last
/// half of the ring is reserved for these alerts.
#[inline(always)]
pub fn remapped(task: Task, thread: &Thread, remapped: Remapped) -> bool {
    let (ts, thread) = (kernel::now(), member(task, thread));
    kernel::alerts().write(Bytes::of(&Alert { ts, kind: Alert::REMAPPED, thread, remapped }), true)
}

#[inline(always)]
fn in_scope(task: Task) -> Option<&'static Thread> {
    Thread::of(task).filter(|thread| thread.in_scope.get() && !thread.is_recorder())
}

/// Writes an alert if the ring is less than half full, and otherwise counts it as lost. An `urgent`
/// alert wakes the recorder. The kernel's ring orders the alert's bytes for the reader. The count
/// is an atomic add that needs no ordering, since the recorder only checks whether it has grown.
#[inline(never)]
fn send(kind: u64, task: Task, thread: &Thread, urgent: bool) {
    // A new program may need automatic probes at once, or have to lose those of the last.
    let urgent = urgent && ring::wants(class::CALLS)
        || kind == Alert::EXECED && setting!(probes.automatic) != 0;
    let (ring, remapped) = (kernel::alerts(), Remapped::default());
    let alert = Alert { ts: kernel::now(), kind, thread: member(task, thread), remapped };
    let sent =
        ring.used() < u64::from(Alert::RING_BYTES / 2) && ring.write(Bytes::of(&alert), urgent);
    if let (false, Some(state)) = (sent, kernel::alert_state()) {
        kernel::increment(&state.lost);
    }
}

#[inline(always)]
fn has_events(task: Task) -> bool {
    let context = setting!(probes.layout.task_perf_context);
    context != ABSENT && !task.0.follow(context).is_null()
}

#[inline(always)]
fn member(task: Task, thread: &Thread) -> Member {
    macro_rules! at {
        ($field:ident) => {
            setting!(probes.layout.$field)
        };
    }
    let mounts: u32 =
        task.0.follow(at!(task_nsproxy)).follow(at!(nsproxy_mounts)).get(at!(mounts_inum));
    let root = task.0.follow(at!(task_fs)).follow(at!(fs_root)).follow(at!(dentry_inode));
    let root: u64 = root.get(at!(inode_number));
    let ids = thread.ids.get();
    Member {
        pid: ids.pid,
        tid: ids.tid,
        view: u64::from(mounts) << 32 | u64::from(root as u32),
        has_events: has_events(task).into(),
    }
}
