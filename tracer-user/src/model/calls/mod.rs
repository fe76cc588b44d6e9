//! Probed calls, spans and marks: takes each record to the calls that it may pair with.

mod entrants;
mod ledger;
mod open;
mod owners;
mod stack;

use std::ops::Range;

pub use ledger::Probed;
pub use owners::ThreadCalls;
use rustc_hash::FxHashMap;
use tracer_common::probes::pairing;

use super::{Config, Model, Phase};
use crate::records::{Attached, Call, CallsLost, Detached, ProcessKey, Reading, ThreadKey};
use crate::schema::{self, Class, Ended, MAX_EXACT, Nanos, Switchable, TaskId};
use entrants::Entrants;
use ledger::Ledger;
use open::{Clocks, OpenCall};
use owners::ProcessCalls;

pub struct Calls {
    ledger: Ledger,
    processes: FxHashMap<ProcessKey, ProcessCalls>,
    entrants: Entrants,
}

impl Calls {
    pub fn new(config: &Config) -> Self {
        let ledger = Ledger::new(config.probed.clone(), config.counters.clone(), config.last_id);
        Self { ledger, processes: FxHashMap::default(), entrants: Entrants::default() }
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
        self.ledger.attach(record.function, name.into(), module.into());
    }

    /// The kernel has left out this many records of short calls.
    pub fn add_filtered(&mut self, records: u64) {
        self.ledger.filtered += records;
    }
}

fn of(all: &mut FxHashMap<ProcessKey, ProcessCalls>, process: ProcessKey) -> &mut ProcessCalls {
    all.entry(process).or_default()
}

/// Rather than a static probe.
fn is_function(record: &Call) -> bool {
    matches!(record.pairing, pairing::STACK | pairing::GOROUTINE)
}

/// What a record says of its call. For an exit, that is all there is if the entry was not seen.
fn opened(record: &Call, readings: &[Reading], args: &[i64], task: TaskId) -> OpenCall {
    let enters = record.role == Call::ENTRY;
    let own_thread = matches!(record.pairing, pairing::STACK | pairing::THREAD);
    let has_args = record.flags & Call::UNREADABLE == 0
        && (!args.is_empty() || enters && !is_function(record));
    let goroutine = if record.goid != 0 { record.goid } else { record.goroutine };
    OpenCall {
        function: record.function,
        position: record.position,
        ts: record.ts as Nanos,
        task,
        goroutine: (1..MAX_EXACT).contains(&goroutine).then_some(goroutine as i64),
        depth: None,
        args: has_args.then(|| args.to_vec()),
        clocks: (enters && own_thread).then(|| Clocks::at_entry(record, readings)).flatten(),
        own_thread,
        losses: record.losses,
    }
}

