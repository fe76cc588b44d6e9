//! One task, and how to name it to a person.

use std::sync::Arc;

use super::containers::{Container, Pod};
use tracer_format::schema::{Name, Nanos, ProcessId, TaskId, ThreadId};

/// The fields of a row of `tasks` that analyses need. A thread gets a new row when its description
/// changes, so one thread can be several tasks.
pub struct Task {
    pub task_id: TaskId,
    pub thread_id: ThreadId,
    pub process_id: ProcessId,
    pub parent_process_id: Option<ProcessId>,
    pub since: Nanos,
    pub pid: Option<i32>,
    pub tid: Option<i32>,
    pub ns_pid: Option<i32>,
    pub comm: Name,
    /// The command line of a program whose exec is not in the trace. See [`crate::Title`].
    pub command: Option<Name>,
    pub kernel_thread: bool,
    pub cgroup: Option<Name>,
    pub container: Option<Arc<Container>>,
    /// Whether the task is a thread of the recorder that made the trace.
    pub recorder: bool,
    /// Whether the task passes the filter.
    pub chosen: bool,
}

impl Task {
    /// Returns a label such as `worker 4250` or `postgres 4250 in db (pid 87 there)`.
    pub fn label(&self) -> String {
        let id = self.tid.map(|tid| format!(" {tid}"));
        format!("{}{}{}", self.comm, id.unwrap_or_default(), self.place())
    }

    /// Returns a label such as `postgres in db`, for a name that stands for several threads.
    pub fn label_without_ids(&self) -> String {
        let place = self.container_label().map(|container| format!(" in {container}"));
        format!("{}{}", self.comm, place.unwrap_or_default())
    }

    /// Returns the process's pid in its own PID namespace, if that differs from [`Self::pid`].
    pub fn own_pid(&self) -> Option<i32> {
        self.ns_pid.filter(|&own| self.pid.is_some_and(|pid| pid != own))
    }

    /// Returns the end of a label: the task's container, and the pid that its own logs show.
    pub fn place(&self) -> String {
        match (self.container_label(), self.own_pid()) {
            (Some(container), Some(pid)) => format!(" in {container} (pid {pid} there)"),
            (Some(container), None) => format!(" in {container}"),
            (None, Some(pid)) => format!(" (pid {pid} in its namespace)"),
            (None, None) => String::new(),
        }
    }

    pub fn container_label(&self) -> Option<&Name> {
        Some(&self.container.as_ref()?.label)
    }

    pub fn pod(&self) -> Option<&Pod> {
        self.container.as_ref()?.pod.as_ref()
    }
}
