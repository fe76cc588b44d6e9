//! Cuts self-contained stretches out of the model's endless rows: parts, the flight recorder's
//! blocks, incidents, the stream. No clock and no I/O.
//!
//! The model names each task, stack and frame once. A [`Catalog`] keeps those rows for as long as
//! they may be named again, and an [`Excerpt`] copies each in front of its first use there.

mod catalog;
mod slice;
mod unended;

pub use catalog::Catalog;
pub use slice::{Cut, Slice, Sliced};
pub use unended::OpenRowTracker;

use crate::schema::{FrameId, IdSet, Nanos, ProcessId, Referenced, Rows, StackId, TaskId};

/// The ids that one self-contained run of rows has defined so far.
#[derive(Default)]
pub struct Excerpt {
    tasks: IdSet,
    processes: IdSet,
    stacks: IdSet,
    frames: IdSet,
    /// That of the catalog, when ids that cannot come again were last dropped.
    generation: u64,
}

impl Excerpt {
    pub fn has_task(&self, task: TaskId) -> bool {
        self.tasks.contains(task.0)
    }

    /// Leaves `rows` with just the tasks, stacks and frames that are new here and that they, or
    /// `also`, name. A task's row counts as naming it. The catalog has noted `rows`.
    pub fn complete(&mut self, rows: &mut Rows, mut also: Referenced, catalog: &Catalog) {
        if std::mem::replace(&mut self.generation, catalog.generation) != catalog.generation {
            self.tasks.retain(|id| catalog.task(TaskId(id)).is_some());
            self.processes.retain(|id| catalog.task_of(ProcessId(id)).is_some());
            self.stacks.retain(|id| catalog.stack(StackId(id)).is_some());
            self.frames.retain(|id| catalog.frame(FrameId(id)).is_some());
        }
        also.add(rows);
        also.tasks.extend(rows.tasks.drain(..).map(|task| task.task_id));
        rows.mappings.retain(|mapping| {
            let task = catalog.task_of(mapping.process_id);
            also.tasks.extend(task.filter(|_| !self.processes.contains(mapping.process_id.0)));
            task.is_some()
        });
        self.add_tasks(Vec::from_iter(also.tasks), rows, catalog);

        (rows.stacks, rows.frames) = Default::default();
        let mut stacks =
            Vec::from_iter(also.stacks.into_iter().filter(|id| self.stacks.insert(id.0)));
        stacks.sort_unstable();
        for stack in stacks.into_iter().filter_map(|id| catalog.stack(id)) {
            let new = stack.frame_ids.iter().filter(|id| self.frames.insert(id.0));
            rows.frames.extend(new.filter_map(|&id| catalog.frame(id)).cloned());
            rows.stacks.push(stack.clone());
        }
    }

    fn add_tasks(&mut self, mut wanted: Vec<TaskId>, rows: &mut Rows, catalog: &Catalog) {
        while let Some(id) = wanted.pop() {
            let Some(task) = self.tasks.insert(id.0).then(|| catalog.task(id)).flatten() else {
                continue;
            };
            let mut task = task.clone();
            self.processes.insert(task.process_id.0);
            if let Some(parent) = task.parent_process_id.filter(|id| !self.processes.contains(id.0))
            {
                let known = catalog.task_of(parent);
                task.parent_process_id = known.map(|_| parent);
                wanted.extend(known);
            }
            rows.tasks.push(task);
        }
        rows.tasks.sort_unstable_by_key(|task| task.task_id);
    }
}

/// Adds these tasks to `rows`, with what their processes had mapped `before` that time.
pub fn define_tasks(tasks: &[TaskId], before: Nanos, rows: &mut Rows, catalog: &Catalog) {
    let mut seen = IdSet::default();
    for task in tasks.iter().filter_map(|&id| catalog.task(id)) {
        if seen.insert(task.process_id.0) {
            let mappings = catalog.mappings(task.process_id).filter(|mapping| mapping.ts < before);
            rows.mappings.extend(mappings.cloned());
        }
        rows.tasks.push(task.clone());
    }
}
