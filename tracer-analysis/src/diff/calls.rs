//! What is compared of one trace's probed calls.

use std::collections::BTreeMap;

use anyhow::Result;

use super::percentiles::rank;
use super::statistics::Scatter;
use crate::distribution::{Distribution, Distributions};
use crate::{Loss, Selection, add, calls};
use tracer_format::schema::{Call, Class, Ended, GapReason, Name, Nanos};

#[derive(Default)]
pub struct Calls {
    pub functions: BTreeMap<Name, CallTimes>,
    /// How many records were lost, of any function. Infinite if that is unknown.
    pub lost: f64,
    /// How many `--min-duration` left out, of any function.
    pub short: u64,
    /// The recorder's `--min-duration`.
    pub min_duration: Option<Nanos>,
    /// What the recorder was told to probe, without the binaries, which may differ.
    pub probes: Vec<String>,
}

#[derive(Default)]
pub struct CallTimes {
    /// With recursion counted once.
    pub total: Nanos,
    /// Of those that ended.
    pub scatter: Scatter,
    /// Of those that ended, and those in `overdue`.
    pub durations: Distribution,
    /// For how long each call was seen that outlasted the median and was not seen to end. One that
    /// the end of the trace cut sooner is like any other.
    pub overdue: Vec<Nanos>,
    /// How many an exception or an exit passed through.
    pub unwound: u64,
    /// Of the calls whose time on a CPU is known: that time, and the rest.
    pub on_cpu: Scatter,
    pub off_cpu: Scatter,
}

impl CallTimes {
    pub fn percentile(&mut self, percent: u8) -> Option<Nanos> {
        self.durations.at_rank(rank(self.durations.count(), percent))
    }

    /// Whether a call that has not ended has taken over twice as long as any of `other`'s.
    pub fn hangs_beside(&self, other: &mut Self) -> bool {
        let longest = other.percentile(100).unwrap_or(Nanos::MAX);
        self.overdue.iter().any(|&dur| dur / 2 > longest)
    }
}

impl Calls {
    pub fn read(selection: &Selection, losses: &[Loss]) -> Result<Self> {
        let Selection { window, tasks, trace, .. } = selection;
        let mut this = Self { min_duration: selection.min_duration(), ..Self::default() };
        for row in calls(selection)? {
            let total = row.outermost().unwrap_or(0);
            add(&mut this.functions.entry(row.function).or_default().total, total);
        }
        let mut durations = Distributions::new();
        for call in selection.rows::<Call>() {
            let call = call?;
            // A trace that does not say for how long a call was seen has it open until its own end.
            let until_end = window.trace.end.saturating_sub(call.ts);
            let is_open = call.ended != Ended::Unwound && call.ts > window.trace.start;
            let dur = call.min_known_dur().unwrap_or(if is_open { until_end } else { 0 }).max(0);
            if !window.overlaps(call.ts, call.ts.saturating_add(dur))
                || tasks.chosen(call.task_id)?.is_none()
            {
                continue;
            }
            let times = this.functions.entry(call.function.clone()).or_default();
            if call.dur.is_some() {
                times.scatter.add(dur);
                durations.add(call.function, dur);
                if let Some(cpu) = call.cpu_dur.map(|cpu| cpu.clamp(0, dur)) {
                    times.on_cpu.add(cpu);
                    times.off_cpu.add(dur - cpu);
                }
            } else if call.ended == Ended::Unwound {
                times.unwound += 1;
            } else {
                times.overdue.push(dur);
            }
        }
        for (function, durations) in durations.into_each() {
            this.functions.entry(function).or_default().durations = durations;
        }
        for times in this.functions.values_mut() {
            let median = times.percentile(50).unwrap_or(0);
            times.overdue.retain(|&dur| dur > median);
            times.overdue.iter().for_each(|&dur| times.durations.add(dur));
        }
        for loss in losses.iter().filter(|it| it.class == Class::Calls && !it.was_asked_for()) {
            let counted = loss.uncounted_gaps == 0 && loss.reason != GapReason::RateLimited;
            this.lost += loss.lost.filter(|_| counted).map_or(f64::INFINITY, |lost| lost as f64);
        }
        this.short = losses.iter().filter_map(Loss::short_calls).fold(0, u64::saturating_add);
        let settings = trace.manifest().settings();
        let specs = settings.probes.iter().chain(&settings.spans);
        let targets = specs.filter_map(|spec| spec.trim_start_matches("usdt:").split_once(':'));
        this.probes = targets.map(|(_, target)| target.to_owned()).collect();
        this.probes.sort();
        Ok(this)
    }
}
