//! Keeps the tasks, mappings, stacks and frames that later rows may refer to.

use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::schema::{
    Frame, FrameId, Mapping, ProcessId, Referenced, Rows, Stack, StackId, Task, TaskId,
};

/// Tasks are pruned once there are twice as many as were kept the last time, and at least this
/// many.
const MIN_TASKS_TO_PRUNE: usize = 2048;
/// Stacks and frames are pruned by the same rule, by their [`weight`]. This much weight takes about
/// 10 MiB.
const MIN_WEIGHT_TO_PRUNE: usize = 300_000;
/// At most this many mappings are kept for a process, since a JIT can create them without end. By
/// default, the kernel lets a process have fewer than this at once.
const MAX_MAPPINGS: usize = 1 << 16;
/// The weight of a row of `frames` or `stacks`, where one frame id in a stack weighs 1.
const ROW_WEIGHT: usize = 6;

#[derive(Default)]
struct Process {
    /// The latest task of the process's main thread, or else any of its tasks.
    task: Option<TaskId>,
    /// The mappings, by their start address.
    mappings: BTreeMap<i64, Mapping>,
    exited: bool,
}

#[derive(Default)]
pub struct Catalog {
    tasks: FxHashMap<TaskId, Task>,
    processes: FxHashMap<ProcessId, Process>,
    stacks: FxHashMap<StackId, Stack>,
    frames: FxHashMap<FrameId, Frame>,
    kept_tasks: usize,
    /// The weight of the stacks and frames now, and just after they were last pruned.
    weight: (usize, usize),
    /// This counter rises whenever rows are pruned.
    pub(super) generation: u64,
}

impl Catalog {
    /// Adds the definitions in `rows`, and applies their execs and exits.
    pub fn add(&mut self, rows: &Rows) {
        for task in &rows.tasks {
            let process = self.processes.entry(task.process_id).or_default();
            if process.task.is_none() || task.pid == task.tid {
                process.task = Some(task.task_id);
            }
            self.tasks.insert(task.task_id, task.clone());
        }
        for mapping in &rows.mappings {
            let mappings = &mut self.processes.entry(mapping.process_id).or_default().mappings;
            if mappings.len() < MAX_MAPPINGS || mappings.contains_key(&mapping.start) {
                mappings.insert(mapping.start, mapping.clone());
            }
        }
        for task in rows.execs.iter().filter_map(|exec| self.tasks.get(&exec.task_id)) {
            let process = self.processes.entry(task.process_id).or_default();
            process.mappings.retain(|_, mapping| mapping.ts >= task.since);
        }
        let exits = rows.exits.iter().filter(|exit| exit.process_exit);
        for task in exits.filter_map(|exit| self.tasks.get(&exit.task_id)) {
            self.processes.entry(task.process_id).or_default().exited = true;
        }
        self.stacks.extend(rows.stacks.iter().map(|stack| (stack.stack_id, stack.clone())));
        self.frames.extend(rows.frames.iter().map(|frame| (frame.frame_id, frame.clone())));
        self.weight.0 += weight(rows.stacks.iter(), rows.frames.len());
    }

    /// Returns whether it is time to call [`Self::keep_tasks`].
    pub fn has_many_tasks(&self) -> bool {
        self.tasks.len() > MIN_TASKS_TO_PRUNE.max(2 * self.kept_tasks)
    }

    /// Returns whether it is time to call [`Self::keep_stacks`].
    pub fn has_many_stacks(&self) -> bool {
        self.weight.0 > MIN_WEIGHT_TO_PRUNE.max(2 * self.weight.1)
    }

    /// Drops the tasks that are not in `kept`, and the processes that are left without a task.
    pub fn keep_tasks(&mut self, kept: &Referenced) {
        self.tasks.retain(|id, _| kept.tasks.contains(id));
        let remaining =
            FxHashMap::from_iter(self.tasks.values().map(|it| (it.process_id, it.task_id)));
        self.processes.retain(|id, process| {
            let own = process.task.filter(|task| kept.tasks.contains(task));
            process.task = own.or(remaining.get(id).copied());
            if process.exited {
                process.mappings.clear();
            }
            process.task.is_some()
        });
        (self.kept_tasks, self.generation) = (self.tasks.len(), self.generation + 1);
    }

    /// Drops the stacks that are not in `kept`, and the frames that no stack uses any more.
    pub fn keep_stacks(&mut self, kept: &Referenced) {
        self.stacks.retain(|id, _| kept.stacks.contains(id));
        let used = FxHashSet::from_iter(self.stacks.values().flat_map(|stack| &stack.frame_ids));
        self.frames.retain(|id, _| used.contains(id));
        let weight = weight(self.stacks.values(), self.frames.len());
        (self.weight, self.generation) = ((weight, weight), self.generation + 1);
    }

    pub fn task(&self, id: TaskId) -> Option<&Task> {
        self.tasks.get(&id)
    }

    pub(super) fn task_of(&self, process: ProcessId) -> Option<TaskId> {
        self.processes.get(&process)?.task
    }

    pub(super) fn mappings(&self, process: ProcessId) -> impl Iterator<Item = &Mapping> {
        self.processes.get(&process).into_iter().flat_map(|process| process.mappings.values())
    }

    pub(super) fn stack(&self, id: StackId) -> Option<&Stack> {
        self.stacks.get(&id)
    }

    pub(super) fn frame(&self, id: FrameId) -> Option<&Frame> {
        self.frames.get(&id)
    }
}

/// Estimates the memory of these stacks and that many frames, in units of one frame id.
fn weight<'a>(stacks: impl Iterator<Item = &'a Stack>, frames: usize) -> usize {
    stacks.map(|stack| ROW_WEIGHT + stack.frame_ids.len()).sum::<usize>() + ROW_WEIGHT * frames
}
