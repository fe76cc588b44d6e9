//! Holds the threads and processes that records name, and finds them by key, tid or pid.

use std::collections::VecDeque;

use rustc_hash::{FxHashMap, FxHashSet};
use tracer_format::schema::{Nanos, ProcessId, TaskId, ThreadId};

use super::activity::Activity;
use super::calls::ThreadCalls;
use super::process::{Process, ProcessImage, ProcessTitle};
use super::thread::{Description, Thread};
use crate::records::{ProcessKey, ThreadKey};

/// A waker can exit before the thread that it woke runs, so this many dead threads are remembered.
const MAX_DEAD: usize = 8192;
const MAX_SPARE: usize = 1024;

#[derive(Default)]
pub struct Registry {
    pub threads: FxHashMap<ThreadKey, Box<Thread>>,
    pub processes: FxHashMap<ProcessKey, Process>,
    pub in_scope: usize,
    by_tid: FxHashMap<u32, ThreadKey>,
    by_pid: FxHashMap<u32, ProcessKey>,
    dead: VecDeque<(ThreadKey, ThreadId)>,
    /// The boxes of forgotten threads, for reuse. New ones would spread over ever more pages of the
    /// heap.
    #[expect(clippy::vec_box, reason = "it is the blocks that are kept")]
    spare: Vec<Box<Thread>>,
    /// The rows `[outside]` and `[unknown]`, each of which stands for many tasks.
    pub(super) shared: FxHashMap<ThreadKey, TaskId>,
    pub(super) last_task: i64,
    pub(super) last_thread: i64,
    pub(super) last_process: i64,
    pub(super) start: Nanos,
}

/// Returns the next id from a counter.
pub(super) fn next_id(counter: &mut i64) -> i64 {
    *counter += 1;
    *counter
}

impl Registry {
    /// Returns an empty registry whose ids are above `last_id`.
    pub fn after(last_id: i64) -> Self {
        Self { last_thread: last_id, last_process: last_id, ..Self::default() }
    }

    pub fn last_id(&self) -> i64 {
        self.last_task.max(self.last_thread).max(self.last_process)
    }

    pub fn alive(&self) -> usize {
        self.threads.len().saturating_sub(self.dead.len())
    }

    #[inline]
    pub fn in_scope_mut(&mut self, key: ThreadKey) -> Option<&mut Thread> {
        self.threads.get_mut(&key).map(|thread| &mut **thread).filter(|thread| thread.in_scope)
    }

    /// Returns the threads of the scope in order of their ids, so that the same records give the
    /// same rows.
    pub fn keys_in_scope(&self) -> Vec<ThreadKey> {
        let mut threads: Vec<_> = self.threads.values().filter(|thread| thread.in_scope).collect();
        threads.sort_unstable_by_key(|thread| thread.id);
        threads.into_iter().map(|thread| thread.key).collect()
    }

    pub fn key_of_tid(&self, tid: u32) -> Option<ThreadKey> {
        self.by_tid.get(&tid).copied()
    }

    /// Returns the threads that have died, latest first.
    pub fn dead_threads(&self) -> impl Iterator<Item = ThreadKey> {
        self.dead.iter().rev().map(|&(key, _)| key)
    }

    pub fn process_of_pid(&mut self, pid: u32) -> Option<&mut Process> {
        self.processes.get_mut(self.by_pid.get(&pid)?)
    }

    /// Adds a process unless it is known, and returns whether it is new. `dead_cpu` is the CPU time
    /// of its threads that exited earlier.
    pub fn register_process(
        &mut self,
        key: ProcessKey,
        pid: u32,
        dead_cpu: Nanos,
        now: Nanos,
    ) -> bool {
        let new = !self.processes.contains_key(&key);
        if new {
            self.by_pid.insert(pid, key);
            let process = Process {
                id: ProcessId(next_id(&mut self.last_process)),
                pid,
                known_since: now,
                published: false,
                threads: FxHashSet::default(),
                threads_in_scope: 0,
                image: ProcessImage::default(),
                title: ProcessTitle::default(),
                moved_in: None,
                brought_threads: false,
                exited_cpu: dead_cpu,
                exit_reported: false,
            };
            self.processes.insert(key, process);
        }
        new
    }

