//! Makes the rows of `tasks`. A thread gets a new row for each change of its description, and
//! outside the scope only once another row names it.

use tracer_format::schema::{Nanos, ProcessId, Rows, Task, TaskId, ThreadId};

use super::registry::{Registry, next_id};
use super::thread::Description;
use crate::containers::Container;
use crate::records::ThreadKey;

impl Registry {
    pub fn shared_tasks(&self) -> impl Iterator<Item = TaskId> {
        self.shared.values().copied()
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
        let task_id = TaskId(next_id(&mut self.last_task));
        thread.task = Some(task_id);
        if let Some(process) = self.processes.get_mut(&thread.process) {
            process.published = true;
        }
        let parent = self.processes.get(&thread.parent).filter(|parent| parent.published);
        let Description {
            ids,
            comm,
            thread_name,
            exe,
            command,
            uid,
            kernel_thread,
            cgroup,
            container,
        } = thread.description.clone();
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
            thread_name,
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
            let task_id = TaskId(next_id(&mut self.last_task));
            let thread = ThreadId(next_id(&mut self.last_thread));
            let process = ProcessId(next_id(&mut self.last_process));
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
}
