//! The task scan: a BPF task iterator that visits every task when the recorder asks. It finds the
//! tasks that existed before recording began, and makes up for lost records.
//! [`tracer_common::shared::task_scan`] lists its purposes.

use tracer_common::records::{self, Status, TaskScanned, kind};
use tracer_common::settings::ScopeRoot;
use tracer_common::shared::task_scan;

use crate::kernel::{self, Bytes, Iteration, Program, SharedWord, Task, setting};
use crate::storage::Thread;
use crate::throttling::quota_waits;
use crate::{calls, describe, freezer, queueing, switch};

#[inline(always)]
pub fn visit(step: Iteration) {
    let task = step.task;
    let Some(control) = kernel::control() else { return };
    let Some(thread) = Thread::of(task).or_else(|| adopt(task)) else { return };
    let purpose = control.task_scan.read();
    if purpose == task_scan::FORGET {
        return thread.forget_switches(task);
    }
    if purpose == task_scan::FREEZER {
        return freezer::visit(step, thread);
    }
    let reports = purpose != task_scan::ADOPT;

    // A pid given with `-p` means the process that had it at the start, and no later one.
    let named = !reports
        && kernel::is_scope_root(ScopeRoot {
            id: thread.ids.get().pid.into(),
            space: ScopeRoot::PROCESS,
        });
    // The recorder is never followed, or a recording that ends when its scope is empty would never
    // end.
    if !thread.followed.get()
        && !thread.is_recorder()
        && (named || followed(task.leader()) || followed(task.parent()))
    {
        thread.followed.set(true);
        control.task_scan_followed.write(1);
    }
    if !reports && thread.ids.get().tid == setting!(command_pid) {
        thread.is_command.set(true);
    }
    if !reports || thread.seen_state.get() == Status::DEAD {
        return;
    }

    if control.stopped.read() != 0 {
        quota_waits::still_waiting(step, thread);
        calls::sender::release(task, thread);
    }
    let ts = kernel::now();
    if thread.known.get() {
        queueing::still_waiting(step, thread, ts);
        step.write(Bytes::of(&TaskScanned {
            thread: switch::loss_report(thread, kind::TASK_SCANNED, ts),
            arrival: switch::arrival(task, thread, ts),
        }));
    }
    if task.is_zombie() {
        return;
    }
    thread.notice_move(task);
    thread.decide_scope(task);
    quota_waits::found(task, thread);
    // The recorder gathers the command's mappings during its exec, before it enters the scope.
    let wanted = thread.known.get() || thread.in_scope.get() || thread.is_command.get();
    if wanted && (thread.stale.get() || purpose == task_scan::DESCRIBE && thread.in_scope.get()) {
        let Some(description) = kernel::description(Program::TaskScan) else { return };
        description.task.ts = ts;
        description.task.cause = records::Task::DISCOVERED;
        describe::fill(task, thread, description);
        describe::note_sent(thread, description, step.write(describe::bytes(description)));
    }
}

/// Gives the task its storage. This has a stack frame of its own, because a program has 512 bytes
/// for its deepest chain of calls and this takes 200.
#[inline(never)]
fn adopt(task: Task) -> Option<&'static Thread> {
    Thread::adopt(task)
}

#[inline(always)]
fn followed(task: Task) -> bool {
    Thread::of(task).is_some_and(|thread| thread.followed.get())
}
