//! The totals, histogram and slowest calls of one function.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::chosen::end;
use super::slowest::{MAX_SLOWEST, SlowCall, keep_if_slow};
use super::unfinished::Unfinished;
use crate::totals::distribution::Percentiles;
use crate::{Task, Window, add, add_known};
use tracer_format::schema::{Call, Ended, Name, Nanos};

/// The mean of one counted event, over the calls that have a count of it.
#[derive(Clone, Copy, Default)]
pub struct Mean {
    pub calls: u64,
    pub(super) sum: i128,
}

impl Mean {
    pub fn value(&self) -> Option<f64> {
        (self.calls > 0).then(|| self.sum as f64 / self.calls as f64)
    }
}

/// The calls of one function that overlap the window.
///
/// Totals are clipped to the window. The percentiles, the histogram and the slowest calls use whole
/// calls, since part of a call is not a latency. Calls without a duration are counted only in
/// `calls`, `unfinished`, `ended` and `without_end`.
#[derive(Default)]
pub struct CallStats<'a> {
    pub function: Name,
    pub module: Name,
    pub calls: u64,
    /// The number of calls that have no duration.
    pub unfinished: u64,
    pub without_end: Unfinished<'a>,
    pub ended: BTreeMap<Ended, u64>,
    pub percentiles: Percentiles,
    /// The number of calls for each bit length of the duration.
    log2_buckets: Vec<u64>,
    /// The slowest call comes first.
    pub slowest: Vec<SlowCall<'a>>,
    /// Every level of a recursion adds to the total and to its three parts, which follow.
    pub total: Option<Nanos>,
    pub cpu: Option<Nanos>,
    pub off_cpu: Option<Nanos>,
    /// The rest of `total`, which is from calls whose CPU time is unknown or that the window cuts.
    pub unknown: Nanos,
    /// The number of calls inside a timed call of the same function, and their part of `total`.
    pub nested: u64,
    pub(super) nested_dur: Nanos,
    /// The mean of each counted event. It is empty until `count_calls` has run.
    pub counters: BTreeMap<Name, Mean>,
}

impl<'a> CallStats<'a> {
    pub(super) fn new(function: Name, module: Name) -> Self {
        Self { function, module, ..Self::default() }
    }

    /// Returns the total with recursion counted once.
    pub fn outermost(&self) -> Option<Nanos> {
        Some(self.total?.saturating_sub(self.nested_dur))
    }

    /// Returns the total, plus the time for which the calls without a duration were seen in
    /// progress.
    pub fn min_known_total(&self) -> Option<Nanos> {
        let seen = (self.without_end.seen_calls() > 0).then_some(self.without_end.total);
        [self.total, seen].into_iter().flatten().reduce(Nanos::saturating_add)
    }

    pub fn min_known_outermost(&self) -> Option<Nanos> {
        Some(self.min_known_total()?.saturating_sub(self.without_end.nested_dur))
    }

    /// Returns the slowest calls, whether they ended or not, with the slowest first.
    pub fn slowest_of_all(&self) -> Vec<&SlowCall<'a>> {
        let mut all = Vec::from_iter(self.slowest.iter().chain(&self.without_end.slowest));
        all.sort_by_key(|call| Reverse((call.dur, call.call_id)));
        all.truncate(MAX_SLOWEST);
        all
    }

    /// Returns each bucket's lower bound, upper bound and number of calls, from the first bucket
    /// that has a call to the last.
    pub fn histogram(&self) -> impl Iterator<Item = (Nanos, Nanos, u64)> {
        let lower_bound = |bits: usize| Nanos::try_from(1u128 << bits >> 1).unwrap_or(Nanos::MAX);
        (self.log2_buckets.iter().enumerate().skip_while(|&(_, &calls)| calls == 0))
            .map(move |(bits, &calls)| (lower_bound(bits), lower_bound(bits + 1), calls))
    }

    pub(super) fn add(&mut self, call: &Call, task: &'a Task, window: &Window) {
        self.calls += 1;
        *self.ended.entry(call.ended).or_default() += 1;
        let Call { call_id, ts, cpu_dur: cpu, .. } = *call;
        let Some(dur) = call.dur.map(|dur| dur.max(0)) else {
            return self.add_unfinished(call, task, window);
        };
        let bits = (Nanos::BITS - dur.leading_zeros()) as usize;
        self.log2_buckets.resize(self.log2_buckets.len().max(bits + 1), 0);
        self.log2_buckets[bits] += 1;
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
            all.seen.add(dur);
            add(&mut all.total, window.clip(ts, end(call)));
            let slow = SlowCall { call_id, ts, dur, at_least: true, cpu: None, task };
            keep_if_slow(&mut all.slowest, slow);
        } else if call.ended == Ended::Cut && call.end_task_id.is_none() {
            all.first_unresolved = Some(all.first_unresolved.map_or(ts, |first| first.min(ts)));
        }
    }
}
