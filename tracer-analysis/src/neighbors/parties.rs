//! Who counts as one victim or culprit.

use crate::tasks::Tasks;
use crate::{Grouping, Task};
use tracer_format::schema::{Name, ProcessId, ThreadId};

/// A task that is in no such unit goes by the next that it is in: pod, container, process.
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

#[derive(Clone, Copy)]
pub struct Party<'a> {
    pub name: &'a Name,
    /// The task that names it, if it is a process or a thread.
    pub process: Option<&'a Task>,
    /// That of one of its tasks.
    pub position: usize,
}

/// Each party goes by the position of one of its tasks.
pub struct Parties<'a> {
    tasks: &'a Tasks,
    unit: Unit,
    leaders: Vec<usize>,
    processes: Vec<usize>,
}

impl<'a> Parties<'a> {
    pub fn new(tasks: &'a Tasks, unit: Unit) -> Self {
        let leaders = tasks.leaders_by(|position| key(&tasks.all()[position], unit));
        Self { tasks, unit, leaders, processes: tasks.leaders(Grouping::Process) }
    }

    pub fn of(&self, position: usize) -> u32 {
        self.leaders[position] as u32
    }

    pub fn describe(&self, party: u32) -> Party<'a> {
        let (tasks, position) = (self.tasks.all(), party as usize);
        let task = match key(&tasks[position], self.unit) {
            Key::Pod(name) | Key::Container(name) | Key::Cgroup(name) => {
                return Party { name, process: None, position };
            }
            Key::Process(_) => &tasks[self.processes[position]],
            Key::Thread(_) => &tasks[position],
        };
        Party { name: &task.comm, process: Some(task), position }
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
