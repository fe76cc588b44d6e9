//! Guesses which routes are long polls or streams: slow by habit, with no work seen for them.
//!
//! A route that only sleeps looks the same, so a guess changes what comes first and hides nothing.

use std::ops::Range;

use anyhow::Result;

use crate::blocked::Blocked;
use crate::critical_path::{Duty, Hold, RequestInfo, Segment, ThreadState, Unknown, critical_path};
use crate::stack_index::StackIndex;
use crate::stalls::SlowestRequest;
use crate::subject::Subject;
use crate::totals::requests::end;
use crate::{Primitive, Selection, add};
use tracer_format::schema::{Class, Nanos, ParkReason, Protocol, Request, Side, WaitReason};

const SECOND: Nanos = 1_000_000_000;
/// The slowest request of a long poll takes this long.
pub const MIN_POLL: Nanos = SECOND;
/// One that is alone of its name, and was answered, takes this long.
const MIN_LONE_POLL: Nanos = 5 * SECOND;
/// Each check follows a path or two, so only this many names are checked.
const MAX_CHECKS: usize = 16;

/// The slowest request of a route that seems to wait for news.
pub struct LongPoll {
    /// Its index in the names that were given.
    pub index: usize,
    /// No request of the route has had a byte of an answer, so it may as well hang.
    pub may_hang: bool,
}

pub fn long_polls(
    selection: &Selection,
    stacks: &StackIndex,
    names: &[SlowestRequest],
) -> Result<Vec<LongPoll>> {
    let mut found = Vec::new();
    if selection.lacks(Class::Sched) {
        return Ok(found);
    }
    let candidates = names.iter().enumerate().filter(|(_, name)| is_slow_by_habit(name));
    for (index, name) in candidates.take(MAX_CHECKS) {
        // A route that works for its quicker requests and idles in its slowest has stalled.
        let quicker = name.least_slow.as_ref().filter(|it| it.time != name.subject.time);
        if is_idle(selection, stacks, &name.subject)?
            && quicker.map_or(Ok(true), |it| is_idle(selection, stacks, it))?
        {
            found.push(LongPoll { index, may_hang: !name.has_answered });
        }
    }
    Ok(found)
}

fn is_slow_by_habit(name: &SlowestRequest) -> bool {
    use Protocol::{Grpc, Http, Http2};
    let SlowestRequest { subject, count, is_seldom_quick, has_errors, .. } = name;
    let may_poll = |it: &Request| matches!(it.protocol, Http | Http2 | Grpc | Protocol::Unknown);
    let least = if *count > 1 || subject.is_lower_bound() { MIN_POLL } else { MIN_LONE_POLL };
    subject.request.as_deref().is_some_and(may_poll)
        && subject.dur() >= least
        && *is_seldom_quick
        && !has_errors
}

/// Returns whether nothing was done for the request, and nothing stood in its way, for nine tenths
/// of the second in its middle.
fn is_idle(selection: &Selection, stacks: &StackIndex, subject: &Subject) -> Result<bool> {
    let Some(request) = subject.request.as_deref() else { return Ok(false) };
    let Range { start, end } = subject.time;
    let middle = start.midpoint(end);
    // A busy host delays a request at its two ends, which is much of a short one.
    let reach = (SECOND / 2).min(subject.dur() / 4);
    let time = middle.saturating_sub(reach)..middle.saturating_add(reach);
    let part = Subject { time, ..subject.clone() };
    let (mut idle, mut is_unseen) = (0, false);
    critical_path(selection, &stacks.sites, std::slice::from_ref(&part), |segment| {
        if waits_for_news(segment, request, stacks) {
            add(&mut idle, segment.time.end.saturating_sub(segment.time.start));
            is_unseen |= matches!(segment.state, ThreadState::Unknown(Unknown::NoThread));
        }
        Ok(())
    })?;
    Ok(idle >= part.dur() / 10 * 9 && !(is_unseen && may_have_asked(selection, request, middle)?))
}

fn waits_for_news(segment: &Segment, request: &Request, stacks: &StackIndex) -> bool {
    let places = &stacks.places;
    let is_free = |duty: &Duty<RequestInfo>, stack| {
        let is_held = match &duty.hold {
            None => false,
            // A proxy passes the request on, and then the next server decides.
            Some(Hold::Answer(it)) => !(it.open_ended || (it.has_peer && it.name == request.name)),
            Some(Hold::Queue(_) | Hold::Transaction) => true,
        };
        !is_held && !places.primitive(places.of(stack)).is_some_and(Primitive::is_lock)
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
    let is_held = |it: &Blocked| {
        it.is_ready() || matches!(it.park_reason(), Some(ParkReason::Mutex | ParkReason::Gc))
    };
    is_passive
        && !matches!(&segment.state, ThreadState::Blocked(blocked, _) if is_held(blocked))
        && !segment.via.iter().any(|waiter| is_held(&waiter.blocked))
        && is_free(&segment.duty, segment.stacks.first().map(|it| it.0))
        && segment.via.iter().all(|waiter| is_free(&waiter.duty, waiter.stack))
}

/// Returns whether a request of no known parent, which the same process had open at `instant`, fills
/// half of this one. A path has no such request, though it may be all that this one waited for.
fn may_have_asked(selection: &Selection, own: &Request, instant: Nanos) -> Result<bool> {
    let Selection { trace, tasks, .. } = selection;
    let process = |it: &Request| tasks.position(it.task_id).map(|it| tasks.all()[it].process_id);
    for row in trace.rows::<Request>(Some(instant..instant.saturating_add(1))) {
        let row = row?;
        if row.side == Side::Client
            && row.parent_request_id.is_none()
            && !row.open_ended
            && !(row.name == own.name && row.peer_request_id.is_some())
            && (own.ts <= row.ts && (end(&row) <= end(own) || own.dur.is_none()))
            && (row.ts..end(&row)).contains(&instant)
            && row.min_known_dur() >= own.min_known_dur().map(|dur| dur / 2)
            && process(&row)? == process(own)?
        {
            return Ok(true);
        }
    }
    Ok(false)
}
