//! Which ids are used, and which exist.

use rustc_hash::FxHashMap;

use super::{Rule, Verdict};

/// One bit an id when they are dense, as the recorder's are: there is one for every call.
#[derive(Default)]
struct IdSet(FxHashMap<i64, u64>);

impl IdSet {
    /// Whether `id` is new.
    fn insert(&mut self, id: i64) -> bool {
        let (word, bit) = (self.0.entry(id >> 6).or_default(), 1 << (id & 63));
        let new = *word & bit == 0;
        *word |= bit;
        new
    }

    /// In ascending order.
    fn without(&self, other: &Self) -> impl Iterator<Item = i64> {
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

/// The ids of one kind.
#[derive(Default)]
pub struct Space {
    defined: IdSet,
    used: Vec<(&'static str, IdSet)>,
}

impl Space {
    pub fn used(&mut self, column: &'static str, id: Option<i64>) {
        let Some(id) = id else { return };
        match self.used.iter_mut().find(|(name, _)| *name == column) {
            Some((_, ids)) => drop(ids.insert(id)),
            None => {
                self.used.push((column, IdSet::default()));
                self.used(column, Some(id));
            }
        }
    }

    /// An id that must be its table's key.
    pub fn define(&mut self, column: &str, id: i64, verdict: &mut Verdict) {
        if !self.defined.insert(id) {
            verdict.violate(Rule::IdsExist, || format!("{column} {id} appears more than once"));
        }
    }

    /// An id that many rows may share.
    pub fn exists(&mut self, id: i64) {
        self.defined.insert(id);
    }
}

#[derive(Default)]
pub struct Ids {
    pub tasks: Space,
    pub processes: Space,
    pub stacks: Space,
    pub frames: Space,
    pub calls: Space,
}

impl Ids {
    pub fn find_missing(self, verdict: &mut Verdict) {
        for (space, table) in [
            (self.tasks, "tasks"),
            (self.processes, "tasks"),
            (self.stacks, "stacks"),
            (self.frames, "frames"),
            (self.calls, "calls"),
        ] {
            for (column, used) in &space.used {
                for id in used.without(&space.defined) {
                    verdict.violate(Rule::IdsExist, || format!("{column} {id} is not in {table}"));
                }
            }
        }
    }
}
