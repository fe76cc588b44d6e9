//! Holds the threads and processes that records name, and finds them by key, tid or pid.

use std::collections::VecDeque;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::activity::Activity;
use super::calls::ThreadCalls;
use super::exits::PendingExit;
use super::images::ProcessImage;
use super::open::ScannedWait;
use super::titles::ProcessTitle;
use crate::containers::Container;
use crate::records::{ProcessKey, ThreadKey};
use tracer_format::schema::{Name, Nanos, ProcessId, Rows, Task, TaskId, ThreadId};

/// A waker can exit before the thread that it woke runs, so this many dead threads are remembered.
const REMEMBERED_DEAD: usize = 8192;
const MAX_SPARE: usize = 1024;

/// What a row of `tasks` says about a thread. Any change makes a new row.
#[derive(Clone, PartialEq)]
pub struct Description {
    /// `pid`, `tid`, `ns_pid` and `ns_tid`, each 0 if it is unknown.
    pub ids: [u32; 4],
    pub comm: Name,
    pub exe: Option<Name>,
    pub command: Option<Name>,
    pub uid: u32,
    pub kernel_thread: bool,
    pub cgroup: Option<Name>,
    pub container: Option<Arc<Container>>,
}

impl Description {
    pub fn runs_softirqs(&self) -> bool {
        self.kernel_thread
            && ["ksoftirqd/", "ktimers/"].iter().any(|name| self.comm.starts_with(name))
    }
}

/// The state of one thread. The fields that every switch needs come first, to share few cache
/// lines.
#[repr(C, align(64))]
pub struct Thread {
    pub key: ThreadKey,
    pub in_scope: bool,
    /// Whether the thread is `ksoftirqd` or `ktimers`.
    pub runs_softirqs: bool,
    /// The thread's current row in `tasks`. Outside the scope, it gets one only when a wait names
    /// it.
    pub task: Option<TaskId>,
    /// When the current description began to hold.
    pub since: Nanos,
    /// The time up to which the thread's runs and waits have rows. The open activity began here.
    pub accounted_until: Nanos,
    pub activity: Activity,
    /// The thread's row in `tasks` before `since`.
    pub earlier_task: Option<TaskId>,
    /// What the thread was doing when its leader's move took it out of the scope. Its own next
    /// description clears this.
    pub suspended: Option<Activity>,
    /// The thread's switches were not recorded for a while, so its next description gives its
    /// state.
    pub out_of_sight: bool,
    pub scanned_wait: Option<ScannedWait>,
    pub calls: ThreadCalls,
    pub exit: Option<PendingExit>,
    /// The thread has called exit, though it may still be running.
    pub exited: bool,
    /// The thread no longer exists, and is kept only so that waits can name it.
    pub gone: bool,
    /// When a description or a task scan last showed that the thread exists.
    pub seen_at: Nanos,
    pub id: ThreadId,
    pub process: ProcessKey,
    pub process_id: ProcessId,
    pub parent: ProcessKey,
    pub description: Description,
}

pub struct Process {
    pub id: ProcessId,
    pub pid: u32,
    pub known_since: Nanos,
    /// Whether some row of `tasks` names this process.
    pub published: bool,
    pub threads: FxHashSet<ThreadKey>,
    pub threads_in_scope: usize,
    pub image: ProcessImage,
    pub title: ProcessTitle,
    /// When the whole process last moved into the scope, and to which cgroup.
    pub moved_in: Option<(Nanos, Option<Name>)>,
    /// At that move the process had other threads, which only a task scan is sure to find.
    pub brought_threads: bool,
    /// The CPU time of the threads that have exited.
    pub exited_cpu: Nanos,
    pub exit_reported: bool,
}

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
    shared: FxHashMap<ThreadKey, TaskId>,
    last_task: i64,
    last_thread: i64,
    last_process: i64,
    start: Nanos,
}

