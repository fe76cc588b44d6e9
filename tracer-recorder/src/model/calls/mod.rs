//! Probed calls, spans and marks: what is open, and what ends it other than an exit.

mod entrants;
mod evidence;
mod idle;
mod ledger;
mod open;
mod owners;
mod pair;
mod stack;
mod unwound;

use std::ops::Range;

pub use ledger::{Probed, ProbedFunction};
pub use owners::ThreadCalls;
use rustc_hash::FxHashMap;

use super::{Config, Model};
use crate::records::{Attached, CallsLost, Detached, ProcessKey, ThreadKey};
use entrants::{EarlyExits, Entrants};
use evidence::seen_until;
use idle::IdlePlaces;
use ledger::Ledger;
use open::OpenCall;
use owners::ProcessCalls;
use tracer_format::schema::{self, Class, Ended, Nanos, TaskId};
use unwound::CodeCache;

pub struct Calls {
    ledger: Ledger,
    processes: FxHashMap<ProcessKey, ProcessCalls>,
    entrants: Entrants,
    early_exits: EarlyExits,
    idle: IdlePlaces,
    code: CodeCache,
}

impl Calls {
    pub fn new(config: &Config) -> Self {
        let ledger = Ledger::new(config.probed.clone(), config.counters.clone(), config.last_id);
        let idle = IdlePlaces::new(config.probed.has_thread_spans, config.probed.min_duration > 0);
        let (processes, entrants, early_exits, code) = Default::default();
        Self { ledger, processes, entrants, early_exits, idle, code }
    }

    pub fn begin(&mut self, start: Nanos) {
        (self.ledger.flushed_at, self.ledger.filtered) = (start, 0);
        self.processes.clear();
    }

    pub fn last_id(&self) -> i64 {
        self.ledger.last_id
    }

    pub fn attached(&mut self, record: &Attached, text: &str) {
        let (name, module) = text.split_once('\0').unwrap_or((text, ""));
        let probed = ProbedFunction {
            name: name.into(),
            module: module.into(),
            inode: record.inode,
            watches_panics: record.watches_panics != 0,
        };
        self.ledger.attach(record.function, probed);
    }

    /// The kernel has left out this many records of short calls.
    pub fn add_filtered(&mut self, records: u64) {
        self.ledger.filtered += records;
    }
}

impl Model {
    pub(super) fn calls_lost(&mut self, lost: &CallsLost) {
        let Some(thread) = self.registry.in_scope_mut(lost.key) else { return };
        thread.calls.lost_at = self.now;
        thread.calls.stacks.search_again();
        let ended = &mut |call, how| self.calls.ledger.unfinished(call, how, None, &mut self.rows);
        thread.calls.stack.lose(lost.highest_sp, ended);
    }

    /// Its process's calls end too, unless another thread is left to be seen ending them.
    pub(super) fn end_calls(&mut self, key: ThreadKey, how: Ended) {
        let Some(thread) = self.registry.in_scope_mut(key) else { return };
        self.calls.extend_through_wait(thread, self.now, &self.losses);
        let (process, Calls { ledger, processes, .. }) = (thread.process, &mut self.calls);
        // A thread whose own end was not seen may have been gone for a while.
        let is_in_sight = how != Ended::Unknown;
        // The thread has had no chance to say that its return was among the lost.
        let ended = &mut |mut call: OpenCall, how| {
            if is_in_sight {
                call.seen_until = seen_until(&call, self.now, ledger, &self.losses);
            }
            let maybe_lost = self.losses.any_since(Class::Calls, call.ts);
            ledger.unfinished(
                call,
                if maybe_lost { Ended::Cut } else { how },
                None,
                &mut self.rows,
            );
        };
        thread.calls.end_all(how, self.now, ended);

        let registry = &self.registry;
        let is_alone = || {
            let threads = registry.processes.get(&process).into_iter().flat_map(|p| &p.threads);
            let mut threads = threads.filter_map(|key| registry.threads.get(key));
            threads.all(|other| other.key == key || other.exited || !other.in_scope)
        };
        if processes.contains_key(&process)
            && (how == Ended::Cut || is_alone())
            && let Some(mut calls) = processes.remove(&process)
        {
            calls.end_where(|_| true, how, ended);
        }
    }

    pub(super) fn detached(&mut self, record: &Detached) {
        let function = record.function;
        self.extend_calls();
        let Calls { ledger, processes, .. } = &mut self.calls;
        if !ledger.is_attached(function) {
            return;
        }
        ledger.detach(record, self.now, &mut self.rows);
        let ended = &mut |call: OpenCall, how| {
            let seen_until = seen_until(&call, self.now, ledger, &self.losses);
            ledger.unfinished(OpenCall { seen_until, ..call }, how, None, &mut self.rows);
        };
        for thread in self.registry.threads.values_mut() {
            thread.calls.cut(function, ended);
        }
        for calls in processes.values_mut() {
            calls.end_where(|call| call.function == function, Ended::Cut, ended);
        }
    }

    /// With each, whether it was set aside.
    fn calls_not_ended(&self) -> impl Iterator<Item = (&OpenCall, bool)> {
        let own = self.registry.threads.values().flat_map(|thread| thread.calls.calls());
        own.chain(self.calls.processes.values().flat_map(ProcessCalls::calls))
    }

    pub(super) fn tasks_in_calls(&self) -> impl Iterator<Item = TaskId> {
        self.calls_not_ended().map(|(call, _)| call.task)
    }

    /// A cut row, with an id of its own, for each open call that began in that time.
    pub(super) fn open_calls(&mut self, began: Range<Nanos>) -> Vec<schema::Call> {
        self.extend_calls();
        let open =
            self.calls_not_ended().filter(|(call, aside)| !aside && began.contains(&call.ts));
        let mut open = Vec::from_iter(open.map(|(call, _)| call.clone()));
        open.sort_by_key(|call| call.ts);
        let row = |call: OpenCall| {
            let seen_until = seen_until(&call, self.now, &self.calls.ledger, &self.losses);
            self.calls.ledger.row(OpenCall { seen_until, ..call }, Ended::Cut)
        };
        open.into_iter().map(row).collect()
    }

    pub(super) fn flush_calls(&mut self) {
        self.calls.ledger.flush(self.now, &mut self.rows);
        self.calls.processes.retain(|_, calls| calls.prune());
        self.calls.entrants.prune(&self.registry);
        self.calls.early_exits.prune(self.now, self.calls.ledger.min_duration());
    }
}
