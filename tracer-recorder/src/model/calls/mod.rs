//! Turns the records of probes into rows of `calls`, `call_counters` and `marks`.
//!
//! `pair` matches each exit with its entry, or `in_kernel` does for system calls and kernel functions.
//! For a call without an exit, `evidence` and `idle` use
//! the thread's stacks to tell how long it lasted. `rows` makes the rows. This file handles
//! whatever else ends a call: a loss, the end of a thread, or a detached probe.
//!
//! The open calls themselves are kept in `state::calls`. This module reads no binary; it asks the
//! `Host` for names.

mod entry_threads;
mod evidence;
mod idle;
mod in_kernel;
mod pair;
mod rows;
mod texts;
mod unwound;

use std::ops::Range;

use rustc_hash::FxHashMap;
use tracer_format::schema::{self, Class, Ended, Nanos, TaskId};

use super::Model;
use super::config::{Config, ProbedFunction};
use super::state::{OpenCall, ProcessCalls};
use crate::records::{Attached, CallsLost, Detached, ProcessKey, ThreadKey};
use entry_threads::{EarlyExits, EntryThreads};
use idle::IdlePlaces;
use rows::CallRows;
use unwound::CodeCache;

use evidence::seen_until;
pub(super) use texts::shown;

/// The state for calls that does not belong to any one thread.
pub struct Calls {
    call_rows: CallRows,
    processes: FxHashMap<ProcessKey, ProcessCalls>,
    entry_threads: EntryThreads,
    early_exits: EarlyExits,
    idle: IdlePlaces,
    code: CodeCache,
}

impl Calls {
    pub fn new(config: &Config) -> Self {
        let call_rows =
            CallRows::new(config.probed.clone(), config.counters.clone(), config.last_id);
        let idle = IdlePlaces::new(config.probed.has_thread_spans, config.probed.min_duration > 0);
        let (processes, entry_threads, early_exits, code) = Default::default();
        Self { call_rows, processes, entry_threads, early_exits, idle, code }
    }

    pub fn begin(&mut self, start: Nanos) {
        (self.call_rows.flushed_at, self.call_rows.filtered) = (start, 0);
        self.processes.clear();
    }

    pub fn last_id(&self) -> i64 {
        self.call_rows.last_id
    }

    pub fn attached(&mut self, record: &Attached, text: &str) {
        let (name, module) = text.split_once('\0').unwrap_or((text, ""));
        let probed = ProbedFunction {
            name: name.into(),
            module: module.into(),
            inode: record.inode,
            watches_panics: record.watches_panics != 0,
        };
        self.call_rows.attach(record.function, probed);
    }

    /// Counts records of short calls that the kernel has left out.
    pub fn add_filtered(&mut self, records: u64) {
        self.call_rows.filtered += records;
    }
}

impl Model {
    /// Cuts the calls on a thread's stack whose exits may be among its lost records.
    pub(super) fn calls_lost(&mut self, lost: &CallsLost) {
        let Some(thread) = self.registry.in_scope_mut(lost.key) else { return };
        thread.calls.lost_at = self.now;
        thread.calls.checks.search_again();
        let ended =
            &mut |call, how| self.calls.call_rows.unfinished(call, how, None, &mut self.rows);
        thread.calls.stack.lose(lost.highest_sp, ended);
    }

    /// Ends all open calls of a thread. The calls of its process end too, unless another thread of
    /// the scope is left that could end them.
    pub(super) fn end_calls(&mut self, key: ThreadKey, how: Ended) {
        let Some(thread) = self.registry.in_scope_mut(key) else { return };
        self.calls.extend_through_wait(thread, self.now, &self.losses);
        let (process, Calls { call_rows, processes, .. }) = (thread.process, &mut self.calls);
        // A thread whose own end was not seen may have been gone for a while, so its calls are not
        // extended.
        let is_tracked = how != Ended::Unknown;
        // The exit may be among lost records, and the thread has sent no later record to report
        // that.
        let ended = &mut |mut call: OpenCall, how| {
            if is_tracked {
                call.seen_until = seen_until(&call, self.now, call_rows, &self.losses);
            }
            let maybe_lost = self.losses.any_since(Class::Calls, call.ts);
            call_rows.unfinished(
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

    /// Cuts the open calls of a function whose probes are gone.
    pub(super) fn detached(&mut self, record: &Detached) {
        let function = record.function;
        self.extend_calls();
        let Calls { call_rows, processes, .. } = &mut self.calls;
        if !call_rows.is_attached(function) {
            return;
        }
        call_rows.detach(record, self.now, &mut self.rows);
        let ended = &mut |call: OpenCall, how| {
            let seen_until = seen_until(&call, self.now, call_rows, &self.losses);
            call_rows.unfinished(OpenCall { seen_until, ..call }, how, None, &mut self.rows);
        };
        for thread in self.registry.threads.values_mut() {
            thread.calls.cut(function, ended);
        }
        for calls in processes.values_mut() {
            calls.end_where(|call| call.function == function, Ended::Cut, ended);
        }
    }

    /// Returns every call that has not ended, each with whether it is suspended.
    fn calls_not_ended(&self) -> impl Iterator<Item = (&OpenCall, bool)> {
        let own = self.registry.threads.values().flat_map(|thread| thread.calls.calls());
        own.chain(self.calls.processes.values().flat_map(ProcessCalls::calls))
    }

    pub(super) fn tasks_in_calls(&self) -> impl Iterator<Item = TaskId> {
        self.calls_not_ended().map(|(call, _)| call.task)
    }

    /// Returns a cut row, with an id of its own, for each open call that began in that time range.
    pub(super) fn open_calls(&mut self, began: Range<Nanos>) -> Vec<schema::Call> {
        self.extend_calls();
        let open = self
            .calls_not_ended()
            .filter(|(call, suspended)| !suspended && began.contains(&call.ts));
        let mut open = Vec::from_iter(open.map(|(call, _)| call.clone()));
        open.sort_by_key(|call| call.ts);
        let row = |call: OpenCall| {
            let seen_until = seen_until(&call, self.now, &self.calls.call_rows, &self.losses);
            self.calls.call_rows.row(OpenCall { seen_until, ..call }, Ended::Cut)
        };
        open.into_iter().map(row).collect()
    }

    pub(super) fn flush_calls(&mut self) {
        self.calls.call_rows.flush(self.now, &mut self.rows);
        self.calls.processes.retain(|_, calls| calls.prune());
        self.calls.entry_threads.prune(&self.registry);
        self.calls.early_exits.prune(self.now, self.calls.call_rows.min_duration());
    }
}
