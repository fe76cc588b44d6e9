//! Reads all tasks of a trace, marks those that the filter chooses, and gathers them into groups.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::Hash;

use anyhow::{Context, Result};
use rustc_hash::{FxHashMap, FxHashSet};

use super::containers::{self, ContainerIndex};
use super::filter::Filter;
use super::task::Task;
use super::window::Window;
use tracer_format::schema::{self, Nanos, TaskId};
use tracer_format::store::Trace;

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
    /// The tasks of one container. All tasks that are in no container make one group.
    Container,
    /// The tasks of one pod. All tasks that are in no pod make one group.
    Pod,
}

/// The tasks that make one row of a result.
#[derive(Clone)]
pub struct Group<'a> {
    /// The task that gives the group its name.
    pub leader: &'a Task,
    /// The leader's position, which identifies the group within its grouping.
    pub position: usize,
    /// The pid, if the group has only one process.
    pub pid: Option<i32>,
    /// The tid, if the group has only one thread.
    pub tid: Option<i32>,
    pub threads: u64,
    pub processes: u64,
}

/// Every task of a trace. A task's *position* is its index in [`Self::all`], so data about tasks
/// fits in a plain vector.
pub struct Tasks {
    all: Vec<Task>,
    positions: FxHashMap<TaskId, usize>,
    /// The end of the window. A name that a task took after it is used only if no earlier name is
    /// known.
    until: Nanos,
}

impl Tasks {
    pub fn read(trace: &Trace, window: &Window, filter: &Filter) -> Result<Self> {
        let mut tasks =
            Self { all: Vec::new(), positions: FxHashMap::default(), until: window.bounds.end };
        let mut container_index = ContainerIndex::default();
        let mut container_indexes = Vec::new();
        for row in trace.rows::<schema::Task>(None) {
            let row = row?;
            container_indexes.push(container_index.add(&row));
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
        let containers = container_index.finish();
        for (task, place) in tasks.all.iter_mut().zip(container_indexes) {
            task.container = place.map(|place| containers[place].clone());
        }
        let mut named = BTreeSet::new();
        for wanted in &filter.containers {
            named.extend(containers::find(&containers, wanted)?);
        }
        filter.pods.iter().try_for_each(|wanted| containers::find_pod(&containers, wanted))?;
        let is_in_chosen_container = |task: &Task| {
            let in_pod = |wanted: &String| task.pod().is_some_and(|pod| *pod.label == **wanted);
            (named.is_empty() || task.container_label().is_some_and(|it| named.contains(&**it)))
                && (filter.pods.is_empty() || filter.pods.iter().any(in_pod))
        };
        // A filter on a process's name chooses all its threads, whatever their own names are.
        for (position, process) in tasks.leaders(Grouping::Process).into_iter().enumerate() {
            let task = &tasks.all[position];
            let process = &tasks.all[process];
            tasks.all[position].chosen = filter.matches_pid(task.pid)
                && is_in_chosen_container(task)
                && (filter.matches_comm(&task.comm) || filter.matches_comm(&process.comm));
        }
        Ok(tasks)
    }

    pub(super) fn leave_out_recorder(&mut self) {
        self.all.iter_mut().for_each(|task| task.chosen &= !task.recorder);
    }

    pub fn all(&self) -> &[Task] {
        &self.all
    }

    #[inline]
    pub fn position(&self, id: TaskId) -> Result<usize> {
        // A recorder assigns task ids in order, so the position can usually be computed without a
        // lookup.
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

    /// Returns the task's position if it passes the filter.
    pub fn chosen(&self, id: TaskId) -> Result<Option<usize>> {
        Ok(Some(self.position(id)?).filter(|&position| self.all[position].chosen))
    }

    /// Returns, for each task, the position of its group's leader.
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

    /// Does the same for the groups of tasks with equal keys. The leader is preferably a main
    /// thread, then named before the window's end, then chosen, then the latest.
    pub(crate) fn leaders_by<K: Eq + Hash>(&self, key: impl Fn(usize) -> K) -> Vec<usize> {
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

    /// Returns the groups of the chosen tasks, including tasks that did nothing in the window.
    pub fn groups(&self, grouping: Grouping) -> impl Iterator<Item = Group<'_>> {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for (position, leader) in self.leaders(grouping).into_iter().enumerate() {
            if self.all[position].chosen {
                groups.entry(leader).or_default().push(position);
            }
        }
        groups.into_iter().map(|(leader, members)| self.group(leader, &members))
    }

    /// Builds the group that has this leader and these members.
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
