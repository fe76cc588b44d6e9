//! Where open calls are kept: with their thread, or with their process if any thread may end them.

use rustc_hash::FxHashMap;
use tracer_format::schema::{Ended, Nanos};

use super::checks::{RecentWaits, StackChecks};
use super::open::{MAX_OPEN, OpenCall, Presence, Unfinished};
use super::stack::CallStack;

const MAX_INFERRED: usize = 256;

/// A call that only a stack has shown: its entry came before the trace, was lost, or is delayed.
pub struct InferredCall {
    pub call: OpenCall,
    /// The frame was the innermost, so the thread may only have been at one of the function's
    /// probes.
    was_leaf: bool,
}

/// The open calls and spans that belong to one thread.
#[derive(Default)]
pub struct ThreadCalls {
    pub stack: CallStack,
    /// The open spans, oldest first. They need not nest.
    pub spans: Vec<OpenCall>,
    pub inferred: Vec<InferredCall>,
    /// The open system call and kernel functions, oldest first.
    pub in_kernel: Vec<OpenCall>,
    /// The time of the latest system call's entry. No earlier one can still be open.
    pub syscall_at: Nanos,
    pub checks: StackChecks,
    pub waits: RecentWaits,
    /// The time of the thread's latest entry. The kernel can send a delayed entry more than once.
    pub entered_at: Nanos,
    /// When records of this thread were last lost.
    pub lost_at: Nanos,
    /// When all the thread's calls were last ended at once. Earlier entries may still arrive,
    /// delayed.
    pub ended_at: Nanos,
}

impl ThreadCalls {
    /// Returns every open call, each with whether it is suspended.
    pub fn calls(&self) -> impl Iterator<Item = (&OpenCall, bool)> {
        let others = self.spans.iter().chain(self.inferred.iter().map(|inferred| &inferred.call));
        self.stack.calls().chain(others.chain(&self.in_kernel).map(|call| (call, false)))
    }

    /// Returns the open calls that a user stack can show.
    pub fn calls_mut(&mut self) -> impl Iterator<Item = &mut OpenCall> {
        let others = self.spans.iter_mut().chain(self.inferred.iter_mut().map(|it| &mut it.call));
        self.stack.calls_mut().map(|(call, _)| call).chain(others)
    }

    pub fn add_inferred(&mut self, call: OpenCall, was_leaf: bool) {
        let is_known = self.inferred.iter().any(|it| it.call.position == call.position);
        if !is_known && self.inferred.len() < MAX_INFERRED {
            self.inferred.push(InferredCall { call, was_leaf });
        }
    }

    /// Ends the inferred calls that the record `here` shows to be over. Returns the inferred call
    /// that the record belongs to, if there is one.
    #[inline]
    pub fn resolve_inferred(
        &mut self,
        here: &OpenCall,
        enters: bool,
        ended: &mut Unfinished,
    ) -> Option<OpenCall> {
        let mut own = None;
        let is_reached = |it: &mut InferredCall| match it.call.seen_until > here.ts {
            true => (it.call.function, it.call.position) == (here.function, here.position),
            false => it.call.position <= here.position,
        };
        for InferredCall { call, was_leaf } in self.inferred.extract_if(.., is_reached) {
            let is_here = (call.function, call.position) == (here.function, here.position);
            if is_here && (!enters || call.seen_until > here.ts) {
                own = Some(call);
            } else if !was_leaf {
                ended(call, Ended::Cut);
            }
        }
        own
    }

    fn cut_inferred(&mut self, over: impl Fn(&OpenCall) -> bool, ended: &mut Unfinished) {
        let over = self.inferred.extract_if(.., |it| over(&it.call)).map(|it| it.call);
        over.filter(|call| call.seen_until > call.ts).for_each(|call| ended(call, Ended::Cut));
    }

    pub fn begin_span(&mut self, mut span: OpenCall, ended: &mut Unfinished) {
        if self.spans.last().is_some_and(|last| last.losses != span.losses) {
            self.spans.drain(..).for_each(|span| ended(span, Ended::Cut));
        }
        if self.spans.len() == MAX_OPEN {
            self.spans.drain(..MAX_OPEN / 2).for_each(|oldest| ended(oldest, Ended::Unknown));
        }
        span.depth = Some(self.spans.len() as i32);
        self.spans.push(span);
    }

    pub fn end_span(&mut self, function: u16) -> Option<OpenCall> {
        let latest = self.spans.iter().rposition(|span| span.function == function)?;
        Some(self.spans.remove(latest))
    }

