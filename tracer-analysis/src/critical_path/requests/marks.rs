//! Each thread's reads and writes of requests, in order, and what they show it to be doing.
//!
//! The time between two marks is a *stretch*.

use std::ops::Range;

use super::duty::Duty;
use super::near::NearRequests;
use super::styles::Style;
use tracer_format::intervals::Intervals;
use tracer_format::schema::Nanos;

/// The search for the statement that begins or ends a transaction passes this many others.
const MAX_STATEMENTS: usize = 1000;

/// Marks of one instant are sorted in this order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Event {
    /// An idle thread was woken, from a wait that has these fields.
    Woke(u32),
    /// A client read the end of an answer, or gave up on it.
    Received(usize),
    /// A server wrote the beginning of an answer.
    Answering(usize),
    Answered(usize),
    Read(usize),
    Sent(usize),
    /// A thread that serves many requests at once had nothing to do.
    Idled,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Mark {
    pub ts: Nanos,
    pub event: Event,
}

#[derive(Default)]
pub struct ThreadMarks {
    pub marks: Vec<Mark>,
    /// The servers' requests that the thread had last, in order of their ends.
    pub served: Vec<usize>,
    pub style: Style,
    /// The thread reads requests that others answer.
    pub hands_off: bool,
    pub pool: Option<usize>,
    /// The times at which it had several requests to serve.
    pub crowded: Option<Intervals>,
}

#[derive(Clone)]
pub struct Stretch {
    pub time: Range<Nanos>,
    pub start: Option<Event>,
    pub end: Option<Event>,
}

impl ThreadMarks {
    /// Returns the index of the stretch that has the instant just before `ts`.
    pub fn index(&self, ts: Nanos) -> usize {
        self.marks.partition_point(|mark| mark.ts < ts)
    }

    /// Returns the stretch that ends at the mark with this index.
    pub fn stretch(&self, index: usize) -> Stretch {
        let start = index.checked_sub(1).and_then(|index| self.marks.get(index));
        let end = self.marks.get(index);
        Stretch {
            time: start.map_or(Nanos::MIN, |it| it.ts)..end.map_or(Nanos::MAX, |it| it.ts),
            start: start.map(|it| it.event),
            end: end.map(|it| it.event),
        }
    }

    pub fn position(&self, ts: Nanos, event: Event) -> Option<usize> {
        self.marks.binary_search(&Mark { ts, event }).ok()
    }

    pub fn is_crowded(&self, time: &Range<Nanos>) -> bool {
        self.crowded.as_ref().is_some_and(|it| it.cover(time.start, time.end) > 0)
    }
}

impl Stretch {
    pub fn is_idle(&self) -> bool {
        self.start == Some(Event::Idled)
    }

    /// Returns the servers' requests that its start and its end point to. Work follows a read and
    /// precedes a write. `parent` gives the request that a client's was made for.
    pub fn owners(&self, parent: impl Fn(usize) -> Option<usize>) -> [Option<usize>; 2] {
        let start = match self.start {
            Some(Event::Read(request) | Event::Answering(request)) => Some(request),
            Some(Event::Sent(client) | Event::Received(client)) => parent(client),
            _ => None,
        };
        let end = match self.end {
            Some(Event::Answering(request) | Event::Answered(request)) => Some(request),
            Some(Event::Sent(client)) => parent(client),
            _ => None,
        };
        [start, end]
    }
}

impl NearRequests {
    /// Returns what a task's thread was serving just before `now`, and since when that holds.
    pub(super) fn duty(&self, task: usize, now: Nanos) -> (Duty<usize>, Nanos) {
        let Some(thread) = self.marks_of(task) else { return (Duty::default(), Nanos::MIN) };
        let stretch = thread.stretch(thread.index(now));
        let [start, end] = stretch.owners(|client| self.parent(client));
        let (serving, or) = match thread.style {
            Style::Blocking => {
                let next = thread.served.get(self.served_before(thread, now));
                (next.copied().filter(|&it| self.all[it].read < now), None)
            }
            _ if self.is_thinned => (None, None),
            Style::Loop => (end.or(start), start.filter(|_| end.is_some() && end != start)),
            Style::Scheduler => (None, None),
        };
        (Duty { serving, or, ..Duty::default() }, stretch.time.start)
    }

    /// Returns how many of the thread's requests had ended before `ts`.
    pub(super) fn served_before(&self, thread: &ThreadMarks, ts: Nanos) -> usize {
        thread.served.partition_point(|&it| self.all[it].end < ts)
    }

    /// Returns the request that the last thread of this one ended just before it, if this one had
    /// been read by then.
    pub(super) fn ahead_of(&self, request: usize) -> Option<usize> {
        let own = &self.all[request];
        let thread = self.marks_of(own.last_task())?;
        let earlier = *thread.served[..self.served_before(thread, own.end)].last()?;
        (self.all[earlier].end > own.read && self.all[earlier].end_task.is_some())
            .then_some(earlier)
    }

    /// Returns the client's request whose answer a waiting thread was the next to read.
    pub(super) fn next_received(&self, task: usize, now: Nanos) -> Option<usize> {
        let thread = self.marks_of(task)?;
        let mut later = thread.marks[thread.index(now)..].iter().take(2);
        match later.find(|mark| !matches!(mark.event, Event::Woke(_)))?.event {
            Event::Received(client) if self.all[client].ts < now => Some(client),
            _ => None,
        }
    }

    /// Returns the client's request that a thread had just sent, if that is still open.
    pub(super) fn just_sent(&self, task: usize, now: Nanos) -> Option<usize> {
        let thread = self.marks_of(task)?;
        match thread.stretch(thread.index(now)).start? {
            Event::Sent(client) if self.all[client].end >= now => Some(client),
            _ => None,
        }
    }

    /// Returns whether the thread is a database's session in which a transaction is open.
    pub(super) fn is_in_transaction(&self, task: usize, now: Nanos) -> bool {
        let Some(thread) = self.marks_of(task).filter(|it| it.style == Style::Blocking) else {
            return false;
        };
        let begins = |&request: &usize| self.all[request].info.opens_transaction();
        let (earlier, later) = thread.served.split_at(self.served_before(thread, now));
        match earlier.iter().rev().take(MAX_STATEMENTS).find_map(begins) {
            Some(true) => true,
            _ => later.iter().take(MAX_STATEMENTS).find_map(begins) == Some(false),
        }
    }
}
