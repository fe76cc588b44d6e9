//! Sets of ids.

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Key, Scalar, StackId, Table, TaskId};

/// A set that takes one bit for each id if the ids are dense, as the recorder's are.
#[derive(Default)]
pub struct IdSet(FxHashMap<i64, u64>);

impl IdSet {
    /// Returns whether `id` is new.
    #[inline]
    pub fn insert(&mut self, id: i64) -> bool {
        let word = self.0.entry(id >> 6).or_default();
        let bit = 1 << (id & 63);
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

    /// The ids that `other` lacks, in ascending order.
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

/// The tasks and stacks that some rows refer to.
#[derive(Default)]
pub struct Referenced {
    pub tasks: FxHashSet<TaskId>,
    pub stacks: FxHashSet<StackId>,
}

impl Referenced {
    #[inline]
    pub fn add_row<T: Table>(&mut self, row: &T) {
        row.each_integer(|column, id| match T::INFO.columns[column].kind.scalar {
            Scalar::Id(Key::TaskId) => drop(self.tasks.insert(TaskId(id))),
            Scalar::Id(Key::StackId) => drop(self.stacks.insert(StackId(id))),
            _ => {}
        });
    }
}
