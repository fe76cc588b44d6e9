//! Pairs each probe record with its open call: an entry opens one, and an exit ends one.
//!
//! A record's `pairing` says where to look: on the thread's stack, on a goroutine's stack, among
//! the thread's spans, or among the process's spans by id.

use tracer_common::probes::pairing;
use tracer_format::schema::{AsyncRuntime, Class, Ended, MAX_EXACT, Nanos, OptionalClass, TaskId};

use super::Calls;
use super::evidence::seen_until;
use super::texts::text_args;
use crate::model::state::{Clocks, OpenCall, Presence, Process, is_function, is_in_kernel};
use crate::model::{Model, Phase};
use crate::records::{Call, Reading};

/// Returns whether the call is expected to stay on one thread, unlike a goroutine's or a span
/// matched by id.
fn has_own_thread(record: &Call) -> bool {
    matches!(record.pairing, pairing::STACK | pairing::THREAD) || is_in_kernel(record.pairing)
}

/// Returns whether records were lost between the call's entry and this record. Losses on a thread's
/// own stack do not count here, since `CallsLost` records report them.
fn is_across_loss(call: &OpenCall, record: &Call) -> bool {
    record.pairing != pairing::STACK && call.losses != record.losses
}

/// Returns the call as this one record describes it. For an exit whose entry was not seen, nothing
/// more is known.
pub(super) fn opened(record: &Call, readings: &[Reading], args: &[i64], task: TaskId) -> OpenCall {
    let enters = record.role == Call::ENTRY;
    let own_thread = has_own_thread(record);
    let has_args = record.flags & Call::UNREADABLE == 0
        && (!args.is_empty() || enters && !is_function(record));
    let goroutine = if record.goid != 0 { record.goid } else { record.goroutine };
    let is_go = record.pairing == pairing::GOROUTINE;
    OpenCall {
        function: record.function,
        position: record.position,
        ts: record.ts as Nanos,
        task,
        goroutine: (is_go && (1..MAX_EXACT).contains(&goroutine)).then_some(goroutine as i64),
        async_id: None,
        depth: None,
        args: has_args.then(|| args.to_vec()),
        text_args: None,
        clocks: (enters && own_thread).then(|| Clocks::at_entry(record, readings)).flatten(),
        own_thread,
        losses: record.losses,
        pairing: record.pairing,
        site: record.site(),
        frame: record.frame(),
        seen_until: record.ts as Nanos,
        presence: Presence::Unchecked,
    }
}

impl Model {
    /// Handles a probe's record. The call's times are the records' own rather than the model's,
    /// since the kernel may delay an entry.
    pub(in crate::model) fn call(
        &mut self,
        record: &Call,
        readings: &[Reading],
        args: &[i64],
        texts: &[u8],
    ) {
        let readings = if self.classes.on.has(OptionalClass::Counters) { readings } else { &[] };
        if is_in_kernel(record.pairing) {
            return self.call_in_kernel(record, readings, args, texts);
        }
        let ts = record.ts as Nanos;
        let call_rows = &self.calls.call_rows;
        let in_trace = self.phase != Phase::Before
            && (self.start..=self.now).contains(&ts)
            && self.classes.covers(OptionalClass::Calls, ts);
        let Some(thread) = self.registry.in_scope_mut(record.key) else { return };
        let enters = record.role == Call::ENTRY;
        let was_open = enters && call_rows.was_detached_after(record.function, ts);
        if !in_trace
            || !(was_open || call_rows.is_attached(record.function))
            || ts < thread.calls.ended_at
        {
            return;
        }
        if enters && call_rows.min_duration() > 0 && has_own_thread(record) {
            if ts <= thread.calls.entered_at {
                return;
            }
            thread.calls.entered_at = ts;
        }
        let process = thread.process;
        let Some(task) = self.registry.task_at(record.key, ts, &mut self.rows) else { return };
        let text_args = text_args(texts, self.config.argv);
        let async_id = match (record.pairing, record.goid) {
            (pairing::GOROUTINE, goid @ 1..) => self.async_id(process, AsyncRuntime::Go, goid),
            _ => self.carried_at(record.key, ts),
        };
        let call_rows = &mut self.calls.call_rows;
        let here = OpenCall { text_args, async_id, ..opened(record, readings, args, task) };
        match record.role {
            _ if record.pairing == pairing::NONE => call_rows.mark(here, &mut self.rows),
            _ if was_open => call_rows.unfinished(here, Ended::Cut, None, &mut self.rows),
            Call::ENTRY => self.enter_call(record, here),
            Call::UNWINDS => self.goroutine_unwinds(record),
            _ => self.leave_call(record, readings, here),
        }
    }

    /// Opens the call `here`, or completes it at once if its exit arrived first.
    fn enter_call(&mut self, record: &Call, mut here: OpenCall) {
        let Calls { call_rows, processes, entry_threads, early_exits, idle, .. } = &mut self.calls;
        let Some(thread) = self.registry.in_scope_mut(record.key) else { return };
        let own = &mut thread.calls;
        let process = thread.process;
        let rows = &mut self.rows;
        let early_exit = (record.pairing == pairing::STACK && call_rows.min_duration() > 0)
            .then(|| early_exits.take(process, record));
        if let Some((exit, end_task)) = early_exit.flatten() {
            own.resolve_inferred(&here, true, &mut |call, how| {
                call_rows.unfinished(call, how, None, rows)
            });
            own.stack.note_stack_switch();
            let call = OpenCall { own_thread: false, ..here };
            return call_rows.finished(call, (&exit, &[]), end_task, rows);
        }
        let ended = &mut |call: OpenCall, how| {
            let how = if is_across_loss(&call, record) { Ended::Cut } else { how };
            call_rows.unfinished(call, how, None, rows);
        };
        match record.pairing {
            pairing::STACK => {
                if let Some(inferred) = own.resolve_inferred(&here, true, ended) {
                    (here.seen_until, here.presence) = (inferred.seen_until, inferred.presence);
                }
                own.stack.unwind(record.position, record.value, ended);
                own.stack.enter(here, record.flags & Call::CHAINED != 0, ended);
                entry_threads.enter(process, record);
            }
            pairing::THREAD => {
                idle.begin(own, &here, thread.accounted_until);
                own.begin_span(here, ended);
            }
            pairing::GOROUTINE => {
                let calls = processes.entry(process).or_default();
                calls.goroutine(record, ended).enter(here, false, ended);
            }
            _ => processes.entry(process).or_default().begin_span(here, ended),
        }
    }

