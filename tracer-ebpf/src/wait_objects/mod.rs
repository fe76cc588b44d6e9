//! Finds what a thread waits on, when the stack of its long wait is taken.
//!
//! The saved registers hold a descriptor or a futex's address. A descriptor leads to a file with a
//! `path`, or to a socket and its `peer`. An address leads through `mappings` to a file. The rest is
//! on the thread's `kernel_stack`, so no tracepoint is needed and a wait may be older than the
//! recording. If the thread has not got its lock, `holders` looks for who has it.
//!
//! Nothing here takes a lock, or knows which of these the thread really sleeps for. The recorder
//! decides that by the stack.

mod holders;
mod kernel_stack;
mod mappings;
mod path;
mod peer;

use tracer_common::records::Status;
use tracer_common::settings::ABSENT;
use tracer_common::wait_objects::{FUTEX_PRIVATE, WaitObject, call};

use crate::kernel::{
    self, ObjectSearch, StackBuffer, Task, UserMemory, kernel_word, setting, state, word_at,
};

const S_IFMT: u16 = 0o170_000;
const S_IFSOCK: u16 = 0o140_000;

/// Appends the object of the thread's wait. With `OPEN`, the thread is still asleep, and is not the
/// current one.
#[inline(always)]
pub fn append<const OPEN: bool>(buffer: &mut StackBuffer, memory: UserMemory<OPEN>) {
    if setting!(objects.enabled) == 0 {
        return;
    }
    buffer.search.start = buffer.len;
    begin(&mut buffer.search, memory.0);
    find_file(&mut buffer.search, memory);
    describe_file(buffer);
    // A signal is how a deadlock usually ends.
    if OPEN || memory.0.has_signal() {
        holders::find(&mut buffer.search, memory);
    }
    buffer.end_object();
}

#[inline(never)]
fn begin(search: &mut ObjectSearch, task: Task) {
    search.begin(task);
    let status = task.status(state::UNINTERRUPTIBLE);
    search.object.call = match status.syscall {
        _ if status.flags & Status::IN_FAULT != 0 => call::FAULT,
        _ if status.flags & Status::COMPAT != 0 => call::NONE,
        // A restarted call has the registers of the original.
        Status::RESTARTED_FUTEX => call::FUTEX,
        Status::RESTARTED_POLL => call::POLL,
        number => {
            let last = kernel::at_most::<{ tracer_common::wait_objects::MAX_CALLS - 1 }>;
            setting!(objects.calls[last(number.into())])
        }
    };
    if setting!(objects.task_blocker) != ABSENT {
        search.object.kernel_lock = word_at!(search.task, objects.task_blocker);
    }
}

#[inline(never)]
fn find_file<const OTHER: bool>(search: &mut ObjectSearch, memory: UserMemory<OTHER>) {
    let [first, second, ..] = search.object.arguments;
    match search.object.call {
        call::DESCRIPTOR | call::FILE_LOCK | call::POLL => {
            let mut descriptor = first;
            if search.object.call == call::POLL {
                let mut entry = [0; 8];
                if second as u32 != 1 || !memory.read(&mut entry, first) {
                    return;
                }
                descriptor = u64::from_ne_bytes(entry);
            }
            open_file(search, descriptor as u32);
        }
        call::FUTEX if second & FUTEX_PRIVATE != 0 => search.object.flags |= WaitObject::PRIVATE,
        call::FUTEX | call::MAPPING | call::FAULT => mappings::find_file(search),
        _ => {}
    }
}

#[inline(always)]
fn open_file(search: &mut ObjectSearch, descriptor: u32) {
    let files = word_at!(search.task, objects.task_files);
    let table = word_at!(files, objects.files_table);
    if descriptor >= word_at!(table, objects.table_size) as u32 {
        return;
    }
    search.file = kernel_word(word_at!(table, objects.table_files) + 8 * u64::from(descriptor));
    // Another thread may have closed the descriptor during the wait, and opened another file as it.
    let is_shared = word_at!(files, objects.files_users) as u32 != 1;
    if is_shared && search.file != 0 && !kernel_stack::holds_file(search) {
        search.file = 0;
    }
}

#[inline(never)]
fn describe_file(buffer: &mut StackBuffer) {
    let search = &mut buffer.search;
    if search.file == 0 {
        return;
    }
    path::begin(search);
    let inode = word_at!(search.at[1], objects.dentry_inode);
    if inode == 0 {
        return;
    }
    let object = &mut search.object;
    object.flags |= WaitObject::HAS_FILE;
    object.inode = word_at!(inode, layout.inode_number);
    object.generation = word_at!(inode, layout.inode_generation) as u32;
    object.device =
        word_at!(word_at!(search.at[1], objects.dentry_super), objects.super_device) as u32;
    object.mode = word_at!(inode, objects.inode_mode) as u16;
    if object.mode & S_IFMT == S_IFSOCK { peer::append(buffer) } else { path::append(buffer) }
}
