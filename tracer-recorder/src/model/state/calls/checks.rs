//! What a thread's recent stacks have shown, kept for checking its open calls and spans.

use std::collections::VecDeque;

use tracer_format::schema::{Class, Nanos};

use super::open::OpenCall;
use crate::model::losses::Losses;

/// The progress of checking one thread's calls against its stacks.
#[derive(Default)]
pub struct StackChecks {
    /// The time up to which the latest checked stack holds.
    pub checked_until: Nanos,
    /// The start of the wait in which that stack was taken, if the wait was still open.
    pub open_wait: Option<Nanos>,
    /// How many stacks have been searched for calls whose entry was not seen.
    pub searches: u8,
}

impl StackChecks {
    /// Restarts the search for calls whose entry was not seen, as after a loss of records.
    pub fn search_again(&mut self) {
        self.searches = 0;
    }
}

/// The time range in which a thread had one particular stack.
#[derive(Clone, Copy)]
pub struct StackInterval {
    pub from: Nanos,
    pub until: Nanos,
    pub is_wait: bool,
}

impl StackInterval {
    /// Returns whether the call began by the end of this interval, and no exit of it can have been
    /// lost before the interval began.
    pub fn can_confirm(&self, call: &OpenCall, losses: &Losses) -> bool {
        call.ts <= self.until
            && losses.first_since(Class::Calls, call.seen_until).is_none_or(|at| at > self.from)
    }
}

/// A thread's latest waits that had stacks, since the thread last ended a span.
#[derive(Default)]
pub struct RecentWaits {
    pub waits: VecDeque<(u64, StackInterval)>,
    /// The function id of the span that the thread last ended.
    pub ended: Option<u16>,
    pub has_begun: bool,
}

impl RecentWaits {
    pub fn extend(&mut self, from: Nanos, until: Nanos) {
        if let Some((_, wait)) = self.waits.back_mut().filter(|(_, wait)| wait.from == from) {
            wait.until = until;
        }
    }
}
