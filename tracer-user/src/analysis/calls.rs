//! How long probed calls took.

use std::cmp::Reverse;

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::distribution::Distribution;
use super::{Selection, Window, add, add_known};
use crate::schema::{Call, CallId, Name, Nanos};

/// How many durations are kept one by one, for all functions together: 32 MiB.
const EXACT_VALUES: usize = 4 << 20;

/// The calls of one function that overlap the window. Totals are clipped to it; the percentiles
/// and the maximum are of whole calls, since part of a call is not a latency.
#[derive(Default)]
pub struct CallStats {
    pub function: Name,
    pub module: Name,
    pub calls: u64,
    /// Of those, how many have no duration.
    pub unfinished: u64,
    pub p50: Option<Nanos>,
    pub p99: Option<Nanos>,
    /// Whether the percentiles are.
    pub exact: bool,
    pub slowest: Option<(Nanos, CallId)>,
    pub total: Option<Nanos>,
    pub cpu: Option<Nanos>,
    pub off_cpu: Option<Nanos>,
    /// The rest of `total`: calls whose CPU time is unknown, or that the window cuts.
    pub unknown: Nanos,
}

impl CallStats {
    fn add(&mut self, call: &Call, window: &Window) {
        self.calls += 1;
        let Some(dur) = call.dur else {
            self.unfinished += 1;
            return;
        };
        self.slowest = self.slowest.max(Some((dur, call.call_id)));
        let inside = window.clip(call.ts, call.ts.saturating_add(dur));
        add_known(&mut self.total, Some(inside));
        match call.cpu_dur.filter(|&cpu| inside == dur || cpu == dur) {
            Some(cpu) => {
                let cpu = cpu.clamp(0, inside);
                add_known(&mut self.cpu, Some(cpu));
                add_known(&mut self.off_cpu, Some(inside - cpu));
            }
            None => add(&mut self.unknown, inside),
        }
    }
}

/// With the most total time first.
pub fn calls(selection: &Selection) -> Result<Vec<CallStats>> {
    let Selection { window, tasks, .. } = selection;
    let mut functions = FxHashMap::<(Name, Name), (CallStats, Distribution)>::default();
    let mut held = 0;
    for call in selection.rows::<Call>() {
        let call = call?;
        let end = call.ts.saturating_add(call.dur.unwrap_or(0));
        if !window.overlaps(call.ts, end) || tasks.chosen(call.task_id)?.is_none() {
            continue;
        }
        let (stats, durations) =
            functions.entry((call.function.clone(), call.module.clone())).or_default();
        stats.add(&call, window);
        if let Some(dur) = call.dur {
            durations.add(dur);
            held += usize::from(durations.is_exact());
        }
        if held >= EXACT_VALUES {
            let all = functions.values_mut().map(|(_, durations)| durations);
            if let Some(largest) = all.max_by_key(|durations| durations.held()) {
                held -= largest.held();
                largest.coarsen();
            }
        }
    }
    let mut rows = Vec::new();
    for ((function, module), (stats, mut durations)) in functions {
        // The middle of a bucket can lie above every value in it.
        let [p50, p99] = [50, 99].map(|p| durations.percentile(p).min(stats.slowest.map(|s| s.0)));
        rows.push(CallStats { function, module, p50, p99, exact: durations.is_exact(), ..stats });
    }
    rows.sort_by_cached_key(|row| (Reverse(row.total), row.function.clone(), row.module.clone()));
    Ok(rows)
}
