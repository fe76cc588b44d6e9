//! Finds the thread that has a lock, from the id that the lock or the kernel holds.

use rustc_hash::FxHashMap;
use tracer_common::wait_objects::{FUTEX_PRIVATE, WaitObject};
use tracer_format::schema::TaskId;

use super::SeenWait;
use crate::model::Model;
use crate::model::state::{Awaited, Registry, Thread};
use crate::records::ThreadKey;

const FUTEX_WAIT: u32 = 0;
const FUTEX_LOCK_PI: u32 = 6;
const FUTEX_LOCK_PI2: u32 = 13;
const FUTEX_TID_MASK: u32 = 0x3fff_ffff;
const FUTEX_WAITERS: u32 = 1 << 31;
/// `FUTEX_WAIT_BITSET | FUTEX_CLOCK_REALTIME`, not private, is how glibc waits for a thread to exit.
const JOIN: u64 = 9 | 256;
/// glibc's mutex has this value while threads wait for it.
const CONTENDED: u32 = 2;
/// Where glibc keeps the owner's id, in bytes from the start of a mutex and of a read-write lock.
const MUTEX_OWNER: usize = 8;
const RWLOCK_WRITER: usize = 24;
/// This many of the latest threads to die are searched for a holder.
const MAX_KILLED: usize = 1024;

/// The live threads, by the ids that locks hold.
#[derive(Default)]
pub struct ThreadIndex {
    /// By the thread's id in its own PID namespace.
    by_own_tid: FxHashMap<u32, Vec<ThreadKey>>,
    /// The main thread of each process, by the global pid.
    by_global_pid: FxHashMap<u32, ThreadKey>,
}

impl ThreadIndex {
    fn of(registry: &Registry) -> Self {
        let mut index = Self::default();
        for thread in registry.threads.values().filter(|it| !it.gone) {
            let [pid, tid, _, own_tid] = thread.description.ids;
            index.by_own_tid.entry(own_tid).or_default().push(thread.key);
            if pid == tid {
                index.by_global_pid.insert(thread.process.global_pid(), thread.key);
            }
        }
        index
    }
}

/// Returns the id of the thread that must act before the wait can end, and whether it is by exiting.
fn futex_owner(wait: &SeenWait, object: &WaitObject) -> Option<(u32, bool)> {
    let [address, operation, expected, timeout] = object.arguments;
    let (command, expected, words) = (operation as u32 & 0x7f, expected as u32, object.words);
    // A wait that will time out is held up by nobody for good, and a cycle of holders must be certain.
    if timeout != 0 || words[0] == 0 {
        return None;
    }
    let owner = words[MUTEX_OWNER / 4];
    let is_in_mutex = ["pthread_mutex_", "pthread_cond_"].iter().any(|it| wait.is_in_library(it));
    let is_robust = expected & FUTEX_WAITERS != 0 && words[0] & FUTEX_TID_MASK == owner;
    if matches!(command, FUTEX_LOCK_PI | FUTEX_LOCK_PI2) {
        Some((words[0] & FUTEX_TID_MASK, false))
    } else if command == FUTEX_WAIT && (is_robust || is_in_mutex && expected == CONTENDED) {
        Some((owner, false))
    } else if wait.is_in_library("pthread_rwlock_") {
        let writer = words[(RWLOCK_WRITER - wait.offset_in_lock(address) as usize) / 4];
        (command != FUTEX_WAIT).then_some((writer, false))
    } else {
        let is_join = operation as u32 as u64 == JOIN && object.flags & WaitObject::PRIVATE != 0;
        let is_other = is_in_mutex || wait.is_in_library("sem_");
        (is_join && !is_other && words[0] == expected).then_some((expected, true))
    }
}

impl Model {
    pub(super) fn add_futex_holder(
        &mut self,
        wait: &SeenWait,
        object: &WaitObject,
        to: &mut Awaited,
    ) {
        let Some((tid, is_join)) = futex_owner(wait, object).filter(|it| it.0 != 0) else { return };
        let is_shared =
            object.flags & WaitObject::PRIVATE == 0 && object.arguments[1] & FUTEX_PRIVATE == 0;
        let key = self.thread_with_own_tid(wait.key, tid, is_shared);
        to.holder = key.and_then(|key| self.registry.task(key, &mut self.rows));
        to.detail = (is_join && to.holder.is_some()).then(|| "join".into());
    }

    /// A lock holds the id that its owner has in its own namespace. So of another process's threads
    /// only one that is evidently in the waiter's namespace counts.
    fn thread_with_own_tid(
        &mut self,
        waiter: ThreadKey,
        tid: u32,
        is_shared: bool,
    ) -> Option<ThreadKey> {
        let registry = &self.registry;
        let waiter = registry.threads.get(&waiter)?;
        let is_nested = |it: &Thread| it.description.ids[1] != it.description.ids[3];
        let is_near = |it: &Thread| match is_nested(waiter) {
            _ if it.process == waiter.process => true,
            true => {
                is_shared && is_nested(it) && it.description.cgroup == waiter.description.cgroup
            }
            false => is_shared && !is_nested(it),
        };
        let fits = |key: &ThreadKey| {
            registry.threads.get(key).is_some_and(|it| it.description.ids[3] == tid && is_near(it))
        };
        // One signal kills a process's threads, and the holder may be gone before its waiter resumes.
        let killed = || {
            let is_own = |key: &ThreadKey| {
                registry.threads.get(key).is_some_and(|it| it.process == waiter.process)
            };
            registry.dead_threads().take(MAX_KILLED).filter(is_own).find(fits)
        };
        if !is_nested(waiter) {
            return registry.key_of_tid(tid).filter(fits).or_else(killed);
        }
        let index = self.wait_objects.threads.get_or_insert_with(|| ThreadIndex::of(registry));
        let mut candidates = index.by_own_tid.get(&tid).into_iter().flatten().copied().filter(fits);
        candidates.next().filter(|_| candidates.next().is_none()).or_else(killed)
    }

    /// Returns the main thread of the process that took the file lock which is in the way.
    pub(super) fn locker(&mut self, object: &WaitObject) -> Option<TaskId> {
        if object.locker == 0 {
            return None;
        }
        let index =
            self.wait_objects.threads.get_or_insert_with(|| ThreadIndex::of(&self.registry));
        let key = *index.by_global_pid.get(&object.locker)?;
        self.registry.task(key, &mut self.rows)
    }
}
