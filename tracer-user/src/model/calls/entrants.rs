//! Which thread entered each open call, for a coroutine that leaves it on another.

use rustc_hash::FxHashMap;

use super::open::OpenCall;
use crate::model::registry::Registry;
use crate::records::{Call, ProcessKey, ThreadKey};
use crate::schema::Nanos;

/// By process, function and stack pointer: the latest entry. An older one was unwound, on a stack
/// that has been used again.
#[derive(Default)]
pub struct Entrants(FxHashMap<(ProcessKey, u16, u64), (Nanos, ThreadKey)>);

impl Entrants {
    pub fn enter(&mut self, process: ProcessKey, entry: &Call) {
        let new = (entry.ts as Nanos, entry.key);
        let known = self.0.entry((process, entry.function, entry.position)).or_insert(new);
        // The kernel may hold an entry back, so the last to arrive need not be the latest.
        if known.0 <= new.0 {
            *known = new;
        }
    }

    /// For an exit that found its call on its own thread.
    pub fn leave(&mut self, process: ProcessKey, exit: &Call) {
        let place = (process, exit.function, exit.position);
        if let Some(other) = self.0.remove(&place).filter(|&(_, key)| key != exit.key) {
            self.0.insert(place, other);
        }
    }

    /// The call that this exit ends, if another thread entered it.
    pub fn take(
        &mut self,
        registry: &mut Registry,
        process: ProcessKey,
        exit: &Call,
    ) -> Option<OpenCall> {
        let (_, key) = self.0.remove(&(process, exit.function, exit.position))?;
        let thread = registry.threads.get_mut(&key).filter(|thread| thread.process == process)?;
        thread.calls.stack.entered(exit.function, exit.position)?;
        thread.calls.stack.give_up(exit.position)
    }

    /// Forgets the calls that have ended without an exit.
    pub fn prune(&mut self, registry: &Registry) {
        self.0.retain(|&(_, function, position), (_, key)| {
            let thread = registry.threads.get(key);
            thread.is_some_and(|thread| thread.calls.stack.entered(function, position).is_some())
        });
    }
}
