//! How long probed calls took.

mod counts;
mod recursion;
mod unfinished;

use std::cmp::Reverse;
use std::collections::BTreeMap;

use anyhow::Result;
use rustc_hash::FxHashMap;

use self::counts::Mean;
pub use self::counts::count_calls;
use self::unfinished::Unfinished;
use super::distribution::{Distribution, Distributions, Percentiles};
use super::{Selection, Task, Window, add, add_known};
use tracer_format::schema::{Call, CallId, Ended, Name, Nanos};

/// How many of a function's slowest calls are named.
const SLOWEST: usize = 5;

pub struct SlowCall<'a> {
    pub call_id: CallId,
    pub ts: Nanos,
    pub dur: Nanos,
    /// It was not seen to end, and took at least `dur`.
    pub at_least: bool,
    pub cpu: Option<Nanos>,
    pub task: &'a Task,
}

/// The calls of one function that overlap the window. Totals are clipped to it; the percentiles,
/// the histogram and the slowest are of whole calls, since part of a call is not a latency.
/// Only `calls`, `ended` and `without_end` count the calls that have no duration.
#[derive(Default)]
pub struct CallStats<'a> {
    pub function: Name,
    pub module: Name,
    pub calls: u64,
    /// Of those, how many have no duration.
    pub unfinished: u64,
    pub without_end: Unfinished<'a>,
    pub ended: BTreeMap<Ended, u64>,
    pub percentiles: Percentiles,
    /// Counts, by the number of bits in the duration.
    by_bits: Vec<u64>,
    /// The slowest first.
    pub slowest: Vec<SlowCall<'a>>,
    /// Every level of a recursion adds to this and to its three parts.
    pub total: Option<Nanos>,
    pub cpu: Option<Nanos>,
    pub off_cpu: Option<Nanos>,
    /// The rest of `total`: calls whose CPU time is unknown, or that the window cuts.
    pub unknown: Nanos,
    /// The calls inside a timed call of the same function, and their part of `total`.
    pub nested: u64,
    nested_dur: Nanos,
    /// By event, after [`count_calls`].
    pub counters: BTreeMap<Name, Mean>,
}

impl<'a> CallStats<'a> {
    /// The total, with recursion counted once.
    pub fn outermost(&self) -> Option<Nanos> {
        Some(self.total?.saturating_sub(self.nested_dur))
    }

    /// The two totals, with the calls that have no duration for as long as they were seen.
    pub fn min_known_total(&self) -> Option<Nanos> {
        let seen = (self.without_end.seen_calls() > 0).then_some(self.without_end.total);
        [self.total, seen].into_iter().flatten().reduce(Nanos::saturating_add)
    }

    pub fn min_known_outermost(&self) -> Option<Nanos> {
        Some(self.min_known_total()?.saturating_sub(self.without_end.nested_dur))
    }

