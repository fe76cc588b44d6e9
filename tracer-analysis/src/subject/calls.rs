//! Chooses calls to explain.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::ops::Range;

use anyhow::{Context, Result, bail};

use super::interval::Subject;
use crate::Selection;
use tracer_format::schema::{Call, CallId, Ended, Name, Nanos};
use tracer_format::text::Function;

/// The slow calls are the slowest hundredth, up to this many.
const MAX_SLOW_CALLS: usize = 20;
const MAX_TYPICAL_CALLS: usize = 50;
/// With more calls than twice this, the median is that of an even sample.
const SAMPLE_SIZE: usize = 1 << 15;

/// The slowest and the typical calls of one function.
pub struct RankedCalls {
    /// The number of calls that have a duration, or a lower bound for it.
    pub count: u64,
    /// The median of the calls that were seen whole.
    pub median: Option<Nanos>,
    /// The slowest calls, with the slowest first. None overlaps another, or a typical one.
    pub slow: Vec<Subject>,
    /// The calls nearest the median.
    pub typical: Vec<Subject>,
    /// The number of calls whose duration is unknown, one of which may have been slower.
    pub unfinished: u64,
}

/// A call's duration, start and id.
type CallKey = (Nanos, Nanos, CallId);

impl RankedCalls {
    /// Ranks the calls that begin in the window. With no `function`, it takes the function that
    /// has the slowest call.
    pub fn of(selection: &Selection, function: Option<&str>) -> Result<Option<Self>> {
        let Some(names) = names(selection, function)? else { return Ok(None) };
        let mut count = 0u64;
        let mut unfinished = 0;
        let mut stride = 1;
        let mut slowest = BTreeSet::<CallKey>::new();
        let mut sample = Vec::<CallKey>::new();
        for call in chosen(selection) {
            let call = call?;
            if !names.contains(&call.function) {
                continue;
            }
            let Some(dur) = call.min_known_dur() else {
                unfinished += u64::from(call.ended != Ended::Unwound);
                continue;
            };
            slowest.insert((dur, call.ts, call.call_id));
            if slowest.len() > MAX_SLOW_CALLS {
                slowest.pop_first();
            }
            count += 1;
            if call.dur.is_none() {
                continue;
            }
            // Calls are sampled by a hash of their id, since a program's calls may be periodic.
            let is_sampled = |id: CallId, stride: u64| {
                ((id.0 as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32).is_multiple_of(stride)
            };
            sample.extend(is_sampled(call.call_id, stride).then_some((dur, call.ts, call.call_id)));
            if sample.len() == 2 * SAMPLE_SIZE && stride < 1 << 32 {
                stride *= 2;
                sample.retain(|&(.., id)| is_sampled(id, stride));
            }
        }
        sample.sort_unstable();
        let median = sample.get(sample.len().saturating_sub(1) / 2).map(|&(dur, ..)| dur);
        if slowest.is_empty() {
            let name = names.first().map_or("", |name| name);
            bail!(
                "no call of {name} was seen to end; `tracer report --by call` says how they ended"
            );
        }

        // Typical calls come from the middle half, with those nearest the median first.
        let mut middle = sample[sample.len() / 4..sample.len() - sample.len() / 4].to_vec();
        middle.sort_by_key(|&(dur, ..)| dur.abs_diff(median.unwrap_or(0)));
        let slow = slowest.into_iter().rev().take((count / 100).max(1) as usize);
        let mut taken = Vec::<CallKey>::new();
        let mut take_if_free = |key: &CallKey| {
            let end = |&(dur, ts, _): &CallKey| ts.saturating_add(dur);
            let free = taken.iter().all(|other| end(other) <= key.1 || end(key) <= other.1)
                && !taken.contains(key);
            taken.extend(free.then_some(*key));
            free
        };
        let slow: Vec<_> = slow.filter(&mut take_if_free).collect();
        let typical: Vec<_> =
            middle.into_iter().filter(take_if_free).take(MAX_TYPICAL_CALLS).collect();

        let mut sides = [Vec::new(), Vec::new()];
        for call in chosen(selection) {
            let call = call?;
            let key = call.min_known_dur().map(|dur| (dur, call.ts, call.call_id));
            let side = key.filter(|_| names.contains(&call.function));
            let side =
                side.and_then(|key| [&slow, &typical].iter().position(|side| side.contains(&key)));
            if let Some(side) =
                side.filter(|&side| sides[side].len() < [&slow, &typical][side].len())
            {
                sides[side].push(Subject::of_call(selection, call)?);
            }
        }
        let [mut slow, typical] = sides;
        slow.sort_by_key(|subject| Reverse(subject.dur()));
        Ok(Some(Self { count, median, slow, typical, unfinished }))
    }
}

fn chosen(selection: &Selection) -> impl Iterator<Item = Result<Call>> {
    let is_chosen = |call: Call| {
        let chosen = selection.tasks.chosen(call.task_id)?.is_some();
        Ok((chosen && selection.window.contains(call.ts)).then_some(call))
    };
    selection.rows::<Call>().filter_map(move |call| call.and_then(is_chosen).transpose())
}

/// Returns the names of the functions that `wanted` matches, or `None` if there are no calls at
/// all.
fn names(selection: &Selection, wanted: Option<&str>) -> Result<Option<BTreeSet<Name>>> {
    let mut all = BTreeSet::new();
    let mut slowest = None;
    for call in chosen(selection) {
        let call = call?;
        if let Some(dur) =
            call.min_known_dur().filter(|&dur| slowest.as_ref().is_none_or(|(most, _)| dur > *most))
        {
            slowest = Some((dur, call.function.clone()));
        }
        all.insert(call.function);
    }
    let Some(wanted) = wanted.filter(|_| !all.is_empty()) else {
        return Ok(slowest.map(|(_, name)| [name].into()));
    };
    let found = BTreeSet::from_iter(Function::new(wanted).among(all.iter()).into_iter().cloned());
    let found = Some(found).filter(|names| !names.is_empty());
    found.map(Some).with_context(|| {
        let mut names: Vec<_> = all.iter().map(|name| &**name).collect();
        names.sort_by(|a, b| {
            strsim::jaro_winkler(wanted, b).total_cmp(&strsim::jaro_winkler(wanted, a))
        });
        let which = if names.len() > 5 { "the nearest names are" } else { "there are calls of" };
        names.truncate(5);
        format!("there is no call of {wanted}; {which} {}", names.join(", "))
    })
}

impl Subject {
    pub fn call(selection: &Selection, id: CallId) -> Result<Self> {
        let mut calls = selection.trace.rows::<Call>(None);
        let call = calls.find(|call| call.as_ref().map_or(true, |call| call.call_id == id));
        let call = call.with_context(|| {
            format!("there is no call {}; `tracer report --by call` lists the slowest", id.0)
        })?;
        Self::of_call(selection, call?)
    }

