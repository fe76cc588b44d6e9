//! How long probed calls took.

mod counts;
mod recursion;

use std::cmp::Reverse;
use std::collections::BTreeMap;

use anyhow::Result;
use rustc_hash::FxHashMap;

use self::counts::Mean;
pub use self::counts::count_calls;
use super::distribution::{Distributions, Percentiles};
use super::{Selection, Task, Window, add, add_known};
use crate::schema::{Call, CallId, Ended, Name, Nanos};

/// How many of a function's slowest calls are named.
const SLOWEST: usize = 5;

pub struct SlowCall<'a> {
    pub call_id: CallId,
    pub ts: Nanos,
    pub dur: Nanos,
    pub cpu: Option<Nanos>,
    pub task: &'a Task,
}

/// The calls of one function that overlap the window. Totals are clipped to it; the percentiles,
/// the histogram and the slowest are of whole calls, since part of a call is not a latency.
#[derive(Default)]
pub struct CallStats<'a> {
    pub function: Name,
    pub module: Name,
    pub calls: u64,
    /// Of those, how many have no duration.
    pub unfinished: u64,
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
        let Some(dur) = call.dur.map(|dur| dur.max(0)) else {
            self.unfinished += 1;
            return;
        };
        let bits = (Nanos::BITS - dur.leading_zeros()) as usize;
        self.by_bits.resize(self.by_bits.len().max(bits + 1), 0);
        self.by_bits[bits] += 1;
        let Call { call_id, ts, cpu_dur: cpu, .. } = *call;
        let place = self.slowest.partition_point(|slow| (slow.dur, slow.call_id) > (dur, call_id));
        if place < SLOWEST {
            self.slowest.truncate(SLOWEST - 1);
            self.slowest.insert(place, SlowCall { call_id, ts, dur, cpu, task });
        }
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
    durations.finish().for_each(|(index, percentiles)| rows[index].percentiles = percentiles);
    if any_enclosed {
        recursion::find(selection, &indexes, &mut rows)?;
    }
    rows.sort_by_cached_key(|row| {
        (Reverse(row.outermost()), row.function.clone(), row.module.clone())
    });
    Ok(rows)
}

/// The row of each function and module.
type Indexes = FxHashMap<(Name, Name), usize>;

fn key(call: &Call) -> (Name, Name) {
    (call.function.clone(), call.module.clone())
}

fn end(call: &Call) -> Nanos {
    call.ts.saturating_add(call.dur.unwrap_or(0))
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
