//! Finds the slowest request of each name, and whether it took far longer than that name usually does.

use std::cmp::Reverse;
use std::ops::Range;

use anyhow::Result;
use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;

use super::criteria::{BASELINE_MARGIN, MIN_STALL, is_chosen};
use super::histogram::Histogram;
use super::stall::{Kind, Stall};
use crate::subject::Subject;
use crate::{Grouping, Selection};
use tracer_format::schema::{Nanos, Protocol, Request, Side};

/// A request stands out if it takes this many times a bound on the median of the others. The 90th
/// percentile would not do, since one cause often delays most requests of a name.
const UNUSUAL_FACTOR: Nanos = 3;
/// With fewer others than this, nothing says that a name is always slow.
const MIN_OTHERS: u64 = 2;

/// The slowest request that one service had of one name.
pub struct SlowestRequest {
    pub subject: Subject,
    /// The position of the task that gives the service its name.
    pub service: usize,
    /// The number of such requests, around the time in question.
    pub count: u64,
    /// The quickest of them that was answered and is long enough for a stall.
    pub least_slow: Option<Subject>,
    /// Seven in ten of those that were answered are that long.
    pub is_seldom_quick: bool,
    /// One of them has had at least the beginning of an answer.
    pub has_answered: bool,
    /// One of them has an error for a status.
    pub has_errors: bool,
    /// A bound on the median of the others that ended.
    usual: Option<Nanos>,
}

#[derive(Default)]
struct Requests {
    whole: Histogram,
    count: u64,
    least_slow: Option<Request>,
    has_answered: bool,
    has_errors: bool,
    /// The number of those in the time in question, and the slowest of them.
    inside: u64,
    slowest: Option<Request>,
}

/// Returns the number of requests that overlap `time`, and each name's slowest, with the slowest
/// first. Named requests hide unknown ones, and then servers' hide clients'.
pub fn slowest_requests(
    selection: &Selection,
    time: &Range<Nanos>,
) -> Result<(u64, Vec<SlowestRequest>)> {
    let Selection { trace, tasks, .. } = selection;
    let services = tasks.leaders(Grouping::Command);
    let around =
        time.start.saturating_sub(BASELINE_MARGIN)..time.end.saturating_add(BASELINE_MARGIN);
    let mut by_name = IndexMap::<_, Requests, FxBuildHasher>::default();
    for request in trace.rows::<Request>(Some(around.clone())) {
        let request = request?;
        let task = tasks.position(request.task_id)?;
        let Some(dur) = request.min_known_dur() else { continue };
        let touches = |time: &Range<Nanos>| {
            request.ts < time.end && request.ts.saturating_add(dur) > time.start
        };
        if request.open_ended || !is_chosen(selection, task) || !touches(&around) {
            continue;
        }
        let tier = (request.protocol == Protocol::Unknown, request.side != Side::Server);
        let own = by_name.entry((tier, request.name.clone(), services[task])).or_default();
        own.count += 1;
        own.has_answered |= request.dur.or(request.first_byte_dur).is_some();
        own.has_errors |= request.failed == Some(true);
        if let Some(dur) = request.dur {
            own.whole.add(dur);
            if dur >= MIN_STALL && own.least_slow.as_ref().is_none_or(|it| Some(dur) < it.dur) {
                own.least_slow = Some(request.clone());
            }
        }
        if touches(time) {
            own.inside += 1;
            if Some(dur) > own.slowest.as_ref().and_then(Request::min_known_dur) {
                own.slowest = Some(request);
            }
        }
    }
    let best = by_name.iter().filter(|(_, it)| it.inside > 0).map(|((tier, ..), _)| *tier).min();
    let (mut count, mut found) = (0, Vec::new());
    let subject = |request| Subject::of_request(selection, request);
    for ((tier, _, service), own) in by_name {
        let Requests { whole, inside, slowest, least_slow, has_answered, has_errors, .. } = own;
        let Some(request) = slowest.filter(|_| Some(tier) == best) else { continue };
        let others = request.dur.map_or_else(|| whole.clone(), |dur| whole.without(dur));
        count += inside;
        found.push(SlowestRequest {
            subject: subject(request)?,
            service,
            count: own.count,
            least_slow: least_slow.map(subject).transpose()?,
            is_seldom_quick: whole.bound(3).is_none_or(|bound| bound > MIN_STALL),
            has_answered,
            has_errors,
            usual: others.bound(5).filter(|_| others.count() >= MIN_OTHERS),
        });
    }
    found.sort_by_key(|it| Reverse(it.subject.dur()));
    Ok((count, found))
}

impl SlowestRequest {
    /// Returns the request as a stall, if it stands out.
    pub fn stall(&self, selection: &Selection) -> Option<Stall> {
        let Self { subject, usual, .. } = self;
        let dur = subject.dur();
        // A long queue is no request's own work, however many have had it.
        let queued = subject.request.as_ref()?.queue_dur.unwrap_or(0);
        let is_unusual = usual.is_none_or(|usual| dur / UNUSUAL_FACTOR >= usual)
            || queued >= MIN_STALL.max(dur / 2);
        let kind = Kind::Request { median: usual.filter(|&usual| usual < dur) };
        (dur >= MIN_STALL && is_unusual).then(|| Stall {
            subject: subject.clone(),
            unfinished: subject.is_lower_bound() && subject.time.end >= selection.window.trace.end,
            ..Stall::new(subject.task, subject.time.clone(), kind)
        })
    }
}
