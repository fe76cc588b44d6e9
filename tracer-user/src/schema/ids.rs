//! Sets of ids.

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Rows, StackId, TaskId, Wait};

/// One bit an id when they are dense, as the recorder's are.
#[derive(Default)]
pub struct IdSet(FxHashMap<i64, u64>);

impl IdSet {
    /// Whether `id` is new.
    #[inline]
    pub fn insert(&mut self, id: i64) -> bool {
        let (word, bit) = (self.0.entry(id >> 6).or_default(), 1 << (id & 63));
        let new = *word & bit == 0;
        *word |= bit;
        new
    }

    pub fn contains(&self, id: i64) -> bool {
        self.0.get(&(id >> 6)).is_some_and(|word| word >> (id & 63) & 1 == 1)
    }

    pub fn retain(&mut self, keep: impl Fn(i64) -> bool) {
        self.0.retain(|index, word| {
            let kept = (0..64).filter(|bit| *word >> bit & 1 == 1 && keep(index << 6 | bit));
            *word = kept.map(|bit| 1 << bit).sum();
            *word != 0
        });
    }

    /// In ascending order.
    pub fn without(&self, other: &Self) -> impl Iterator<Item = i64> + use<> {
        let mut words: Vec<_> = (self.0.iter())
            .map(|(&index, word)| (index, word & !other.0.get(&index).unwrap_or(&0)))
            .filter(|&(_, word)| word != 0)
            .collect();
        words.sort_unstable();
        words.into_iter().flat_map(|(index, word)| {
            (0..64).filter(move |bit| word >> bit & 1 == 1).map(move |bit| index << 6 | bit)
        })
    }
}

/// The tasks and stacks that some rows name.
#[derive(Default)]
pub struct Referenced {
    pub tasks: FxHashSet<TaskId>,
    pub stacks: FxHashSet<StackId>,
}

impl Referenced {
    pub fn add_wait(&mut self, wait: &Wait) {
        self.tasks.insert(wait.task_id);
        self.tasks.extend(wait.prev_task_id);
        self.tasks.extend(wait.waker_task_id);
        self.stacks.extend(wait.stack_id);
    }

    pub fn add(&mut self, rows: &Rows) {
        rows.waits.iter().for_each(|wait| self.add_wait(wait));
        self.stacks.extend(rows.samples.iter().filter_map(|sample| sample.stack_id));
        let mut add = |task| _ = self.tasks.insert(task);
        rows.runs.iter().for_each(|run| add(run.task_id));
        rows.forks.iter().flat_map(|fork| [fork.task_id, fork.child_task_id]).for_each(&mut add);
        rows.execs.iter().for_each(|exec| add(exec.task_id));
        rows.titles.iter().for_each(|title| add(title.task_id));
        rows.exits.iter().for_each(|exit| add(exit.task_id));
        rows.samples.iter().for_each(|sample| add(sample.task_id));
        rows.calls.iter().for_each(|call| add(call.task_id));
        rows.calls.iter().filter_map(|call| call.end_task_id).for_each(&mut add);
        rows.counters.iter().for_each(|counter| add(counter.task_id));
        rows.marks.iter().filter_map(|mark| mark.task_id).for_each(add);
    }
}
