//! Chooses the request to explain when the question names none. That is never a long poll.

use std::ops::Range;

use anyhow::Result;

use crate::critical_path::{Duty, RequestInfo, Segment, ThreadState, Unknown, critical_path};
use crate::stack_index::StackIndex;
use crate::stalls::{SlowestRequest, Stall, slowest_requests};
use crate::subject::Subject;
use crate::{Primitive, Selection, add};
use tracer_format::schema::{Name, Nanos, WaitReason};

const SECOND: Nanos = 1_000_000_000;
/// At least half of the requests of a long poll take this long.
const MIN_POLL: Nanos = SECOND / 2;
/// One that is alone of its name, and was answered, takes this long.
const MIN_LONE_POLL: Nanos = 5 * SECOND;
/// Each check follows a path. Past this many, what is always slow is taken for a long poll.
const MAX_CHECKS: usize = 8;

#[derive(Default)]
pub struct RequestSearch {
    /// The number of requests that were considered.
    pub count: u64,
    /// The slowest of them.
    pub slowest: Option<Subject>,
    /// The name of a long poll that was passed over.
    pub long_poll: Option<Name>,
}

impl RequestSearch {
    /// Also returns the slowest request that stands out in `time`.
    pub fn of(
        selection: &Selection,
        stacks: &StackIndex,
        time: &Range<Nanos>,
    ) -> Result<(Self, Option<Stall>)> {
        let (count, names) = slowest_requests(selection, time)?;
        let mut this = Self { count, ..Self::default() };
        let mut checks = 0;
        for name in names {
            let stall = name.stall(selection);
            if stall.is_none() && this.slowest.is_some() {
                continue;
            }
            if is_always_slow(&name) {
                checks += 1;
                if checks > MAX_CHECKS || is_idle(selection, stacks, &name.subject)? {
                    this.long_poll = this.long_poll.or(name.subject.request.and_then(|it| it.name));
                    continue;
                }
            }
            this.slowest.get_or_insert(name.subject);
            if stall.is_some() {
                return Ok((this, stall));
            }
        }
        Ok((this, None))
    }
}

fn is_always_slow(SlowestRequest { subject, count, median, .. }: &SlowestRequest) -> bool {
    *median > MIN_POLL && (*count > 1 || subject.is_lower_bound() || subject.dur() >= MIN_LONE_POLL)
}

/// Returns whether nothing was done for the request, and nothing stood in its way, for nine tenths
/// of the second in its middle.
fn is_idle(selection: &Selection, stacks: &StackIndex, subject: &Subject) -> Result<bool> {
    let Range { start, end } = subject.time;
    let middle = start.midpoint(end);
    let time =
        middle.saturating_sub(SECOND / 2).max(start)..middle.saturating_add(SECOND / 2).min(end);
    let part = Subject { time, ..subject.clone() };
    let mut idle = 0;
    critical_path(selection, &stacks.sites, std::slice::from_ref(&part), |segment| {
        if waits_for_news(segment, stacks) {
            add(&mut idle, segment.time.end.saturating_sub(segment.time.start));
        }
        Ok(())
    })?;
    Ok(idle >= part.dur() / 10 * 9)
}

fn waits_for_news(segment: &Segment, StackIndex { places, .. }: &StackIndex) -> bool {
    let is_free = |duty: &Duty<RequestInfo>, stack| {
        let passes_on = |it: &RequestInfo| it.open_ended || (it.has_peer && !it.is_sql());
        duty.queue().is_none()
            && duty.awaited().is_none_or(passes_on)
            && !places.primitive(places.of(stack)).is_some_and(Primitive::is_lock)
    };
    let is_passive = match &segment.state {
        ThreadState::Blocked(blocked, _) => {
            use WaitReason::{Futex, Io, Poll, Sleep};
            matches!(blocked.reason, None | Some(Futex | Io | Poll | Sleep))
                && !(blocked.stopped || blocked.uninterruptible || blocked.is_for_a_file_lock())
        }
        ThreadState::Unknown(why) => *why != Unknown::Gap,
        _ => false,
    };
    is_passive
        && is_free(&segment.duty, segment.stacks.first().map(|it| it.0))
        && segment.via.iter().all(|waiter| is_free(&waiter.duty, waiter.stack))
}
