//! Who the rows of a trace are about: which tasks were asked for, and what to call them.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::Hash;
use std::sync::Arc;

use anyhow::{Context, Result};
use rustc_hash::{FxHashMap, FxHashSet};

use super::Window;
use super::containers::{self, Census, Container, Pod};
use tracer_format::schema::{self, Name, Nanos, ProcessId, TaskId, ThreadId};
use tracer_format::store::Trace;

/// The kernel keeps `TASK_COMM_LEN - 1` bytes of a name.
const COMM_BYTES: usize = 15;

/// Chooses victims, never culprits. An empty list chooses all.
#[derive(Default)]
pub struct Filter {
    pub pids: Vec<i32>,
    pub comms: Vec<String>,
    /// Names, labels or the beginnings of ids.
    pub containers: Vec<String>,
    /// Each as `NAMESPACE/NAME`.
    pub pods: Vec<String>,
}

impl Filter {
    pub fn is_empty(&self) -> bool {
        self.pids.is_empty() && self.comms.is_empty() && !self.names_containers()
    }

    pub fn names_containers(&self) -> bool {
        !(self.containers.is_empty() && self.pods.is_empty())
    }

    pub fn takes_pid(&self, pid: Option<i32>) -> bool {
        self.pids.is_empty() || pid.is_some_and(|pid| self.pids.contains(&pid))
    }

    pub fn takes_comm(&self, comm: &str) -> bool {
        let is_it = |wanted: &String| wanted == comm || wanted.get(..COMM_BYTES) == Some(comm);
        self.comms.is_empty() || self.comms.iter().any(is_it)
    }
}

/// What analyses need of a row of `tasks`.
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
    /// For a program that has no exec in the trace. See [`super::titles`].
    pub command: Option<Name>,
    pub kernel_thread: bool,
    pub cgroup: Option<Name>,
    pub container: Option<Arc<Container>>,
    /// It is a thread of the recorder that made the trace.
    pub recorder: bool,
    /// It passes the filter.
    pub chosen: bool,
}

impl Task {
    /// `worker 4250`, or `postgres 4250 in db (pid 87 there)`.
    pub fn label(&self) -> String {
        let id = self.tid.map(|tid| format!(" {tid}"));
        format!("{}{}{}", self.comm, id.unwrap_or_default(), self.place())
    }

    /// `postgres in db`, for a name that stands for several threads.
    pub fn label_without_ids(&self) -> String {
        let place = self.container_label().map(|container| format!(" in {container}"));
        format!("{}{}", self.comm, place.unwrap_or_default())
    }

    /// The pid that the process knows itself by, where that is another.
    pub fn own_pid(&self) -> Option<i32> {
        self.ns_pid.filter(|&own| self.pid.is_some_and(|pid| pid != own))
    }

    /// What follows its name and id: its container, and the pid that its own logs show.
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

/// How tasks are gathered into the rows of a result.
#[derive(Clone, Copy)]
pub enum Grouping {
    Thread,
    /// The threads of one process that share a name.
    Pool,
    Process,
    /// The processes that share a name and a container.
    Command,
    /// The threads that share a name and a container, in any process.
    Name,
    /// The tasks that are in none make one group, here and for pods.
    Container,
    Pod,
}

#[derive(Clone)]
pub struct Group<'a> {
    /// The task that gives the group its name.
    pub leader: &'a Task,
    /// The leader's, which tells the groups of one grouping apart.
    pub position: usize,
    /// Known if the group has only one.
    pub pid: Option<i32>,
    /// Known if the group has only one.
    pub tid: Option<i32>,
    pub threads: u64,
    pub processes: u64,
}

/// Every task of a trace, each at a position that can index a plain vector.
pub struct Tasks {
    all: Vec<Task>,
    positions: FxHashMap<TaskId, usize>,
    /// Names taken from this time on are not used where an earlier one is known.
    until: Nanos,
}

