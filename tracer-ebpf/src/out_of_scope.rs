//! A cache of tasks that are known to be outside the scope, so that their switches and wakeups
//! return without calling any helper.
//!
//! A task's slot holds its thread id and the address of its `css_set`, so a move to another cgroup
//! invalidates the entry. Tasks that share a slot evict each other, which only sends them down the
//! slow path more often.

use tracer_common::records::Status;

use crate::kernel::{self, SharedWord, Task, setting};
use crate::storage::Thread;

#[inline(always)]
fn is_in_use() -> bool {
    // With `-a` nearly every task is in scope, and with counters every switch must read them.
    setting!(all) | setting!(counters) == 0
}

/// Returns the value that identifies a task in its slot. It is never 0, which marks a free slot.
#[inline(always)]
fn tag(task: Task) -> u64 {
    u64::from(task.global_tid()) + 1
}

#[inline(always)]
pub fn is_known(task: Task) -> bool {
    is_in_use()
        && kernel::out_of_scope_slot(task).is_some_and(|slot| {
            slot.tag.read() == tag(task) && slot.cgroups.read() == task.cgroups().address()
        })
}

/// Adds a task to the cache if it is outside the scope. It is called at a switch, after any
/// description that the recorder needs has been sent.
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
        // The thread's switches are not observed from here on.
        thread.seen_state.set(Status::UNKNOWN);
    }
    // Some kernels can refuse a storage lookup, so a missing storage does not prove that the task
    // is outside the recorder's PID namespace.
    if is_known(task) || (thread.is_none() && !task.is_idle() && task.ids().is_some()) {
        return;
    }
    slot.cgroups.write(thread.map_or(task.cgroups().address(), |thread| thread.cgroups.get()));
    kernel::publish(&slot.tag, tag(task));
    // Another CPU may have brought the thread into the scope, and called `forget` before the tag
    // was stored. Both sides exchange the same word, and each exchange is a full barrier. So either
    // that CPU's exchange comes second and clears the tag, or this load sees its `in_scope`.
    if thread.is_some_and(|thread| thread.in_scope.get()) {
        slot.tag.write(0);
    }
}

/// Removes a task from the cache. It is called after the task's scope has been decided.
#[inline(always)]
pub fn forget(task: Task) {
    if is_in_use()
        && let Some(slot) = kernel::out_of_scope_slot(task)
    {
        kernel::publish(&slot.tag, 0);
    }
}
