//! Who the rows of a trace are about: which tasks were asked for, and what to call them.

use std::hash::Hash;

use anyhow::{Context, Result};
use rustc_hash::{FxHashMap, FxHashSet};

use super::Window;
use crate::schema::{self, Name, Nanos, ProcessId, TaskId, ThreadId};
use crate::store::Trace;

/// The kernel keeps `TASK_COMM_LEN - 1` bytes of a name.
const COMM_BYTES: usize = 15;

/// Chooses victims, never culprits. An empty list chooses all.
#[derive(Default)]
pub struct Filter {
    pub pids: Vec<i32>,
    pub comms: Vec<String>,
}

impl Filter {
    pub fn is_empty(&self) -> bool {
        self.pids.is_empty() && self.comms.is_empty()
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
    pub thread_id: ThreadId,
    pub process_id: ProcessId,
    pub parent_process_id: Option<ProcessId>,
    pub since: Nanos,
    pub pid: Option<i32>,
    pub tid: Option<i32>,
    pub comm: Name,
    /// It passes the filter.
    pub chosen: bool,
}

/// How tasks are gathered into the rows of a result.
#[derive(Clone, Copy)]
pub enum Grouping {
    Thread,
    /// The threads of one process that share a name.
    Pool,
    Process,
    /// The processes that share a name.
    Command,
    /// The threads that share a name, in any process.
    Name,
}

#[derive(Clone)]
pub struct Group<'a> {
    /// The task that gives the group its name.
    pub leader: &'a Task,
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
        for row in trace.rows::<schema::Task>(None) {
            let row = row?;
            tasks.positions.insert(row.task_id, tasks.all.len());
            tasks.all.push(Task {
                thread_id: row.thread_id,
                process_id: row.process_id,
                parent_process_id: row.parent_process_id,
                since: row.since,
                pid: row.pid,
                tid: row.tid,
                comm: row.comm,
                chosen: false,
            });
        }
        // A process's name chooses all its threads, whatever they call themselves.
        for (position, process) in tasks.leaders(Grouping::Process).into_iter().enumerate() {
            let (task, process) = (&tasks.all[position], &tasks.all[process]);
            tasks.all[position].chosen = filter.takes_pid(task.pid)
                && (filter.takes_comm(&task.comm) || filter.takes_comm(&process.comm));
        }
        Ok(tasks)
    }

    pub fn all(&self) -> &[Task] {
        &self.all
    }

    pub fn position(&self, id: TaskId) -> Result<usize> {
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
        match grouping {
            Grouping::Thread => self.leaders_by(|position| self.all[position].thread_id),
            Grouping::Process => self.leaders_by(|position| self.all[position].process_id),
            Grouping::Pool => self
                .leaders_by(|position| (self.all[position].process_id, &self.all[position].comm)),
            Grouping::Name => self.leaders_by(|position| &self.all[position].comm),
            Grouping::Command => {
                let processes = self.leaders(Grouping::Process);
                self.leaders_by(|position| &self.all[processes[position]].comm)
            }
        }
    }

    /// The leader is the main thread, as last named in the window; a chosen row comes first.
    fn leaders_by<K: Eq + Hash>(&self, key: impl Fn(usize) -> K) -> Vec<usize> {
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

    /// The group of a leader and the given members.
    pub fn group(&self, leader: usize, members: &[usize]) -> Group<'_> {
        let members = || members.iter().map(|&position| &self.all[position]);
        let threads: FxHashSet<_> = members().map(|task| task.thread_id).collect();
        let processes: FxHashSet<_> = members().map(|task| task.process_id).collect();
        Group {
            leader: &self.all[leader],
            pid: members().next().filter(|_| processes.len() == 1).and_then(|task| task.pid),
            tid: members().next().filter(|_| threads.len() == 1).and_then(|task| task.tid),
            threads: threads.len() as u64,
            processes: processes.len() as u64,
        }
    }
}
