//! Collects the durations and counts of one trace's probed calls, for comparison with another's.
//! Requests are compared in the same form.

use std::collections::BTreeMap;

use anyhow::Result;

use super::percentiles::rank;
use super::statistics::RunningVariance;
use crate::totals::{Distribution, Distributions};
use crate::{Loss, Selection, add, calls};
use tracer_format::schema::{Call, Class, Ended, GapReason, Name, Nanos};

#[derive(Default)]
pub struct Calls {
    pub functions: BTreeMap<Name, CallTimes>,
    /// The number of lost records of any function. It is infinite if that is unknown.
    pub lost: f64,
    /// The number of calls of any function that `--min-duration` left out.
    pub short: u64,
    /// The recorder's `--min-duration`.
    pub min_duration: Option<Nanos>,
    /// The functions that the recorder was told to probe, without their binaries, which may differ.
    pub probes: Vec<String>,
}

#[derive(Default)]
pub struct CallTimes {
    /// The time in the function, with recursion counted once.
    pub total: Nanos,
    /// The durations of the calls that ended.
    pub finished: RunningVariance,
    /// The durations of the calls that ended, and of those in `overdue`.
    pub durations: Distribution,
    /// The time seen of each call that outlasted the median and was not seen to end. A call that
    /// the end of the trace cut sooner is unremarkable.
    pub overdue: Vec<Nanos>,
    /// The number of calls that an exception or an exit unwound.
    pub unwound: u64,
    /// The number of requests that failed.
    pub failed: u64,
    /// The CPU time of the calls for which it is known.
    pub on_cpu: RunningVariance,
    /// The rest of the time of those calls.
    pub off_cpu: RunningVariance,
}

impl CallTimes {
    pub fn percentile(&mut self, percent: u8) -> Option<Nanos> {
        self.durations.at_rank(rank(self.durations.count(), percent))
    }

    /// Adds the `overdue` calls that outlasted the median to `durations`, and forgets the others.
    pub fn rank_overdue(&mut self) {
        let median = self.percentile(50).unwrap_or(0);
        self.overdue.retain(|&dur| dur > median);
        self.overdue.iter().for_each(|&dur| self.durations.add(dur));
    }

    /// Returns whether a call that has not ended has taken over twice as long as any of `other`'s.
    pub fn hangs_compared_to(&self, other: &mut Self) -> bool {
        let Some(longest) = other.percentile(100) else { return false };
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
            // If the trace does not say for how long a call was seen, the call is open until the
            // trace ends.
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
                times.finished.add(dur);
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
        this.functions.values_mut().for_each(CallTimes::rank_overdue);
        this.lost = lost(losses, Class::Calls);
        this.short = losses.iter().filter_map(Loss::short_calls).fold(0, u64::saturating_add);
        let settings = trace.manifest().settings();
        let specs = settings.probes.iter().chain(&settings.spans);
        this.probes = specs.filter_map(|spec| target(spec)).map(Into::into).collect();
        this.probes.sort();
        Ok(this)
    }
}

/// Returns the number of lost records of a class. It is infinite if that is unknown.
pub fn lost(losses: &[Loss], class: Class) -> f64 {
    let losses = losses.iter().filter(|it| it.class == class && !it.was_asked_for());
    losses.fold(0.0, |sum, loss| {
        let counted = loss.uncounted_gaps == 0 && loss.reason != GapReason::RateLimited;
        sum + loss.lost.filter(|_| counted).map_or(f64::INFINITY, |lost| lost as f64)
    })
}

/// Returns a probe's spec without its binary. A path can have colons too, so the spec is split from
/// its end.
fn target(spec: &str) -> Option<&str> {
    let is_static = spec.starts_with("usdt:");
    let fields = spec.strip_suffix(":id").filter(|_| is_static).unwrap_or(spec);
    let is_alone = |&at: &usize| !spec[..at].ends_with(':') && !spec[at + 1..].starts_with(':');
    let mut colons = fields.rmatch_indices(':').map(|(at, _)| at).filter(is_alone);
    Some(&spec[colons.nth(usize::from(is_static))? + 1..])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_colon_in_a_binarys_path_is_no_part_of_the_target() {
        for (spec, expected) in [
            ("/builds/12:30/app:ns::f", "ns::f"),
            ("./app:net/http.Get", "net/http.Get"),
            ("usdt:/a:b/db:pg:query", "pg:query"),
            ("usdt:/a:b/db:pg:start,done:id", "pg:start,done:id"),
        ] {
            assert_eq!(target(spec), Some(expected));
        }
    }
}
