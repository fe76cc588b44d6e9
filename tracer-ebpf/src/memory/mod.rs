//! Finds out whether a thread blocks for lack of memory, and whose limit that is.
//!
//! Reclaim, reads and pauses for dirty pages leave marks in the thread's storage, and its next switch
//! turns those into a [`stall`]. `limit` names the cgroup, and `reads` recognises pages that are read
//! again. The programs here are attached only where `bpf_probe_read_kernel` is allowed.

mod limit;
pub mod reads;

use tracer_common::memory::stall;
use tracer_common::settings::ABSENT;

use crate::kernel::{LimitUse, Object, Task, read_kernel, setting, state};
use crate::storage::{Paging, Thread};
use crate::taken;

/// Reads a field by its name in `MemoryLayout`, from the structure at an address.
macro_rules! peek {
    ($address:expr, $name:ident) => {
        $crate::kernel::read_kernel(u64::wrapping_add(
            $address,
            $crate::kernel::setting!(memory.$name).into(),
        ))
    };
}
use peek;

/// Handles the start of reclaim, either for a cgroup or for the whole host.
#[inline(always)]
pub fn reclaim_begins(user: LimitUse) {
    let task = Task::current();
    let Some(thread) = Thread::of(task).filter(|thread| thread.in_scope.get()) else { return };
    thread.paging.reclaiming.set(true);
    taken::reclaim_begins();
    let found = match user {
        LimitUse::HostReclaim => 0,
        _ => limit::reached(task),
    };
    limit::report(thread, found, user);
}

#[inline(always)]
pub fn reclaim_ends() {
    if let Some(thread) = Thread::of(Task::current()) {
        thread.paging.reclaiming.set(false);
        taken::reclaim_ends();
    }
}

/// Handles `balance_dirty_pages`, which also fires for a writer that may go on at once.
#[inline(always)]
pub fn dirty_pages_balanced(arguments: Object) {
    // The verifier refuses a load from the arguments at an offset that is a setting.
    let pause: i64 = read_kernel(arguments.address() + u64::from(setting!(memory.dirty_pause)));
    if let Some(thread) = Thread::of(Task::current()).filter(|thread| thread.in_scope.get()) {
        thread.paging.pausing.set(pause > 0);
    }
}

/// Returns false if [`stall_of`] would find nothing, and has nothing to forget.
#[inline(always)]
pub fn may_stall(task: Task, thread: &Thread) -> bool {
    let Paging { reclaiming, pausing, reading, .. } = &thread.paging;
    reclaiming.get() | pausing.get() | (reading.get() != Paging::NOTHING) | in_memstall(task)
}

/// The kernel keeps this flag for the pressure files, and only if those are enabled.
#[inline(always)]
fn in_memstall(task: Task) -> bool {
    let bit = setting!(memory.task_in_memstall_bit);
    bit != ABSENT && task.0.bit(bit)
}

/// Returns the [`stall`] of a thread that leaves its CPU in this `state`.
#[inline(always)]
pub fn stall_of(task: Task, thread: &Thread, state: u32) -> u8 {
    let paging = &thread.paging;
    if state & (state::INTERRUPTIBLE | state::UNINTERRUPTIBLE) == 0 {
        return stall::NONE;
    }
    if paging.reclaiming.get() {
        return stall::RECLAIM;
    }
    let (pausing, reading) = (paging.pausing.get(), paging.reading.get());
    paging.pausing.set(false);
    // A thread that sleeps by choice has got its pages.
    if state & state::INTERRUPTIBLE != 0 {
        paging.reading.set(Paging::NOTHING);
    } else if reading == Paging::SWAP_JUST_NOW {
        paging.reading.set(Paging::SWAP);
    }
    // A wait for a page to be read can be killed, unlike one for a write or for direct I/O. Before
    // Linux 6.8, a single page is read from swap without that.
    let killable = state & state::WAKEKILL != 0;
    match (task.in_iowait(), reading) {
        (true, _) if pausing => stall::DIRTY_PAGES,
        (true, Paging::SWAP_JUST_NOW) if state & state::INTERRUPTIBLE == 0 => stall::SWAP,
        (true, Paging::SWAP) if killable => stall::SWAP,
        (true, _) if in_memstall(task) => stall::THRASHING,
        (true, Paging::EVICTED) if killable => stall::REFAULT,
        (false, _) if in_memstall(task) => {
            if killable {
                stall::PENALTY
            } else {
                stall::OTHER
            }
        }
        _ => stall::NONE,
    }
}
