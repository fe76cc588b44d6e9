//! Matches the entry and the exit of a call that moves between threads, as a coroutine's can.

use rustc_hash::FxHashMap;
use tracer_format::schema::{Nanos, TaskId};

use crate::model::state::{OpenCall, Registry};
use crate::records::{Call, ProcessKey, ThreadKey};

/// The time and thread of the latest entry, by process, function and stack pointer. An older entry
/// with the same key was unwound, and its stack has been reused.
#[derive(Default)]
pub struct EntryThreads(FxHashMap<(ProcessKey, u16, u64), (Nanos, ThreadKey)>);

impl EntryThreads {
    pub fn enter(&mut self, process: ProcessKey, entry: &Call) {
        let new = (entry.ts as Nanos, entry.key);
        let known = self.0.entry((process, entry.function, entry.position)).or_insert(new);
        // With `--min-duration` the kernel delays entries, so the last to arrive may not be the
        // latest.
        if known.0 <= new.0 {
            *known = new;
        }
    }

    /// Returns when the call that this exit ends began, if its entry has arrived.
    pub fn latest(&self, process: ProcessKey, exit: &Call) -> Option<Nanos> {
        self.0.get(&(process, exit.function, exit.position)).map(|&(ts, _)| ts)
    }

    /// Forgets the entry of a call that has ended on the thread that entered it.
    pub fn leave(&mut self, process: ProcessKey, exit: &Call) {
        let place = (process, exit.function, exit.position);
        if let Some(other) = self.0.remove(&place).filter(|&(_, key)| key != exit.key) {
            self.0.insert(place, other);
        }
    }

    /// Removes and returns the call that this exit ends, if another thread entered it.
    pub fn take(
        &mut self,
        registry: &mut Registry,
        process: ProcessKey,
        exit: &Call,
    ) -> Option<OpenCall> {
        let (_, key) = self.0.remove(&(process, exit.function, exit.position))?;
        let thread = registry.threads.get_mut(&key).filter(|thread| thread.process == process)?;
        thread.calls.stack.entered(exit.function, exit.position)?;
        thread.calls.stack.take_moved(exit.position)
    }

    /// Forgets the calls that have ended without an exit.
    pub fn prune(&mut self, registry: &Registry) {
        self.0.retain(|&(_, function, position), (_, key)| {
            let thread = registry.threads.get(key);
            thread.is_some_and(|thread| thread.calls.stack.entered(function, position).is_some())
        });
    }
}

/// Exits that arrived before their entries, which the kernel was still delaying on another thread.
/// The key is the process, the stack pointer and the time of the entry.
#[derive(Default)]
pub struct EarlyExits(FxHashMap<(ProcessKey, u64, u64), (Call, TaskId)>);

impl EarlyExits {
    /// A task scan sends each delayed entry soon after it is `min_duration` old. One that has not
    /// come after this long was lost.
    const MAX_DELAY: Nanos = 60_000_000_000;

    pub fn keep(&mut self, process: ProcessKey, entered: u64, exit: &Call, task: TaskId) {
        self.0.insert((process, exit.position, entered), (*exit, task));
    }

    pub fn take(&mut self, process: ProcessKey, entry: &Call) -> Option<(Call, TaskId)> {
        let found = self.0.remove(&(process, entry.position, entry.ts));
        found.filter(|(exit, _)| exit.function == entry.function)
    }

    pub fn prune(&mut self, now: Nanos, min_duration: Nanos) {
        let oldest = now.saturating_sub(min_duration).saturating_sub(Self::MAX_DELAY);
        self.0.retain(|_, (exit, _)| exit.ts as Nanos >= oldest);
    }
}