    /// The slowest first, whether they ended or not.
    pub fn slowest_of_all(&self) -> Vec<&SlowCall<'a>> {
        let mut all = Vec::from_iter(self.slowest.iter().chain(&self.without_end.slowest));
        all.sort_by_key(|call| Reverse((call.dur, call.call_id)));
        all.truncate(SLOWEST);
        all
    }

    /// The least duration of each bucket, the least of the next, and a count: from the first
    /// bucket that has a call to the last.
    pub fn histogram(&self) -> impl Iterator<Item = (Nanos, Nanos, u64)> {
        let least = |bits: usize| Nanos::try_from(1u128 << bits >> 1).unwrap_or(Nanos::MAX);
        (self.by_bits.iter().enumerate().skip_while(|&(_, &calls)| calls == 0))
            .map(move |(bits, &calls)| (least(bits), least(bits + 1), calls))
    }

    fn add(&mut self, call: &Call, task: &'a Task, window: &Window) {
        self.calls += 1;
        *self.ended.entry(call.ended).or_default() += 1;
        let Call { call_id, ts, cpu_dur: cpu, .. } = *call;
        let Some(dur) = call.dur.map(|dur| dur.max(0)) else {
            return self.add_unfinished(call, task, window);
        };
        let bits = (Nanos::BITS - dur.leading_zeros()) as usize;
        self.by_bits.resize(self.by_bits.len().max(bits + 1), 0);
        self.by_bits[bits] += 1;
        keep_if_slow(&mut self.slowest, SlowCall { call_id, ts, dur, at_least: false, cpu, task });
        let inside = window.clip(ts, end(call));
        add_known(&mut self.total, Some(inside));
        match cpu.filter(|&cpu| inside == dur || cpu == dur) {
            Some(cpu) => {
                let cpu = cpu.clamp(0, inside);
                add_known(&mut self.cpu, Some(cpu));
                add_known(&mut self.off_cpu, Some(inside - cpu));
            }
            None => add(&mut self.unknown, inside),
        }
    }

    fn add_unfinished(&mut self, call: &Call, task: &'a Task, window: &Window) {
        self.unfinished += 1;
        let (&Call { call_id, ts, .. }, all) = (call, &mut self.without_end);
        if let Some(dur) = call.seen_dur.map(|dur| dur.max(0)) {
            all.seen.push(dur);
            add(&mut all.total, window.clip(ts, end(call)));
            let slow = SlowCall { call_id, ts, dur, at_least: true, cpu: None, task };
            keep_if_slow(&mut all.slowest, slow);
        } else if call.ended == Ended::Cut && call.end_task_id.is_none() {
            all.first_in_doubt = Some(all.first_in_doubt.map_or(ts, |first| first.min(ts)));
        }
    }
}

fn keep_if_slow<'a>(slowest: &mut Vec<SlowCall<'a>>, call: SlowCall<'a>) {
    let place = slowest.partition_point(|slow| (slow.dur, slow.call_id) > (call.dur, call.call_id));
    if place < SLOWEST {
        slowest.truncate(SLOWEST - 1);
        slowest.insert(place, call);
    }
}

/// With the most time first.
pub fn calls(selection: &Selection) -> Result<Vec<CallStats<'_>>> {
    let (mut rows, mut indexes) = (Vec::<CallStats>::new(), Indexes::default());
    let (mut durations, mut any_enclosed) = (Distributions::new(), false);
    for chosen in chosen(selection) {
        let (call, task) = chosen?;
        let index = *indexes.entry(key(&call)).or_insert_with_key(|key| {
            let (function, module) = key.clone();
            rows.push(CallStats { function, module, ..CallStats::default() });
            rows.len() - 1
        });
        rows[index].add(&call, task, &selection.window);
        call.dur.into_iter().for_each(|dur| durations.add(index, dur));
        any_enclosed |= call.depth > Some(0);
    }
    for (index, row) in rows.iter_mut().enumerate() {
        row.without_end
            .rank_among(durations.get_mut(&index).unwrap_or(&mut Distribution::default()));
    }
    durations.finish().for_each(|(index, percentiles)| rows[index].percentiles = percentiles);
    if any_enclosed {
        recursion::find(selection, &indexes, &mut rows)?;
    }
    rows.sort_by_cached_key(|row| {
        (Reverse(row.min_known_outermost()), row.function.clone(), row.module.clone())
    });
    Ok(rows)
}

/// The row of each function and module.
type Indexes = FxHashMap<(Name, Name), usize>;

fn key(call: &Call) -> (Name, Name) {
    (call.function.clone(), call.module.clone())
}

fn end(call: &Call) -> Nanos {
    call.ts.saturating_add(call.min_known_dur().unwrap_or(0))
}

fn chosen(selection: &Selection) -> impl Iterator<Item = Result<(Call, &Task)>> {
    let Selection { window, tasks, .. } = selection;
    let choose = |call: Call| {
        if !window.overlaps(call.ts, end(&call)) {
            return Ok(None);
        }
        Ok(tasks.chosen(call.task_id)?.map(|position| (call, &tasks.all()[position])))
    };
    selection.rows::<Call>().filter_map(move |call| call.and_then(choose).transpose())
}
