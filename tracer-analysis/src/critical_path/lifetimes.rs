//! Which thread created which, and when each exited.

use anyhow::Result;
use rustc_hash::FxHashMap;

use crate::{Grouping, Selection};
use tracer_format::schema::{Exit, Fork, Nanos, ProcessId};

/// The maximum number of creators that are searched for an ancestor.
pub const MAX_GENERATIONS: usize = 32;

#[derive(Clone, Copy)]
pub struct Creation {
    pub ts: Nanos,
    /// The position of the task that created the thread.
    pub creator: usize,
}

/// The creations and exits of threads. A thread is identified by the position of one of its tasks.
pub struct Lifetimes {
    /// By task: its thread.
    pub threads: Vec<usize>,
    pub creations: FxHashMap<usize, Creation>,
    pub exits: FxHashMap<usize, Nanos>,
}

impl Lifetimes {
    pub fn read(Selection { trace, tasks, .. }: &Selection) -> Result<Self> {
        let threads = tasks.leaders(Grouping::Thread);
        let mut creations = FxHashMap::default();
        let mut exits = FxHashMap::default();
        for fork in trace.rows::<Fork>(None) {
            let Fork { ts, task_id, child_task_id } = fork?;
            let creation = Creation { ts, creator: tasks.position(task_id)? };
            creations.insert(threads[tasks.position(child_task_id)?], creation);
        }
        for exit in trace.rows::<Exit>(None) {
            let Exit { ts, task_id, .. } = exit?;
            exits.insert(threads[tasks.position(task_id)?], ts);
        }
        Ok(Self { threads, creations, exits })
    }

    /// Returns the thread's creation, but only if its creator was created earlier. So a chain of
    /// creators ends, whatever a damaged trace says.
    pub fn creation(&self, thread: usize) -> Option<Creation> {
        let created = |thread| self.creations.get(&thread).map(|creation| (creation.ts, thread));
        self.creations
            .get(&thread)
            .filter(|it| created(self.threads[it.creator]) < created(thread))
            .copied()
    }

    /// Returns the child of `ancestor` that `thread` is or descends from, and when that child was
    /// created.
    pub fn child_toward(&self, ancestor: usize, mut thread: usize) -> Option<(usize, Nanos)> {
        for _ in 0..MAX_GENERATIONS {
            let creation = self.creation(thread)?;
            if self.threads[creation.creator] == ancestor {
                return Some((thread, creation.ts));
            }
            thread = self.threads[creation.creator];
        }
        None
    }
}

/// Maps each process that has children which did not exit to the main thread of the only such
/// child, or to `None` if it has several.
pub fn only_children(
    selection: &Selection,
    lifetimes: &Lifetimes,
) -> FxHashMap<ProcessId, Option<usize>> {
    let mut found = FxHashMap::default();
    for (position, task) in selection.tasks.all().iter().enumerate() {
        let is_live =
            lifetimes.threads[position] == position && !lifetimes.exits.contains_key(&position);
        if let Some(parent) = task.parent_process_id
            && is_live
            && task.pid == task.tid
        {
            found.entry(parent).and_modify(|only| *only = None).or_insert(Some(position));
        }
    }
    found
}