    pub fn end_all(&mut self, how: Ended, now: Nanos, ended: &mut Unfinished) {
        self.stack.end_all(how, ended);
        std::mem::take(&mut self.spans).into_iter().for_each(|span| ended(span, how));
        self.in_kernel.drain(..).for_each(|call| ended(call, how));
        self.syscall_at = now;
        self.cut_inferred(|_| true, ended);
        (self.checks, self.waits, self.ended_at) =
            (StackChecks::default(), RecentWaits::default(), now);
    }

    pub fn cut(&mut self, function: u16, ended: &mut Unfinished) {
        self.stack.end_where(|call| call.function == function, Ended::Cut, ended);
        let spans = self.spans.extract_if(.., |span| span.function == function);
        spans.for_each(|span| ended(span, Ended::Cut));
        self.cut_inferred(|call| call.function == function, ended);
    }
}

#[derive(Default)]
struct Goroutine {
    /// The goroutine's id. The runtime reuses an ended goroutine's address for another.
    goid: u64,
    stack: CallStack,
}

/// The open calls that any thread of a process may end.
#[derive(Default)]
pub struct ProcessCalls {
    /// The goroutines, by the address of their `g` structure.
    goroutines: FxHashMap<u64, Goroutine>,
    /// The spans that are matched by id, by function and id.
    spans: FxHashMap<(u16, u64), OpenCall>,
}

impl ProcessCalls {
    /// Returns every open call, each with whether it is suspended.
    pub fn calls(&self) -> impl Iterator<Item = (&OpenCall, bool)> {
        let stacks = self.goroutines.values().flat_map(|goroutine| goroutine.stack.calls());
        stacks.chain(self.spans.values().map(|span| (span, false)))
    }

    /// Returns the stack of the goroutine that made this record, after ending the calls that the
    /// record shows to be over.
    pub fn goroutine(
        &mut self,
        record: &crate::records::Call,
        ended: &mut Unfinished,
    ) -> &mut CallStack {
        let goroutine = self.goroutines.entry(record.goroutine).or_default();
        // An id of 0 is unknown: some functions do not report it, and its page may have been
        // absent.
        if record.goid != 0 && std::mem::replace(&mut goroutine.goid, record.goid) != record.goid {
            let another = |call: &OpenCall| {
                call.goroutine
                    .is_some_and(|label| ![record.goid, record.goroutine].contains(&(label as u64)))
            };
            goroutine.stack.end_where(another, Ended::Unwound, ended);
        }
        goroutine.stack.unwind_below(record.position, ended);
        &mut goroutine.stack
    }

    /// Notes that a goroutine panics, and so may leave any of its calls from here on. `until_now`
    /// returns how far each call is known to have lasted.
    pub fn unwinds(&mut self, goroutine: u64, until_now: impl Fn(&OpenCall) -> Nanos) {
        let calls = self.goroutines.get_mut(&goroutine).into_iter();
        for (call, _) in calls.flat_map(|it| it.stack.calls_mut()) {
            (call.seen_until, call.presence) = (until_now(call), Presence::Missed);
        }
    }

    pub fn begin_span(&mut self, span: OpenCall, ended: &mut Unfinished) {
        if self.spans.len() == MAX_OPEN {
            let mut times: Vec<_> = self.spans.values().map(|span| span.ts).collect();
            let median = *times.select_nth_unstable(MAX_OPEN / 2).1;
            self.end_spans(|span| span.ts <= median, Ended::Unknown, ended);
        }
        let span = OpenCall { depth: Some(0), ..span };
        if let Some(earlier) = self.spans.insert((span.function, span.position), span) {
            ended(earlier, Ended::Unknown);
        }
    }

    pub fn end_span(&mut self, function: u16, id: u64) -> Option<OpenCall> {
        self.spans.remove(&(function, id))
    }

    pub fn end_where(
        &mut self,
        over: impl Fn(&OpenCall) -> bool,
        how: Ended,
        ended: &mut Unfinished,
    ) {
        for goroutine in self.goroutines.values_mut() {
            goroutine.stack.end_where(&over, how, ended);
        }
        self.end_spans(over, how, ended);
    }

    fn end_spans(&mut self, over: impl Fn(&OpenCall) -> bool, how: Ended, ended: &mut Unfinished) {
        self.spans.extract_if(|_, span| over(span)).for_each(|(_, span)| ended(span, how));
    }

    /// Forgets the goroutines that have no open call. Returns whether any call is left.
    pub fn prune(&mut self) -> bool {
        self.goroutines.retain(|_, goroutine| !goroutine.stack.is_empty());
        !self.goroutines.is_empty() || !self.spans.is_empty()
    }
}
