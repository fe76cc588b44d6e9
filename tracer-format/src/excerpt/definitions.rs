//! Adds to some rows the tasks, stacks and frames that they refer to.

use super::catalog::Catalog;
use crate::schema::{FrameId, IdSet, Nanos, ProcessId, Referenced, Rows, StackId, TaskId};

/// The ids that one excerpt has defined so far.
#[derive(Default)]
pub struct Excerpt {
    tasks: IdSet,
    processes: IdSet,
    stacks: IdSet,
    frames: IdSet,
    /// The catalog's generation when the ids that it has pruned were last dropped from these sets.
    generation: u64,
}

impl Excerpt {
    pub fn has_task(&self, task: TaskId) -> bool {
        self.tasks.contains(task.0)
    }

    /// Replaces the tasks, stacks and frames in `rows` with those that `rows` or `also` refer to
    /// and that this excerpt has not defined yet. A row of `tasks` counts as a reference to that
    /// task. Pass `rows` to [`Catalog::add`] first.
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

    /// Defines the `wanted` tasks, and a task for each of their ancestors. A parent that the
    /// catalog lacks becomes NULL.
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

/// Adds these tasks to `rows`, with the mappings that their processes had `before` that time.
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
