//! The columns that say which tasks a row is about, and where they run.

use serde::Serialize;

use crate::{Group, Task};
use tracer_format::schema::Name;

#[derive(Clone, Default, Serialize)]
pub struct PodColumns {
    pub pod: Option<Name>,
    pub namespace: Option<Name>,
}

impl PodColumns {
    pub(super) fn of(task: &Task) -> Self {
        let pod = task.pod();
        Self {
            pod: pod.map(|pod| pod.name.clone()),
            namespace: pod.and_then(|pod| pod.namespace.clone()),
        }
    }
}

/// A task's container and pod.
#[derive(Clone, Default, Serialize)]
pub struct Placement {
    pub container: Option<Name>,
    /// The latest id, if the container has restarted.
    pub container_id: Option<Name>,
    #[serde(flatten)]
    pub pod: PodColumns,
    /// The container's label, which is unique in the trace.
    #[serde(skip)]
    pub label: Option<Name>,
}

impl Placement {
    pub(super) fn of(task: &Task) -> Self {
        let container = task.container.as_deref();
        Self {
            container: container.map(|it| it.name.clone()),
            container_id: container.and_then(|it| it.ids.last().cloned()),
            pod: PodColumns::of(task),
            label: task.container_label().cloned(),
        }
    }
}

/// What a text table needs to name a group of tasks in a single cell.
#[derive(Clone, Default)]
pub struct GroupName {
    pub comm: Name,
    /// The pid, if the group has only one process.
    pub pid: Option<i32>,
    /// The tid, if the group has only one thread.
    pub tid: Option<i32>,
    pub threads: u64,
    pub processes: u64,
    /// The end of the label: ` in CONTAINER`, and for a single process its pid in there.
    pub place: String,
}

impl GroupName {
    pub(super) fn of(group: &Group) -> Self {
        let Group { leader, pid, tid, threads, processes, .. } = *group;
        let place = match leader.container_label() {
            _ if pid.is_some() => leader.place(),
            Some(container) => format!(" in {container}"),
            None => String::new(),
        };
        Self { comm: leader.comm.clone(), pid, tid, threads, processes, place }
    }
}