impl Tasks {
    pub fn read(trace: &Trace, window: &Window, filter: &Filter) -> Result<Self> {
        let mut tasks =
            Self { all: Vec::new(), positions: FxHashMap::default(), until: window.bounds.end };
        let (mut census, mut places) = (Census::default(), Vec::new());
        for row in trace.rows::<schema::Task>(None) {
            let row = row?;
            places.push(census.note(&row));
            tasks.positions.insert(row.task_id, tasks.all.len());
            tasks.all.push(Task {
                task_id: row.task_id,
                thread_id: row.thread_id,
                process_id: row.process_id,
                parent_process_id: row.parent_process_id,
                since: row.since,
                pid: row.pid,
                tid: row.tid,
                ns_pid: row.ns_pid,
                comm: row.comm,
                command: row.command,
                kernel_thread: row.kernel_thread == Some(true),
                cgroup: row.cgroup,
                container: None,
                recorder: false,
                chosen: false,
            });
        }
        super::recorder::mark(trace, &mut tasks.all);
        let containers = census.finish();
        for (task, place) in tasks.all.iter_mut().zip(places) {
            task.container = place.map(|place| containers[place].clone());
        }
        let mut named = BTreeSet::new();
        for wanted in &filter.containers {
            named.extend(containers::find(&containers, wanted)?);
        }
        filter.pods.iter().try_for_each(|wanted| containers::find_pod(&containers, wanted))?;
        let is_placed = |task: &Task| {
            let in_pod = |wanted: &String| task.pod().is_some_and(|pod| *pod.label == **wanted);
            (named.is_empty() || task.container_label().is_some_and(|it| named.contains(&**it)))
                && (filter.pods.is_empty() || filter.pods.iter().any(in_pod))
        };
        // A process's name chooses all its threads, whatever they call themselves.
        for (position, process) in tasks.leaders(Grouping::Process).into_iter().enumerate() {
            let (task, process) = (&tasks.all[position], &tasks.all[process]);
            tasks.all[position].chosen = filter.takes_pid(task.pid)
                && is_placed(task)
                && (filter.takes_comm(&task.comm) || filter.takes_comm(&process.comm));
        }
        Ok(tasks)
    }

    pub fn leave_out_recorder(&mut self) {
        self.all.iter_mut().for_each(|task| task.chosen &= !task.recorder);
    }

    pub fn all(&self) -> &[Task] {
        &self.all
    }

    #[inline]
    pub fn position(&self, id: TaskId) -> Result<usize> {
        // A recorder numbers them in order.
        let guess = id.0.wrapping_sub(self.all.first().map_or(0, |first| first.task_id.0)) as usize;
        match self.all.get(guess) {
            Some(task) if task.task_id == id && self.positions.len() == self.all.len() => Ok(guess),
            _ => self.look_up(id),
        }
    }

    fn look_up(&self, id: TaskId) -> Result<usize> {
        self.positions.get(&id).copied().with_context(|| {
            format!("the trace is damaged: task_id {} is not in tasks; try `tracer check`", id.0)
        })
    }

    /// The position of a task that passes the filter.
    pub fn chosen(&self, id: TaskId) -> Result<Option<usize>> {
        Ok(Some(self.position(id)?).filter(|&position| self.all[position].chosen))
    }

    /// For each task, the position of the one that names its group.
    pub fn leaders(&self, grouping: Grouping) -> Vec<usize> {
        let name =
            |position: usize| (&self.all[position].comm, self.all[position].container_label());
        match grouping {
            Grouping::Thread => self.leaders_by(|position| self.all[position].thread_id),
            Grouping::Process => self.leaders_by(|position| self.all[position].process_id),
            Grouping::Pool => self
                .leaders_by(|position| (self.all[position].process_id, &self.all[position].comm)),
            Grouping::Name => self.leaders_by(name),
            Grouping::Command => {
                let processes = self.leaders(Grouping::Process);
                self.leaders_by(|position| name(processes[position]))
            }
            Grouping::Container => self.leaders_by(|position| self.all[position].container_label()),
            Grouping::Pod => {
                self.leaders_by(|position| self.all[position].pod().map(|pod| &pod.label))
            }
        }
    }

    /// The leader is the main thread, as last named in the window; a chosen row comes first.
    pub(super) fn leaders_by<K: Eq + Hash>(&self, key: impl Fn(usize) -> K) -> Vec<usize> {
        let rank = |position: usize| {
            let task = &self.all[position];
            (task.pid == task.tid, task.since < self.until, task.chosen, task.since, position)
        };
        let mut leaders = FxHashMap::default();
        for position in 0..self.all.len() {
            let leader = leaders.entry(key(position)).or_insert(position);
            if rank(position) > rank(*leader) {
                *leader = position;
            }
        }
        (0..self.all.len()).map(|position| leaders[&key(position)]).collect()
    }

    /// The chosen tasks, whatever they did.
    pub fn groups(&self, grouping: Grouping) -> impl Iterator<Item = Group<'_>> {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for (position, leader) in self.leaders(grouping).into_iter().enumerate() {
            if self.all[position].chosen {
                groups.entry(leader).or_default().push(position);
            }
        }
        groups.into_iter().map(|(leader, members)| self.group(leader, &members))
    }

    /// The group of a leader and the given members.
    pub fn group(&self, leader: usize, members: &[usize]) -> Group<'_> {
        let members = || members.iter().map(|&position| &self.all[position]);
        let threads: FxHashSet<_> = members().map(|task| task.thread_id).collect();
        let processes: FxHashSet<_> = members().map(|task| task.process_id).collect();
        Group {
            leader: &self.all[leader],
            position: leader,
            pid: members().next().filter(|_| processes.len() == 1).and_then(|task| task.pid),
            tid: members().next().filter(|_| threads.len() == 1).and_then(|task| task.tid),
            threads: threads.len() as u64,
            processes: processes.len() as u64,
        }
    }
}
