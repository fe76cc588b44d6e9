//! Finds the locks that delayed threads, and the threads that wait for each other.
//!
//! `contention` sums the long waits of each lock, and `holds` divides that delay among those who
//! had the lock meanwhile. `deadlock` finds cycles in the `graph` of who is `waiting` for whom. This
//! module knows nothing of wording, and nothing of how a lock was identified.

mod contention;
mod deadlock;
mod graph;
mod holds;
#[cfg(test)]
mod tests;
mod waiting;

pub use self::contention::LockKind;
pub(crate) use self::contention::{Lock, Waiters, contended};
pub use self::deadlock::{Deadlock, DeadlockedThread, deadlocks};
pub(crate) use self::holds::Holders;
pub use self::waiting::WaitsFor;

use anyhow::Result;
use rustc_hash::FxHashMap;

use tracer_format::schema::{Name, Stack, StackId};
use tracer_format::store::Trace;

/// The functions of some stacks, leaf first.
pub(crate) struct Functions(FxHashMap<StackId, Vec<Name>>);

impl Functions {
    pub fn read(trace: &Trace, wanted: impl IntoIterator<Item = StackId>) -> Result<Self> {
        let mut found = FxHashMap::from_iter(wanted.into_iter().map(|id| (id, Vec::new())));
        for stack in trace.rows::<Stack>(None) {
            let stack = stack?;
            found.entry(stack.stack_id).and_modify(|functions| *functions = stack.functions);
        }
        Ok(Self(found))
    }

    pub fn of(&self, stack: Option<StackId>) -> Vec<Name> {
        stack.and_then(|id| self.0.get(&id)).cloned().unwrap_or_default()
    }
}
