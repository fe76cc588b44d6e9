//! Works out how long a call is known to have lasted when its exit has not been seen.
//!
//! A missing exit proves nothing: an exception or `longjmp` may have left the call long ago. The
//! proof is a stack of the thread that has the function's frame at the stack pointer of the entry.
//! A stack does not change during a wait, so one that is taken in a wait holds for the whole wait.

use tracer_common::probes::pairing;
use tracer_format::schema::{Class, Nanos, OptionalClass};

use super::Calls;
use super::rows::CallRows;
use super::unwound::{Code, Frame, Unwound};
use crate::model::losses::Losses;
use crate::model::stacks::ProcessCode;
use crate::model::state::{Activity, OpenCall, Presence, StackInterval, Thread, is_in_kernel};
use crate::model::{Model, Phase};
use crate::records::{StackRecord, ThreadKey, UserStack};

/// A thread's samples are checked at most this often, since at a high rate most would add nothing.
const SAMPLE_INTERVAL: Nanos = 2_000_000;
/// How many stacks of a thread are searched for calls from before the trace, if none is complete.
const MAX_SEARCHES: u8 = 8;

impl Calls {
    /// If the thread is still in the wait whose stack showed some calls, extends those calls to
    /// `now`.
    #[inline]
    pub fn extend_through_wait(&self, thread: &mut Thread, now: Nanos, losses: &Losses) {
        if self.call_rows.has_functions() && thread.calls.checks.open_wait.is_some() {
            extend(thread, now, losses);
        }
    }
}

/// Extends the calls that the stack of the thread's open wait has shown, up to `now` or the first
/// lost switch.
#[cold]
fn extend(thread: &mut Thread, now: Nanos, losses: &Losses) {
    let is_waiting = matches!(thread.activity, Activity::Waiting(_));
    let own = &mut thread.calls;
    let since = thread.accounted_until;
    own.checks.open_wait.take_if(|began| !is_waiting || *began != since);
    if own.checks.open_wait.is_none() {
        return;
    }
    let before = own.checks.checked_until;
    let until = losses.first_since(Class::Sched, before).map_or(now, |lost| lost.min(now));
    own.checks.checked_until = until;
    own.waits.extend(since, until);
    let is_current = |it: &&mut OpenCall| it.seen_until == before && it.presence == Presence::Seen;
    own.calls_mut().filter(is_current).for_each(|call| call.seen_until = until);
}

impl Model {
    /// Handles a stack that a task scan took of a thread that has been in a call for a while.
    pub(in crate::model) fn call_stack(&mut self, record: &StackRecord, stack: Option<UserStack>) {
        self.check_calls_in_wait(record, stack, None);
    }

    /// Checks the thread's open calls against the stack of a wait. `ended` is the start of that
    /// wait if the wait is over.
    pub(in crate::model) fn check_calls_in_wait(
        &mut self,
        record: &StackRecord,
        stack: Option<UserStack>,
        ended: Option<Nanos>,
    ) {
        let Some(stack) = stack.filter(|_| self.calls.call_rows.has_functions()) else { return };
        let ts = self.past(record.ts);
        let has_switches = self.classes.on.has(OptionalClass::Sched);
        let Some(thread) = self.registry.in_scope_mut(record.key) else { return };
        let is_waiting = has_switches && matches!(thread.activity, Activity::Waiting(_));
        // A stack from a task scan arrives late, and by then the thread may be in another wait.
        let open = Some(thread.accounted_until).filter(|&since| is_waiting && since <= ts);
        let until = if ended.is_some() { thread.accounted_until } else { ts };
        let from = ended.or(open);
        let interval = StackInterval { from: from.unwrap_or(ts), until, is_wait: from.is_some() };
        self.check_calls(record.key, interval, open, &stack);
    }

    pub(in crate::model) fn check_calls_in_sample(
        &mut self,
        key: ThreadKey,
        ts: Nanos,
        stack: &UserStack,
    ) {
        let is_due = |it: &mut Thread| ts - it.calls.checks.checked_until >= SAMPLE_INTERVAL;
        if self.calls.call_rows.has_functions()
            && self.registry.in_scope_mut(key).is_some_and(is_due)
        {
            self.check_calls(
                key,
                StackInterval { from: ts, until: ts, is_wait: false },
                None,
                stack,
            );
        }
    }