    pub(super) fn longest_call_in(
        selection: &Selection,
        time: Range<Nanos>,
    ) -> Result<Option<Self>> {
        let mut longest = None::<Call>;
        for call in selection.trace.rows::<Call>(Some(time.clone())) {
            let call = call?;
            let touches = |dur| call.ts < time.end && call.ts.saturating_add(dur) > time.start;
            if call.min_known_dur().is_some_and(touches)
                && call.min_known_dur() > longest.as_ref().and_then(Call::min_known_dur)
                && selection.tasks.chosen(call.task_id)?.is_some()
            {
                longest = Some(call);
            }
        }
        longest.map(|call| Self::of_call(selection, call)).transpose()
    }

    pub fn of_call(selection: &Selection, call: Call) -> Result<Self> {
        let task = selection.tasks.position(call.task_id)?;
        let Some(dur) = call.min_known_dur() else {
            let from = call.ts.saturating_sub(selection.window.trace.start);
            bail!(
                "call {} of {} has no duration, since it ended as `{}`; for its thread, try --tid {} --from {from}ns",
                call.call_id.0,
                call.function,
                call.ended.as_str(),
                selection.tasks.all()[task].tid.unwrap_or(0),
            );
        };
        Ok(Self { time: call.ts..call.ts.saturating_add(dur.max(0)), task, call: Some(call) })
    }
}
