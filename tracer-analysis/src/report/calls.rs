//! `--by call`: the latency of probed functions, with histograms and the slowest calls.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use rustc_hash::FxHashMap;
use serde::{Serialize, Serializer};

use super::view::View;
use crate::totals::{CallStats, SlowCall, calls, count_calls};
use crate::{Selection, Window};
use tracer_format::schema::{Ended, Name, Nanos};

/// The calls of one function. Totals are clipped to the window, and latencies are of whole calls.
/// The `least_*` fields are lower bounds that also count the calls whose end was not recorded.
#[derive(Default, Serialize)]
pub struct CallRow {
    pub function: Name,
    pub module: Name,
    pub calls: u64,
    pub unfinished: u64,
    pub p50_dur: Option<Nanos>,
    pub p99_dur: Option<Nanos>,
    pub max_dur: Option<Nanos>,
    pub total_dur: Option<Nanos>,
    pub cpu_dur: Option<Nanos>,
    pub off_cpu_dur: Option<Nanos>,
    pub unknown_dur: Nanos,
    pub slowest_call_id: Option<i64>,
    pub exact_percentiles: bool,
    pub nested: u64,
    pub outermost_dur: Option<Nanos>,
    #[serde(serialize_with = "by_name")]
    pub ended: BTreeMap<Ended, u64>,
    pub histogram: Vec<Bucket>,
    pub slowest: Vec<SlowCallRow>,
    /// These keys are absent from the summary.
    #[serde(flatten)]
    pub counters: Option<CallCounters>,
    pub least_p50_dur: Option<Nanos>,
    pub least_p99_dur: Option<Nanos>,
    pub least_max_dur: Option<Nanos>,
    pub least_total_dur: Option<Nanos>,
    pub slowest_unfinished: Vec<UnfinishedCallRow>,
    #[serde(skip)]
    pub least_outermost_dur: Option<Nanos>,
    /// The time for which the unfinished calls were seen in progress.
    #[serde(skip)]
    pub unfinished_dur: Nanos,
    /// The slowest calls, whether they ended or not.
    #[serde(skip)]
    pub slowest_of_all: Vec<SlowCallRow>,
    /// The start of a call of unknown length that may have been the slowest of all.
    #[serde(skip)]
    pub unresolved_start: Option<Nanos>,
    /// Whether a function of another module has the same name.
    #[serde(skip)]
    pub is_name_shared: bool,
}

fn by_name<S: Serializer>(ended: &BTreeMap<Ended, u64>, out: S) -> Result<S::Ok, S::Error> {
    BTreeMap::from_iter(ended.iter().map(|(how, calls)| (how.as_str(), calls))).serialize(out)
}

/// The calls that took at least `from` and less than `to`.
#[derive(Serialize)]
pub struct Bucket {
    pub calls: u64,
    pub from: Nanos,
    pub to: Nanos,
}

#[derive(Serialize)]
pub struct SlowCallRow {
    pub call_id: i64,
    pub cpu_dur: Option<Nanos>,
    pub dur: Nanos,
    pub pid: Option<i32>,
    /// The time from the start of the trace.
    pub start: Nanos,
    pub tid: Option<i32>,
    /// Whether the call's end was not recorded, so that `dur` is only a lower bound.
    #[serde(skip)]
    pub at_least: bool,
    #[serde(skip)]
    pub comm: Name,
    #[serde(skip)]
    pub container: Option<Name>,
}

#[derive(Serialize)]
pub struct UnfinishedCallRow {
    pub call_id: i64,
    pub pid: Option<i32>,
    pub seen_dur: Nanos,
    /// The time from the start of the trace.
    pub start: Nanos,
    pub tid: Option<i32>,
}

/// Both maps are by event, and `None` if nothing was counted during the function's calls.
#[derive(Default, Serialize)]
pub struct CallCounters {
    pub counters_per_call: Option<BTreeMap<Name, Option<f64>>>,
    /// The number of calls that each mean is taken over.
    pub counted_calls: Option<BTreeMap<Name, u64>>,
}

pub struct CallColumns {
    /// Whether any call lies inside a call of the same function.
    pub has_recursion: bool,
    /// The events that were counted during any call.
    pub events: BTreeSet<Name>,
}

