//! Which ids are used, and which exist.

use super::verdict::{Rule, Verdict};
use crate::schema::{IdSet, Key};

#[derive(Default)]
pub struct Ids {
    defined: [IdSet; Key::ALL.len()],
    /// Each foreign key as `table.column`, with the ids that it holds.
    used: Vec<(String, Key, IdSet)>,
}

impl Ids {
    /// Returns the position of the column's set, for [`Self::note_use`].
    pub fn add_foreign_key(&mut self, column: String, key: Key) -> usize {
        self.used.push((column, key, IdSet::default()));
        self.used.len() - 1
    }

    pub fn note_use(&mut self, set: usize, id: i64) {
        self.used[set].2.insert(id);
    }

    pub fn define(&mut self, key: Key, id: i64, verdict: &mut Verdict) {
        if !self.defined[key as usize].insert(id) && key.is_unique() {
            let (table, column) = key.home();
            let describe = || format!("{table}.{column} {id} appears more than once");
            verdict.violate(Rule::IdsExist, describe);
        }
    }

    pub fn find_missing(mut self, verdict: &mut Verdict) {
        self.used.retain(|(_, key, _)| !key.may_be_elsewhere());
        self.used.sort_by_key(|&(_, key, _)| key);
        for (column, key, used) in self.used {
            let (table, _) = key.home();
            for id in used.without(&self.defined[key as usize]) {
                verdict.violate(Rule::IdsExist, || format!("{column} {id} is not in {table}"));
            }
        }
    }
}
