//! Gathers tasks into the groups that count as one victim or culprit.

use crate::{Grouping, Task, Tasks};
use tracer_format::schema::{Name, ProcessId, ThreadId};

/// What counts as one group. A task in no pod is grouped by its container, and a task in no
/// container or known cgroup by its process.
#[derive(Clone, Copy, PartialEq)]
pub enum Unit {
    Pod,
    Container,
    Cgroup,
    Process,
    Thread,
}

#[derive(PartialEq, Eq, Hash)]
enum Key<'a> {
    Pod(&'a Name),
    Container(&'a Name),
    Cgroup(&'a Name),
    Process(ProcessId),
    Thread(ThreadId),
}

/// The tasks that count as one victim or culprit.
#[derive(Clone, Copy)]
pub struct BlameGroup<'a> {
    pub name: &'a Name,
    /// The task that gives the group its name, if the group is a process or a thread.
    pub process: Option<&'a Task>,
    /// The position of one of the group's tasks.
    pub position: usize,
}

/// The group of every task. A group's id is the position of one of its tasks.
pub struct BlameGroups<'a> {
    tasks: &'a Tasks,
    unit: Unit,
    leaders: Vec<usize>,
    processes: Vec<usize>,
}

impl<'a> BlameGroups<'a> {
    pub fn new(tasks: &'a Tasks, unit: Unit) -> Self {
        let leaders = tasks.leaders_by(|position| key(&tasks.all()[position], unit));
        Self { tasks, unit, leaders, processes: tasks.leaders(Grouping::Process) }
    }

    /// Returns the id of the group that has the task at this position.
    pub fn of(&self, position: usize) -> u32 {
        self.leaders[position] as u32
    }

    pub fn describe(&self, group: u32) -> BlameGroup<'a> {
        let tasks = self.tasks.all();
        let position = group as usize;
        let task = match key(&tasks[position], self.unit) {
            Key::Pod(name) | Key::Container(name) | Key::Cgroup(name) => {
                return BlameGroup { name, process: None, position };
            }
            Key::Process(_) => &tasks[self.processes[position]],
            Key::Thread(_) => &tasks[position],
        };
        BlameGroup { name: &task.comm, process: Some(task), position }
    }
}

fn key(task: &Task, unit: Unit) -> Key<'_> {
    let container = task.container_label().map(Key::Container);
    let key = match unit {
        Unit::Pod => task.pod().map(|pod| Key::Pod(&pod.label)).or(container),
        Unit::Container => container,
        Unit::Cgroup => task.cgroup.as_ref().map(Key::Cgroup),
        Unit::Process => None,
        Unit::Thread => Some(Key::Thread(task.thread_id)),
    };
    key.unwrap_or(Key::Process(task.process_id))
}