fn next(counter: &mut i64) -> i64 {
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

    pub fn shared_tasks(&self) -> impl Iterator<Item = TaskId> {
        self.shared.values().copied()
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

    pub fn process_of_pid(&mut self, pid: u32) -> Option<&mut Process> {
        self.processes.get_mut(self.by_pid.get(&pid)?)
    }

    /// Adds a process unless it is known, and returns whether it is new. `dead_cpu` is the CPU time
    /// of its threads that exited earlier.
    pub fn meet_process(&mut self, key: ProcessKey, pid: u32, dead_cpu: Nanos, now: Nanos) -> bool {
        let new = !self.processes.contains_key(&key);
        if new {
            self.by_pid.insert(pid, key);
            let process = Process {
                id: ProcessId(next(&mut self.last_process)),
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
            accounted_until: self.start,
            suspended: None,
            out_of_sight: true,
            scanned_wait: None,
            calls: ThreadCalls::default(),
            exit: None,
            exited: false,
            gone: false,
            seen_at: now,
            id: ThreadId(next(&mut self.last_thread)),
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
        let (old_tid, tid) = (thread.description.ids[1], description.ids[1]);
        if old_tid != tid {
            remove_if(&mut self.by_tid, old_tid, key);
            self.by_tid.insert(tid, key);
        }
        thread.earlier_task = thread.task.take();
        thread.runs_softirqs = description.runs_softirqs();
        (thread.description, thread.since) = (description, since);
    }

    /// Returns the thread's row, which is made now if it has none. The idle task and forgotten
    /// threads have no row.
    #[inline]
    pub fn task(&mut self, key: ThreadKey, rows: &mut Rows) -> Option<TaskId> {
        self.task_at(key, Nanos::MAX, rows)
    }

    /// Returns the thread's row at `ts`: the previous row, if the current one began after `ts`.
    #[inline]
    pub fn task_at(&mut self, key: ThreadKey, ts: Nanos, rows: &mut Rows) -> Option<TaskId> {
        match self.threads.get(&key) {
            Some(thread) if ts < thread.since && thread.earlier_task.is_some() => {
                thread.earlier_task
            }
            Some(thread) => thread.task.or_else(|| self.publish(key, rows)),
            None if key == ThreadKey::OUTSIDE => Some(self.shared(key, "[outside]", rows)),
            None if key == ThreadKey::UNKNOWN => Some(self.shared(key, "[unknown]", rows)),
            None => None,
        }
    }

    #[cold]
    fn publish(&mut self, key: ThreadKey, rows: &mut Rows) -> Option<TaskId> {
        let thread = self.threads.get_mut(&key)?;
        let task_id = TaskId(next(&mut self.last_task));
        thread.task = Some(task_id);
        if let Some(process) = self.processes.get_mut(&thread.process) {
            process.published = true;
        }
        let parent = self.processes.get(&thread.parent).filter(|parent| parent.published);
        let Description { ids, comm, exe, command, uid, kernel_thread, cgroup, container } =
            thread.description.clone();
        let container = container.as_deref();
        let [pid, tid, ns_pid, ns_tid] = ids.map(|id| (id != 0).then_some(id as i32));
        rows.tasks.push(Task {
            parent_process_id: parent.map(|parent| parent.id).filter(|&id| id != thread.process_id),
            pid,
            tid,
            ns_pid,
            ns_tid,
            exe,
            command,
            uid: Some(uid.into()),
            kernel_thread: Some(kernel_thread),
            cgroup,
            container_id: container.map(|container| container.id.clone()),
            container: container.map(Container::best_name),
            image: container.and_then(|container| container.image.clone()),
            pod: container.and_then(|container| container.pod.clone()),
            namespace: container.and_then(|container| container.namespace.clone()),
            ..Task::bare(task_id, thread.id, thread.process_id, thread.since.max(self.start), comm)
        });
        Some(task_id)
    }

    fn shared(&mut self, key: ThreadKey, name: &str, rows: &mut Rows) -> TaskId {
        *self.shared.entry(key).or_insert_with(|| {
            let task_id = TaskId(next(&mut self.last_task));
            let thread = ThreadId(next(&mut self.last_thread));
            let process = ProcessId(next(&mut self.last_process));
            rows.tasks.push(Task::bare(task_id, thread, process, self.start, name.into()));
            task_id
        })
    }

    /// Forgets all rows, and makes new ones for the threads of the scope.
    pub fn republish(&mut self, start: Nanos, last_id: i64, rows: &mut Rows) {
        (self.start, self.last_task) = (start, last_id);
        self.shared.clear();
        for thread in self.threads.values_mut() {
            (thread.task, thread.earlier_task) = (None, None);
        }
        // The processes are marked first, because a child's row can come before its parent's.
        for process in self.processes.values_mut() {
            process.published = process.threads_in_scope > 0;
        }
        for key in self.keys_in_scope() {
            self.publish(key, rows);
        }
    }

    /// Marks a thread as dead. It is kept for a while, since a wait may still name it as its waker.
    pub fn bury(&mut self, key: ThreadKey) {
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
        if self.dead.len() > REMEMBERED_DEAD
            && let Some((key, id)) = self.dead.pop_front()
            && self.threads.get(&key).is_some_and(|thread| thread.id == id)
        {
            self.spare.extend(self.threads.remove(&key).filter(|_| self.spare.len() < MAX_SPARE));
        }
    }
}

/// Removes an id from an index, unless the id has been reused by a new owner.
fn remove_if<T: PartialEq>(index: &mut FxHashMap<u32, T>, id: u32, owner: T) {
    if index.get(&id) == Some(&owner) {
        index.remove(&id);
    }
}