    /// Unwinds the stack, notes which open calls and spans are on it, and infers the calls that are
    /// on it although their entry was not seen.
    fn check_calls(
        &mut self,
        key: ThreadKey,
        interval: StackInterval,
        open_wait: Option<Nanos>,
        stack: &UserStack,
    ) {
        let Calls { call_rows, code: cache, idle, .. } = &mut self.calls;
        let is_on = self.phase != Phase::Before && self.classes.on.has(OptionalClass::Calls);
        let Some(thread) = self.registry.threads.get_mut(&key) else { return };
        let own = &mut thread.calls;
        // A thread can wait while it exits, with the frames of its ended calls still on its stack.
        if !(is_on && thread.in_scope) || thread.exited || interval.until < own.checks.checked_until
        {
            return;
        }
        // With `--min-duration`, a long call's entry may still be delayed, and a short call must
        // get no row.
        let min_duration = call_rows.min_duration();
        let is_long = interval.until - interval.from >= min_duration;
        let searches = call_rows.has_native()
            && if min_duration > 0 { is_long } else { own.checks.searches < MAX_SEARCHES };
        if !(searches || own.calls_mut().next().is_some() || interval.is_wait && idle.is_wanted()) {
            return;
        }
        let Some(process) = self.registry.processes.get_mut(&thread.process) else { return };
        let host = &mut *self.host;
        let Some(process) = ProcessCode::of(host, process, self.now, &mut self.rows) else {
            return;
        };
        let code = &mut Code { process, cache };
        let unwound = code.unwind(stack);
        (own.checks.checked_until, own.checks.open_wait) = (interval.until, open_wait);

        // When entries are delayed, a suspended call can be replaced by another without a record.
        let entered =
            own.stack.calls_mut().filter(|(_, suspended)| !suspended || min_duration == 0);
        for (call, _) in entered.filter(|(call, _)| interval.can_confirm(call, &self.losses)) {
            let is_there = frame_at(&unwound, call).is_some_and(|it| is_frame_of(call, it, code));
            note(call, is_there, &unwound, interval);
        }
        for inferred in own.inferred.iter_mut().filter(|_| is_long) {
            let call = &mut inferred.call;
            let is_it = |it: &Frame| call_rows.function_of(it) == Some(call.function);
            let is_same_wait = interval.from <= call.seen_until;
            if is_same_wait || !self.losses.any_since(Class::Calls, call.seen_until) {
                note(call, frame_at(&unwound, call).is_some_and(is_it), &unwound, interval);
            }
        }
        idle.check_spans(own, (&unwound, interval), code, &self.losses);

        if let (true, Some(task)) = (searches, thread.task) {
            own.checks.searches =
                if unwound.complete { MAX_SEARCHES } else { own.checks.searches.saturating_add(1) };
            let tracked_since = thread.since.max(own.lost_at).max(own.ended_at).max(self.start);
            // If no entry can have been missed, a call without one was under way when the trace
            // began.
            let is_whole = tracked_since == self.start
                && min_duration == 0
                && !self.losses.any_since(Class::Calls, self.start);
            let began = |function, is_leaf: bool| {
                // A leaf frame proves no call, since code can jump into the middle of a function.
                let is_older = is_whole && !is_leaf && !call_rows.was_attached_later(function);
                if is_older { tracked_since } else { interval.from.max(tracked_since) }
            };
            for (depth, frame) in unwound.frames.iter().enumerate() {
                let Some((function, position)) = call_rows.function_of(frame).zip(frame.position)
                else {
                    continue;
                };
                let is_new = match min_duration {
                    0 => !own.stack.has_been_above(position),
                    _ => depth > 0 && own.stack.entered(function, position).is_none(),
                };
                if is_new {
                    let ts = began(function, depth == 0);
                    own.add_inferred(
                        OpenCall::inferred(function, position, ts..interval.until, task),
                        depth == 0,
                    );
                }
            }
        }
    }

    /// Brings the `seen_until` of every open call up to date.
    pub(super) fn extend_calls(&mut self) {
        for thread in self.registry.threads.values_mut() {
            self.calls.extend_through_wait(thread, self.now, &self.losses);
        }
    }
}

fn frame_at<'a>(unwound: &'a Unwound, call: &OpenCall) -> Option<&'a Frame> {
    unwound.by_position.get(&call.position).map(|&depth| &unwound.frames[depth])
}

/// Returns whether the frame belongs to this call. Its position alone is not enough, since the
/// caller's next call takes the same position.
fn is_frame_of(call: &OpenCall, frame: &Frame, code: &mut Code) -> bool {
    match code.function_at(call.site).filter(|_| frame.function.is_some()) {
        Some(name) => frame.is_in(&name),
        None => frame.returns_to == call.frame,
    }
}

/// Updates a call with whether its frame was found on the stack.
fn note(call: &mut OpenCall, is_there: bool, unwound: &Unwound, interval: StackInterval) {
    if is_there {
        (call.presence, call.seen_until) = (Presence::Seen, interval.until.max(call.seen_until));
    } else if unwound.covers(call.position) {
        call.presence = Presence::Missed;
        // If the call returns after all, its thread has run on another stack meanwhile.
        call.own_thread &= !unwound.complete || frame_at(unwound, call).is_some();
    }
}

/// Returns the time up to which an open call is known to have lasted. A goroutine leaves a call
/// only by an exit or a panic. Both have probes, so its calls need no stack as proof. Nor do those in
/// the kernel.
pub fn seen_until(call: &OpenCall, now: Nanos, call_rows: &CallRows, losses: &Losses) -> Nanos {
    if is_in_kernel(call.pairing) {
        return losses.first_since(Class::Calls, call.ts).map_or(now, |lost| lost.min(now));
    }
    if call.pairing != pairing::GOROUTINE || call.presence == Presence::Missed {
        return call.seen_until;
    }
    let gap_starts = [losses.first_since(Class::Calls, call.ts), call_rows.panics_unseen_since];
    gap_starts.into_iter().flatten().fold(now, Nanos::min)
}