impl Model {
    /// A call's times are its records' own, since the kernel may hold an entry back.
    pub(super) fn call(&mut self, record: &Call, readings: &[Reading], args: &[i64]) {
        let readings = if self.switches.on.has(Switchable::Counters) { readings } else { &[] };
        let (ts, Calls { ledger, processes, entrants }) = (record.ts as Nanos, &mut self.calls);
        let in_trace = self.phase != Phase::Before
            && (self.start..=self.now).contains(&ts)
            && self.switches.covers(Switchable::Calls, ts);
        let thread = self.registry.in_scope_mut(record.key);
        let was_open = record.role == Call::ENTRY && ledger.was_detached_after(record.function, ts);
        if !in_trace
            || !(was_open || ledger.is_attached(record.function))
            || thread.is_none_or(|thread| ts < thread.calls.ended_at)
        {
            return;
        }
        let task = self.registry.task_at(record.key, ts, &mut self.rows);
        let (Some(task), Some(thread)) = (task, self.registry.in_scope_mut(record.key)) else {
            return;
        };
        let (here, rows) = (opened(record, readings, args, task), &mut self.rows);
        if record.pairing == pairing::NONE {
            return ledger.mark(here, rows);
        }

        if was_open {
            return ledger.unfinished(here, Ended::Cut, None, rows);
        }

        // Losses of calls on a thread's stack have a record of their own.
        let lost =
            |call: &OpenCall| record.pairing != pairing::STACK && call.losses != record.losses;
        let ended = &mut |call: OpenCall, how| {
            let how = if lost(&call) { Ended::Cut } else { how };
            ledger.unfinished(call, how, None, rows);
        };
        let process = thread.process;
        let (own, function, position) = (&mut thread.calls, record.function, record.position);
        if record.role == Call::ENTRY {
            return match record.pairing {
                pairing::STACK => {
                    own.stack.unwind(position, record.value, ended);
                    own.stack.enter(here, record.flags & Call::CHAINED != 0, ended);
                    entrants.enter(process, record);
                }
                pairing::THREAD => own.begin_span(here, ended),
                pairing::GOROUTINE => {
                    of(processes, process).goroutine(record, ended).enter(here, false, ended)
                }
                _ => of(processes, process).begin_span(here, ended),
            };
        }
        // Code that jumps into the middle of a function leaves by its exits too.
        let is_stray = record.pairing == pairing::STACK && own.stack.has_been_above(position);
        let since = thread.since.max(own.lost_at).clamp(self.start, ts);
        let (lost_at, mut is_moved) = (own.lost_at, false);
        let call = match record.pairing {
            pairing::STACK => (own.stack.leave(function, position, ended))
                .inspect(|_| entrants.leave(process, record))
                .or_else(|| {
                    entrants.take(&mut self.registry, process, record).inspect(|_| is_moved = true)
                }),
            pairing::THREAD => own.end_span(function),
            pairing::GOROUTINE => {
                of(processes, process).goroutine(record, ended).leave(function, position, ended)
            }
            _ => of(processes, process).end_span(function, position),
        };
        match call {
            // The thread that it moved to may have lost its exit, and the next call's entry.
            Some(call) if lost(&call) || (is_moved && call.ts <= lost_at) => {
                ledger.unfinished(call, Ended::Cut, None, rows)
            }
            Some(call) => ledger.finished(call, (record, readings), task, rows),
            None if is_stray => {}
            // It was entered before the thread came into sight, which is where its row is cut.
            None => ledger.unfinished(OpenCall { ts: since, ..here }, Ended::Cut, Some(task), rows),
        }
    }

    pub(super) fn calls_lost(&mut self, lost: &CallsLost) {
        let Some(thread) = self.registry.in_scope_mut(lost.key) else { return };
        thread.calls.lost_at = self.now;
        let ended = &mut |call, how| self.calls.ledger.unfinished(call, how, None, &mut self.rows);
        thread.calls.stack.lose(lost.highest_sp, ended);
    }

    /// Its process's calls end too, unless another thread is left to be seen ending them.
    pub(super) fn end_calls(&mut self, key: ThreadKey, how: Ended) {
        let Some(thread) = self.registry.in_scope_mut(key) else { return };
        let (process, Calls { ledger, processes, .. }) = (thread.process, &mut self.calls);
        // The thread has had no chance to say that its return was among the lost.
        let ended = &mut |call: OpenCall, how| {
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
        let Calls { ledger, processes, .. } = &mut self.calls;
        if !ledger.is_attached(function) {
            return;
        }
        ledger.detach(record, self.now, &mut self.rows);
        let ended = &mut |call, how| ledger.unfinished(call, how, None, &mut self.rows);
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
        let open =
            self.calls_not_ended().filter(|(call, aside)| !aside && began.contains(&call.ts));
        let mut open = Vec::from_iter(open.map(|(call, _)| call.clone()));
        open.sort_by_key(|call| call.ts);
        open.into_iter().map(|call| self.calls.ledger.row(call, Ended::Cut)).collect()
    }

    pub(super) fn flush_calls(&mut self) {
        self.calls.ledger.flush(self.now, &mut self.rows);
        self.calls.processes.retain(|_, calls| calls.prune());
        self.calls.entrants.prune(&self.registry);
    }
}