/// Returns a row for each function, with the most time first.
pub fn by_call(
    selection: &Selection,
    limit: Option<usize>,
) -> Result<View<'_, CallRow, CallColumns>> {
    read(selection, limit, true)
}

/// The summary does without the counters, since joining them takes several more passes.
pub(super) fn read(
    selection: &Selection,
    limit: Option<usize>,
    with_counters: bool,
) -> Result<View<'_, CallRow, CallColumns>> {
    let mut all = calls(selection)?;
    if with_counters {
        count_calls(selection, &mut all)?;
    }
    let is_recursive = |stats: &CallStats| {
        stats.nested > 0 || stats.min_known_outermost() != stats.min_known_total()
    };
    let columns = CallColumns {
        has_recursion: all.iter().any(is_recursive),
        events: all.iter().flat_map(|stats| stats.counters.keys().cloned()).collect(),
    };
    let mut name_counts = FxHashMap::<Name, usize>::default();
    all.iter().for_each(|stats| *name_counts.entry(stats.function.clone()).or_default() += 1);
    let mut view = View::new(all, limit, move |stats| CallRow {
        counters: with_counters.then(|| counters(stats)),
        is_name_shared: name_counts[&stats.function] > 1,
        ..row(stats, &selection.window)
    });
    view.blank.counters = with_counters.then(CallCounters::default);
    Ok(view.with_columns(columns))
}

fn counters(stats: &CallStats) -> CallCounters {
    let means = || Some(stats.counters.iter()).filter(|means| means.len() > 0);
    CallCounters {
        counters_per_call: means()
            .map(|all| all.map(|(it, mean)| (it.clone(), mean.value())).collect()),
        counted_calls: means().map(|all| all.map(|(it, mean)| (it.clone(), mean.calls)).collect()),
    }
}

fn row(stats: &CallStats, window: &Window) -> CallRow {
    let offset = |ts: Nanos| ts.saturating_sub(window.trace.start);
    let slow_call = |call: &SlowCall| SlowCallRow {
        call_id: call.call_id.0,
        cpu_dur: call.cpu,
        dur: call.dur,
        pid: call.task.pid,
        start: offset(call.ts),
        tid: call.task.tid,
        at_least: call.at_least,
        comm: call.task.comm.clone(),
        container: call.task.container_label().cloned(),
    };
    let unfinished_call = |call: &SlowCall| UnfinishedCallRow {
        call_id: call.call_id.0,
        pid: call.task.pid,
        seen_dur: call.dur,
        start: offset(call.ts),
        tid: call.task.tid,
    };
    let percentiles = &stats.percentiles;
    let without_end = &stats.without_end;
    let slowest_of_all = Vec::from_iter(stats.slowest_of_all().into_iter().map(slow_call));
    let least_max_dur = slowest_of_all.first().map(|call| call.dur);
    let may_be_slowest =
        |ts: &Nanos| window.trace.end.saturating_sub(*ts) > least_max_dur.unwrap_or(0);
    CallRow {
        function: stats.function.clone(),
        module: stats.module.clone(),
        calls: stats.calls,
        unfinished: stats.unfinished,
        p50_dur: percentiles.p50,
        p99_dur: percentiles.p99,
        max_dur: stats.slowest.first().map(|call| call.dur),
        total_dur: stats.total,
        cpu_dur: stats.cpu,
        off_cpu_dur: stats.off_cpu,
        unknown_dur: stats.unknown,
        slowest_call_id: stats.slowest.first().map(|call| call.call_id.0),
        exact_percentiles: !percentiles.approximate,
        nested: stats.nested,
        outermost_dur: stats.outermost(),
        ended: stats.ended.clone(),
        histogram: stats.histogram().map(|(from, to, calls)| Bucket { calls, from, to }).collect(),
        slowest: stats.slowest.iter().map(slow_call).collect(),
        counters: None,
        least_p50_dur: without_end.p50.or(percentiles.p50),
        least_p99_dur: without_end.p99.or(percentiles.p99),
        least_max_dur,
        least_total_dur: stats.min_known_total(),
        slowest_unfinished: without_end.slowest.iter().map(unfinished_call).collect(),
        least_outermost_dur: stats.min_known_outermost(),
        unfinished_dur: without_end.total,
        slowest_of_all,
        unresolved_start: without_end.first_unresolved.filter(may_be_slowest).map(offset),
        is_name_shared: false,
    }
}
