//! Finds a thread that is waiting on a socket, from the socket's wait queue.

use tracer_common::records::ThreadKey;

use super::{at, read};
use crate::kernel::{PAGE, setting};

/// A socket that is in many epoll sets has an entry for each.
const MAX_ENTRIES: usize = 4;
/// No kernel stack is larger.
const MAX_STACK: u64 = 64 << 10;

/// Returns a thread that is in a read, a write, a connect, `poll` or `select` on the `sock` at this
/// address. A thread in `epoll_wait` does not wait on the socket itself.
#[inline(never)]
pub fn first(socket: u64) -> ThreadKey {
    let queue: u64 = read(socket, at!(socket_queue));
    let head = queue.wrapping_add(at!(queue_head).into());
    let mut link = head;
    for _ in 0..MAX_ENTRIES {
        link = read(link, 0);
        if link == head || link == 0 {
            break;
        }
        // An entry points to its task, or to the state of a `poll`. Which of the two it is shows in
        // that the entry or the state is on the task's own stack.
        let private = read(link.wrapping_sub(at!(entry_link).into()), at!(entry_private));
        if is_on_stack(link, private) {
            return key_of(private);
        }
        let polling = read(private, at!(poll_task));
        if is_on_stack(private, polling) {
            return key_of(polling);
        }
    }
    ThreadKey::NONE
}

#[inline(always)]
fn is_on_stack(address: u64, task: u64) -> bool {
    let stack: u64 = read(task, at!(task_stack));
    stack != 0 && stack.is_multiple_of(PAGE as u64) && address.wrapping_sub(stack) < MAX_STACK
}

#[inline(always)]
fn key_of(task: u64) -> ThreadKey {
    let started = read(task, setting!(layout.task_start_time));
    ThreadKey::new(read(task, setting!(layout.task_pid)), started)
}
