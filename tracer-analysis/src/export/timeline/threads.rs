//! Gives each thread and process of a trace a unique id and a name.
//!
//! Viewers identify a thread by its tid alone. The kernel reuses tids and some tasks have none, so
//! the ids in a trace cannot be exported as they are.

use anyhow::Result;
use rustc_hash::FxHashMap;

use crate::export::names::printable;
use crate::{Grouping, Selection};
use tracer_format::schema::TaskId;

/// This is added to an id once for each time that it was used before. It exceeds the kernel's
/// `PID_MAX_LIMIT`, so the sum is no real id.
const REUSE_OFFSET: i32 = 10_000_000;
/// Tasks that have no id, or an id that was reused too often, are numbered upwards from here.
const FIRST_MADE_UP_ID: i32 = 1_000_000_000;
/// No thread or process gets this id or a higher one, so a format may use those for its own tracks.
pub const FIRST_UNUSED_ID: i32 = 1_500_000_000;

pub struct ExportedThread {
    pub pid: i32,
    pub tid: i32,
    pub name: String,
}

pub struct ExportedThreads<'a> {
    selection: &'a Selection,
    /// The exported tid of each task, indexed by the task's position in the selection.
    tids: Vec<i32>,
    threads: FxHashMap<i32, ExportedThread>,
    processes: FxHashMap<i32, String>,
}

#[derive(Default)]
struct IdAllocator {
    /// How often each real id has been allocated.
    uses: FxHashMap<i32, i32>,
    /// How many ids have been made up.
    made_up: i32,
}

impl IdAllocator {
    fn allocate(&mut self, id: Option<i32>) -> i32 {
        if let Some(id) = id.filter(|id| (1..REUSE_OFFSET).contains(id)) {
            let uses = self.uses.entry(id).or_default();
            if *uses < FIRST_MADE_UP_ID / REUSE_OFFSET {
                *uses += 1;
                return id + (*uses - 1) * REUSE_OFFSET;
            }
        }
        self.made_up += 1;
        FIRST_MADE_UP_ID + self.made_up
    }
}

impl<'a> ExportedThreads<'a> {
    pub fn new(selection: &'a Selection) -> Self {
        let tasks = selection.tasks.all();
        let [thread_leaders, process_leaders] =
            [Grouping::Thread, Grouping::Process].map(|by| selection.tasks.leaders(by));
        let mut exported = Self {
            selection,
            tids: Vec::new(),
            threads: FxHashMap::default(),
            processes: FxHashMap::default(),
        };
        let mut ids = IdAllocator::default();
        let mut pids = FxHashMap::default();
        let mut tids = FxHashMap::default();
        for (thread, process) in thread_leaders.into_iter().zip(process_leaders) {
            let thread = &tasks[thread];
            let main = &tasks[process];
            let pid = *pids.entry(process).or_insert_with(|| {
                let pid = ids.allocate(main.pid);
                let place = main.container_label().map(|it| format!(" in {it}"));
                let name = format!("{}{}", main.comm, place.unwrap_or_default());
                exported.processes.insert(pid, printable(&name).into());
                pid
            });
            let tid = *tids.entry(thread.thread_id).or_insert_with(|| {
                let is_main = thread.thread_id == main.thread_id && main.tid == main.pid;
                let tid = if is_main { pid } else { ids.allocate(thread.tid) };
                exported
                    .threads
                    .insert(tid, ExportedThread { pid, tid, name: printable(&thread.comm).into() });
                tid
            });
            exported.tids.push(tid);
        }
        exported
    }

    /// Returns a task's thread, and whether the filter selects the task.
    pub fn of_task(&self, id: TaskId) -> Result<(&ExportedThread, bool)> {
        let tasks = &self.selection.tasks;
        let position = tasks.position(id)?;
        Ok((self.thread(self.tids[position]), tasks.all()[position].chosen))
    }

    /// `tid` must come from an [`ExportedThread`].
    pub fn thread(&self, tid: i32) -> &ExportedThread {
        &self.threads[&tid]
    }

    /// `pid` must come from an [`ExportedThread`].
    pub fn process_name(&self, pid: i32) -> &str {
        &self.processes[&pid]
    }
}
