//! Tasks that are known to be outside the scope. Their switches and wakeups call no helper.
//!
//! A task's slot holds its id and its `css_set`, so a move to another cgroup undoes it. Tasks that
//! share a slot only take the long way more often.

use tracer_common::records::Status;

use crate::kernel::{self, SharedWord, Task, setting};
use crate::thread::{Thread, cgroups};

#[inline(always)]
fn is_in_use() -> bool {
    // Counters are read at every switch.
    setting!(all) | setting!(counters) == 0
}

/// Never 0, which marks a free slot.
#[inline(always)]
fn tag(task: Task) -> u64 {
    u64::from(task.global_tid()) + 1
}

#[inline(always)]
pub fn is_known(task: Task) -> bool {
    is_in_use()
        && kernel::out_of_scope_slot(task).is_some_and(|slot| {
            slot.tag.read() == tag(task) && slot.cgroups.read() == cgroups(task).address()
        })
}

/// Called at a switch, once the recorder has been told what it needs of the task.
#[inline(always)]
pub fn note(task: Task, thread: Option<&Thread>) {
    let matters = |thread: &Thread| {
        let will_enter = setting!(follow_command) != 0 && thread.is_command.get();
        thread.in_scope.get() || thread.known_in_scope.get() || will_enter
    };
    if !is_in_use() || thread.is_some_and(matters) {
        return;
    }
    let Some(slot) = kernel::out_of_scope_slot(task) else { return };
    if let Some(thread) = thread {
        // Its switches go unseen from here on.
        thread.seen_state.set(Status::UNKNOWN);
    }
    // Older kernels can refuse a storage lookup, so having none proves nothing.
    if is_known(task) || (thread.is_none() && !task.is_idle() && task.ids().is_some()) {
        return;
    }
    slot.cgroups.write(thread.map_or(cgroups(task).address(), |thread| thread.cgroups.get()));
    kernel::publish(&slot.tag, tag(task));
    // Another CPU may have brought it into the scope, and called `forget` too early.
    if thread.is_some_and(|thread| thread.in_scope.get()) {
        slot.tag.write(0);
    }
}

/// Called after the task's scope has been decided.
#[inline(always)]
pub fn forget(task: Task) {
    if is_in_use()
        && let Some(slot) = kernel::out_of_scope_slot(task)
    {
        kernel::publish(&slot.tag, 0);
    }
}
