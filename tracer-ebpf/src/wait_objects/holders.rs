//! Finds who has the lock for which a sleeping thread may be waiting.

use tracer_common::records::ThreadKey;
use tracer_common::settings::ABSENT;
use tracer_common::wait_objects::{WaitObject, call, owner};

use super::kernel_stack;
use crate::kernel::{self, ObjectSearch, UserMemory, bytes_of, setting, word_at};

/// The low bits of `task_struct.blocker` give the kind of lock.
const BLOCKER_KIND: u64 = 3;
const BLOCKER_MUTEX: u64 = 0;
const BLOCKER_SEMAPHORE: u64 = 1;
/// The low bits of a lock's owner are flags.
const OWNER_FLAGS: u64 = 7;
const RWSEM_WRITER_LOCKED: u64 = 1;
/// A request for a file lock can queue behind this many others, each behind the next.
const MAX_QUEUE: usize = 1024;

#[inline(never)]
pub fn find<const OTHER: bool>(search: &mut ObjectSearch, memory: UserMemory<OTHER>) {
    if search.object.call == call::FUTEX {
        // A mutex can end where its mapping does, so the two halves are read apart.
        let address = search.object.arguments[0];
        let (first, second) = search.object.words.split_at_mut(4);
        memory.read(bytes_of(first), address);
        memory.read(bytes_of(second), address.wrapping_add(16));
    } else if search.object.call == call::FILE_LOCK && search.file != 0 {
        find_locker(search);
    }
    // The locks of a realtime kernel are built otherwise.
    if setting!(objects.mutex_owner) != ABSENT && setting!(objects.rwsem_owner) != ABSENT {
        find_owners(search);
    }
}

/// Follows the queue of requests to the lock that was granted, as `/proc/locks` shows it.
#[inline(always)]
fn find_locker(search: &mut ObjectSearch) {
    let request = kernel_stack::lock_request(search);
    if request == 0 {
        return;
    }
    search.cursor = request;
    kernel::repeat(MAX_QUEUE, || {
        let blocker = word_at!(search.cursor, objects.lock_blocker);
        if blocker != 0 {
            search.cursor = blocker;
        }
        blocker != 0
    });
    let lock = search.cursor;
    if lock == search.found || word_at!(lock, objects.lock_blocker) != 0 {
        return;
    }
    search.object.locker = word_at!(lock, objects.lock_pid) as u32;
    let file = word_at!(lock, objects.lock_file);
    if word_at!(lock, objects.lock_owner) == file
        && word_at!(file, objects.file_users) != u64::from(setting!(objects.one_user))
    {
        search.object.flags |= WaitObject::INHERITED;
    }
}

#[inline(always)]
fn find_owners(search: &mut ObjectSearch) {
    let mm = word_at!(search.task, layout.task_mm);
    search.object.owners[owner::MAPPINGS] = writer(mm + u64::from(setting!(objects.mm_lock)));
    if search.file != 0 {
        let inode = word_at!(search.file, layout.file_inode);
        search.object.owners[owner::INODE] =
            writer(inode + u64::from(setting!(objects.inode_lock)));
        let position = search.file + u64::from(setting!(objects.file_position_lock));
        // Only a regular file or a directory has this lock. Another may keep anything in its place.
        if matches!(search.object.mode >> 12, 0o10 | 0o04) {
            search.object.owners[owner::POSITION] = key(word_at!(position, objects.mutex_owner));
        }
    }
    let noted = search.object.kernel_lock;
    search.object.owners[owner::NOTED] = match noted & BLOCKER_KIND {
        _ if noted == 0 => ThreadKey::NONE,
        BLOCKER_MUTEX => key(word_at!(noted, objects.mutex_owner)),
        BLOCKER_SEMAPHORE => ThreadKey::NONE,
        _ => writer(noted & !BLOCKER_KIND),
    };
}

/// Returns who has an `rw_semaphore` for writing. The kernel does not keep its readers.
#[inline(never)]
fn writer(lock: u64) -> ThreadKey {
    let is_written = word_at!(lock, objects.rwsem_count) & RWSEM_WRITER_LOCKED;
    key(word_at!(lock, objects.rwsem_owner) * is_written)
}

#[inline(never)]
fn key(owner: u64) -> ThreadKey {
    match owner & !OWNER_FLAGS {
        0 => ThreadKey::NONE,
        task => ThreadKey::new(
            word_at!(task, layout.task_pid) as u32,
            word_at!(task, layout.task_start_time),
        ),
    }
}
