//! Which thread made which, and when each ended.

use anyhow::Result;
use rustc_hash::FxHashMap;

use crate::{Grouping, Selection};
use tracer_format::schema::{Exit, Fork, Nanos, ProcessId};

/// How far up a line of creators is searched.
const GENERATIONS: usize = 32;

#[derive(Clone, Copy)]
pub struct Birth {
    pub ts: Nanos,
    pub creator: usize,
}

/// A thread goes by the position of one of its tasks.
pub struct Lives {
    /// By task.
    pub threads: Vec<usize>,
    pub births: FxHashMap<usize, Birth>,
    pub exits: FxHashMap<usize, Nanos>,
}

impl Lives {
    pub fn read(Selection { trace, tasks, .. }: &Selection) -> Result<Self> {
        let threads = tasks.leaders(Grouping::Thread);
        let (mut births, mut exits) = (FxHashMap::default(), FxHashMap::default());
        for fork in trace.rows::<Fork>(None) {
            let Fork { ts, task_id, child_task_id } = fork?;
            let birth = Birth { ts, creator: tasks.position(task_id)? };
            births.insert(threads[tasks.position(child_task_id)?], birth);
        }
        for exit in trace.rows::<Exit>(None) {
            let Exit { ts, task_id, .. } = exit?;
            exits.insert(threads[tasks.position(task_id)?], ts);
        }
        Ok(Self { threads, births, exits })
    }

    /// Only one whose creator was born earlier, so that a line of them ends whatever the trace says.
    pub fn birth(&self, thread: usize) -> Option<Birth> {
        let born = |thread| self.births.get(&thread).map(|birth| (birth.ts, thread));
        self.births.get(&thread).filter(|it| born(self.threads[it.creator]) < born(thread)).copied()
    }

    /// The child of `ancestor` that `thread` is or descends from, and when that was born.
    pub fn line(&self, ancestor: usize, mut thread: usize) -> Option<(usize, Nanos)> {
        for _ in 0..GENERATIONS {
            let birth = self.birth(thread)?;
            if self.threads[birth.creator] == ancestor {
                return Some((thread, birth.ts));
            }
            thread = self.threads[birth.creator];
        }
        None
    }
}

/// By process, if it has children that did not exit: the first thread of the only one.
pub fn only_children(selection: &Selection, lives: &Lives) -> FxHashMap<ProcessId, Option<usize>> {
    let mut found = FxHashMap::default();
    for (position, task) in selection.tasks.all().iter().enumerate() {
        let is_live = lives.threads[position] == position && !lives.exits.contains_key(&position);
        if let Some(parent) = task.parent_process_id.filter(|_| is_live && task.pid == task.tid) {
            found.entry(parent).and_modify(|only| *only = None).or_insert(Some(position));
        }
    }
    found
}
