//! Numbers and names for threads. Viewers know a thread by its tid alone, so each needs its own.

use anyhow::Result;
use rustc_hash::FxHashMap;

use crate::export::printable;
use crate::{Grouping, Selection};
use tracer_format::schema::TaskId;

/// An id that is used again has this added to it, once more each time. `PID_MAX_LIMIT` is less.
const REUSE: i32 = 10_000_000;
/// Tasks that have no id, or one that was used too often, are numbered from here.
const NAMELESS: i32 = 1_000_000_000;
/// No thread or process has a number from here on.
pub const UNUSED_IDS: i32 = 1_500_000_000;

pub struct Actor {
    pub pid: i32,
    pub tid: i32,
    pub name: String,
}

pub struct Cast<'a> {
    selection: &'a Selection,
    /// By the position of each task.
    tids: Vec<i32>,
    threads: FxHashMap<i32, Actor>,
    processes: FxHashMap<i32, String>,
}

#[derive(Default)]
struct Numbers {
    uses: FxHashMap<i32, i32>,
    nameless: i32,
}

impl Numbers {
    fn take(&mut self, id: Option<i32>) -> i32 {
        if let Some(id) = id.filter(|id| (1..REUSE).contains(id)) {
            let uses = self.uses.entry(id).or_default();
            if *uses < NAMELESS / REUSE {
                *uses += 1;
                return id + (*uses - 1) * REUSE;
            }
        }
        self.nameless += 1;
        NAMELESS + self.nameless
    }
}

impl<'a> Cast<'a> {
    pub fn new(selection: &'a Selection) -> Self {
        let tasks = selection.tasks.all();
        let [threads, processes] =
            [Grouping::Thread, Grouping::Process].map(|by| selection.tasks.leaders(by));
        let mut cast = Self {
            selection,
            tids: Vec::new(),
            threads: FxHashMap::default(),
            processes: FxHashMap::default(),
        };
        let mut numbers = Numbers::default();
        let (mut pids, mut tids) = (FxHashMap::default(), FxHashMap::default());
        for (thread, process) in threads.into_iter().zip(processes) {
            let (thread, main) = (&tasks[thread], &tasks[process]);
            let pid = *pids.entry(process).or_insert_with(|| {
                let pid = numbers.take(main.pid);
                let place = main.container_label().map(|it| format!(" in {it}"));
                let name = format!("{}{}", main.comm, place.unwrap_or_default());
                cast.processes.insert(pid, printable(&name).into());
                pid
            });
            let tid = *tids.entry(thread.thread_id).or_insert_with(|| {
                let is_main = thread.thread_id == main.thread_id && main.tid == main.pid;
                let tid = if is_main { pid } else { numbers.take(thread.tid) };
                cast.threads.insert(tid, Actor { pid, tid, name: printable(&thread.comm).into() });
                tid
            });
            cast.tids.push(tid);
        }
        cast
    }

    /// A task's thread, and whether the filter chose the task.
    pub fn of(&self, id: TaskId) -> Result<(&Actor, bool)> {
        let tasks = &self.selection.tasks;
        let position = tasks.position(id)?;
        Ok((self.thread(self.tids[position]), tasks.all()[position].chosen))
    }

    /// The number must be an [`Actor`]'s.
    pub fn thread(&self, tid: i32) -> &Actor {
        &self.threads[&tid]
    }

    /// The number must be an [`Actor`]'s.
    pub fn process_name(&self, pid: i32) -> &str {
        &self.processes[&pid]
    }
}