    /// Adds a thread to a registered process. The thread begins outside the scope.
    pub fn add(
        &mut self,
        key: ThreadKey,
        process: ProcessKey,
        description: Description,
        now: Nanos,
    ) {
        let Some(owner) = self.processes.get_mut(&process) else { return };
        owner.threads.insert(key);
        self.by_tid.insert(description.ids[1], key);
        let thread = Thread {
            key,
            task: None,
            since: now,
            earlier_task: None,
            in_scope: false,
            runs_softirqs: description.runs_softirqs(),
            activity: Activity::Unknown,
            awaited: None,
            accounted_until: self.start,
            activity_before_move: None,
            untracked: true,
            name_lookups: 0,
            scanned_wait: None,
            calls: ThreadCalls::default(),
            sleeps: Default::default(),
            taken: Default::default(),
            stall: (0, 0),
            limit: None,
            exit: None,
            exited: false,
            gone: false,
            seen_at: now,
            id: ThreadId(next_id(&mut self.last_thread)),
            process,
            process_id: owner.id,
            parent: process,
            description,
        };
        let block = match self.spare.pop() {
            Some(mut block) => {
                *block = thread;
                block
            }
            None => Box::new(thread),
        };
        self.threads.insert(key, block);
    }

    pub fn set_in_scope(&mut self, key: ThreadKey, in_scope: bool) {
        let Some(thread) = self.threads.get_mut(&key).filter(|thread| thread.in_scope != in_scope)
        else {
            return;
        };
        thread.in_scope = in_scope;
        let change = if in_scope { 1 } else { -1 };
        self.in_scope = self.in_scope.saturating_add_signed(change);
        if let Some(process) = self.processes.get_mut(&thread.process) {
            process.threads_in_scope = process.threads_in_scope.saturating_add_signed(change);
            if process.threads_in_scope == 0 {
                process.image.forget_mappings();
                process.moved_in = None;
            }
        }
    }

    /// Gives the thread a new description, whose row [`Registry::task`] makes when it is needed.
    pub fn redescribe(&mut self, key: ThreadKey, description: Description, since: Nanos) {
        let Some(thread) = self.threads.get_mut(&key) else { return };
        let old_tid = thread.description.ids[1];
        let tid = description.ids[1];
        if old_tid != tid {
            remove_if(&mut self.by_tid, old_tid, key);
            self.by_tid.insert(tid, key);
        }
        thread.earlier_task = thread.task.take();
        thread.runs_softirqs = description.runs_softirqs();
        (thread.description, thread.since) = (description, since);
    }

    /// Marks a thread as dead. It is kept for a while, since a wait may still name it as its waker.
    pub fn mark_dead(&mut self, key: ThreadKey) {
        self.set_in_scope(key, false);
        let Some(thread) = self.threads.get_mut(&key).filter(|thread| !thread.gone) else { return };
        (thread.gone, thread.calls) = (true, ThreadCalls::default());
        remove_if(&mut self.by_tid, thread.description.ids[1], key);
        if let Some(process) = self.processes.get_mut(&thread.process) {
            process.threads.remove(&key);
            if process.threads.is_empty() {
                remove_if(&mut self.by_pid, process.pid, thread.process);
                self.processes.remove(&thread.process);
            }
        }
        self.dead.push_back((key, thread.id));
        if self.dead.len() > MAX_DEAD
            && let Some((key, id)) = self.dead.pop_front()
            && self.threads.get(&key).is_some_and(|thread| thread.id == id)
        {
            let forgotten = self.threads.remove(&key);
            if self.spare.len() < MAX_SPARE {
                self.spare.extend(forgotten);
            }
        }
    }
}

/// Removes an id from an index, unless the id has been reused by a new owner.
fn remove_if<T: PartialEq>(index: &mut FxHashMap<u32, T>, id: u32, owner: T) {
    if index.get(&id) == Some(&owner) {
        index.remove(&id);
    }
}