    fn goroutine_unwinds(&mut self, record: &Call) {
        let Some(thread) = self.registry.in_scope_mut(record.key) else { return };
        let Calls { call_rows, processes, .. } = &mut self.calls;
        if let Some(calls) = processes.get_mut(&thread.process) {
            let ts = record.ts as Nanos;
            calls.unwinds(record.goroutine, |call| seen_until(call, ts, call_rows, &self.losses));
        }
    }

    /// Finds the open call that this exit ends, and adds its row. `here` describes the exit alone.
    fn leave_call(&mut self, record: &Call, readings: &[Reading], here: OpenCall) {
        let Calls { call_rows, processes, entry_threads, early_exits, idle, .. } = &mut self.calls;
        let Some(thread) = self.registry.in_scope_mut(record.key) else { return };
        let own = &mut thread.calls;
        let process = thread.process;
        let rows = &mut self.rows;
        let OpenCall { function, position, ts, task, .. } = here;
        let ended = &mut |call: OpenCall, how| {
            let how = if is_across_loss(&call, record) { Ended::Cut } else { how };
            call_rows.unfinished(call, how, None, rows);
        };
        // Code that jumps into the middle of a function hits its exit probes without making a call.
        let is_stray = record.pairing == pairing::STACK && own.stack.has_been_above(position);
        let tracked_since = thread.since.max(own.lost_at).clamp(self.start, ts);
        let lost_at = own.lost_at;
        let mut is_moved = false;
        // If the entry was not seen, this becomes the time since which the call is known to have
        // lasted.
        let mut seen_since = None;
        let call = match record.pairing {
            pairing::STACK => {
                seen_since = own.resolve_inferred(&here, false, ended).map(|inferred| inferred.ts);
                let is_in_trace = |&delayed_entry: &u64| {
                    delayed_entry as Nanos >= self.start
                        && self.classes.covers(OptionalClass::Calls, delayed_entry as Nanos)
                };
                let delayed_entry = record.held_since().filter(is_in_trace);
                let latest = entry_threads.latest(process, record);
                let entered = delayed_entry.map(|ts| ts as Nanos).or(latest);
                let mut call = own.stack.leave(function, position, ended);
                // This call's stack has been reused by a later call, which another thread entered.
                if let Some(earlier) =
                    call.take_if(|call| entered.is_some_and(|entered| call.ts < entered))
                {
                    ended(earlier, Ended::Unwound);
                }
                match (call, delayed_entry) {
                    (Some(call), _) => {
                        entry_threads.leave(process, record);
                        Some(call)
                    }
                    (None, Some(delayed_entry)) if latest < entered => {
                        return early_exits.keep(process, delayed_entry, record, task);
                    }
                    (None, _) => {
                        is_moved = true;
                        entry_threads.take(&mut self.registry, process, record)
                    }
                }
            }
            pairing::THREAD => {
                let span = own.end_span(function);
                let since = idle.end(&mut own.waits, function, span.as_ref(), record.frame());
                seen_since = since.filter(|_| record.losses == 0).map(|it| it.max(tracked_since));
                span
            }
            pairing::GOROUTINE => {
                let calls = processes.entry(process).or_default();
                calls.goroutine(record, ended).leave(function, position, ended)
            }
            _ => processes.entry(process).or_default().end_span(function, position),
        };
        match call {
            // After a loss this exit may belong to a later call: the thread that the call moved to
            // may have lost its exit and the next entry.
            Some(call) if is_across_loss(&call, record) || (is_moved && call.ts <= lost_at) => {
                let is_dated = self.losses.first_since(Class::Calls, call.ts).is_some();
                let until = if is_dated { ts } else { call.seen_until };
                let seen_until = seen_until(&call, until, call_rows, &self.losses);
                call_rows.unfinished(OpenCall { seen_until, ..call }, Ended::Cut, None, rows)
            }
            Some(call) => call_rows.finished(call, (record, readings), task, rows),
            None if is_stray && seen_since.is_none() => {}
            // The call began before the thread was tracked, so its row is cut at that point.
            None => {
                let is_from_start = |it: &Process| it.known_since <= self.start;
                // Nothing jumps into a Go function, so if no entry was missed, this one came before
                // the trace.
                let is_older = record.pairing == pairing::GOROUTINE
                    && record.losses == 0
                    && self.registry.processes.get(&process).is_some_and(is_from_start)
                    && !call_rows.was_attached_later(function)
                    && !self.losses.any_since(Class::Calls, self.start);
                let since = seen_since.or(is_older.then_some(tracked_since));
                let (ts, seen_until) =
                    since.map_or((tracked_since, tracked_since), |since| (since, ts));
                call_rows.unfinished(
                    OpenCall { ts, seen_until, ..here },
                    Ended::Cut,
                    Some(task),
                    rows,
                )
            }
        }
    }
}
