//! Decides whether a thread is still in a span, which is the time between two static probes.
//!
//! A span has no stack frame, and a program that leaves one by an error may never end it, as
//! PostgreSQL does with a query. The sign of that is the thread's return to a *place* (a stack)
//! where it waits between spans. Until such a place is known, no span is taken to continue.

use rustc_hash::{FxHashMap, FxHashSet};
use tracer_format::schema::Nanos;

use super::unwound::{Code, Frame, Unwound};
use crate::model::losses::Losses;
use crate::model::state::{OpenCall, Presence, RecentWaits, StackInterval, ThreadCalls};

const MAX_PLACES: usize = 1 << 12;
/// The maximum size of the arguments that a function pushes on its stack for a call.
const MAX_PUSHED: u64 = 64;
const MAX_WAITS: usize = 4;
/// Only this many of a thread's latest spans are checked.
const MAX_SPANS: usize = 16;
/// A delayed span entry arrives after later switches. It then counts as following a wait if it
/// began within this time of the wait's end.
const MAX_LEAD: Nanos = 1_000_000;

/// What has been learned about where threads wait around one kind of span.
#[derive(Default)]
struct SpanWaits {
    /// The hashes of the stacks of the waits between spans.
    places: FxHashSet<u64>,
    /// One of those waits led straight to a span, so it is where the thread gets its work.
    knows_source: bool,
    /// A span has ended in the frame in which it began.
    keeps_frame: bool,
}

/// The places where threads wait between spans, by the span's function id.
pub struct IdlePlaces {
    spans: FxHashMap<u16, SpanWaits>,
    is_wanted: bool,
    delays_entries: bool,
}

impl SpanWaits {
    /// Remembers a place. Half the capacity is reserved for the waits that lead straight to a span.
    fn learn(&mut self, place: u64, is_source: bool) {
        if self.places.len() < if is_source { MAX_PLACES } else { MAX_PLACES / 2 } {
            self.places.insert(place);
            self.knows_source |= is_source;
        }
    }
}

impl IdlePlaces {
    pub fn new(is_wanted: bool, delays_entries: bool) -> Self {
        Self { spans: FxHashMap::default(), is_wanted, delays_entries }
    }

    /// Returns whether any span is matched by thread. Otherwise no stack needs to be checked for
    /// spans.
    pub fn is_wanted(&self) -> bool {
        self.is_wanted
    }

    /// Notes that a span begins. The thread's current run began at `running_since`.
    pub fn begin(&mut self, own: &mut ThreadCalls, span: &OpenCall, running_since: Nanos) {
        let before = own.waits.waits.iter().rfind(|(_, wait)| wait.until <= span.ts);
        let leads_here = |(_, wait): &&(u64, StackInterval)| {
            wait.until == running_since || self.delays_entries && span.ts - wait.until <= MAX_LEAD
        };
        if let Some(&(place, _)) = before.filter(leads_here) {
            self.spans.entry(span.function).or_default().learn(place, true);
        }
        own.waits.has_begun = true;
        // The previous span of this name may have been left by an error, or may enclose this one.
        let mut earlier = own.spans.iter_mut().rev().take(MAX_SPANS);
        if let Some(last) = earlier.find(|it| it.function == span.function) {
            last.presence = last.presence.max(Presence::Superseded);
        }
    }

    /// Notes that a span ends with the stack pointer `sp`. If its beginning was not seen, `span` is
    /// `None`, and the result is the time since which the thread is known to have been in it.
    pub fn end(
        &mut self,
        waits: &mut RecentWaits,
        function: u16,
        span: Option<&OpenCall>,
        sp: u64,
    ) -> Option<Nanos> {
        let span_waits = self.spans.entry(function).or_default();
        span_waits.keeps_frame |= span.is_some_and(|span| span.frame == sp);
        let is_first = span.is_none() && !waits.has_begun && waits.ended.is_none();
        let busy =
            waits.waits.iter().rev().take_while(|(place, _)| !span_waits.places.contains(place));
        let since = busy.last().filter(|_| is_first && span_waits.knows_source).map(|it| it.1.from);
        waits.waits.clear();
        waits.ended = Some(function);
        since
    }

    /// Learns from a stack of the thread, and notes which of its open spans that stack confirms.
    pub fn check_spans(
        &mut self,
        own: &mut ThreadCalls,
        (stack, interval): (&Unwound, StackInterval),
        code: &mut Code,
        losses: &Losses,
    ) {
        let RecentWaits { waits, ended, .. } = &mut own.waits;
        if interval.is_wait && self.is_wanted {
            waits.pop_back_if(|(_, wait)| wait.from == interval.from);
            waits.drain(..waits.len().saturating_sub(MAX_WAITS - 1));
            waits.push_back((stack.place, interval));
            let mut spans = own.spans.iter().rev().take(MAX_SPANS);
            let is_between = |&function: &u16| {
                spans.all(|it| it.function != function || it.presence == Presence::Missed)
            };
            if let Some(function) = ended.filter(is_between)
                && !self.delays_entries
            {
                self.spans.entry(function).or_default().learn(stack.place, false);
            }
        }
        for span in own.spans.iter_mut().rev().take(MAX_SPANS) {
            let Some(span_waits) = self.spans.get(&span.function) else { continue };
            if span.ts > interval.from && interval.is_wait || !interval.can_confirm(span, losses) {
                continue;
            }
            let frame = stack.frames.iter().find(|frame| began_in(span, frame, code));
            let has_left_frame =
                span_waits.keeps_frame && frame.is_none() && stack.covers(span.frame);
            // A frame without a name can be told from another function's at that position only by
            // its size.
            let has_frame = frame.is_some_and(|frame| {
                frame.function.is_some() || frame.sp >= span.frame.checked_sub(MAX_PUSHED)
            });
            if has_left_frame || interval.is_wait && span_waits.places.contains(&stack.place) {
                span.presence = Presence::Missed;
            } else if span.presence <= Presence::Seen
                && span_waits.knows_source
                && (interval.is_wait || has_frame)
            {
                (span.presence, span.seen_until) = (Presence::Seen, interval.until);
            }
        }
    }
}

/// Returns whether the frame may be the one in which the span began.
fn began_in(span: &OpenCall, frame: &Frame, code: &mut Code) -> bool {
    let extent = frame.sp.zip(frame.position);
    extent.is_some_and(|(sp, top)| (sp..=top).contains(&span.frame))
        && code.function_at(span.site).map_or(frame.function.is_none(), |name| frame.is_in(&name))
}
