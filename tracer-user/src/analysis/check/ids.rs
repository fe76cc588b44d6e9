//! Which ids are used, and which exist.

use super::{Rule, Verdict};
use crate::schema::IdSet;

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
