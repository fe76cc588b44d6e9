//! Makes the rows of `counters`: how much each event grew while one thread was on a CPU.

use rustc_hash::FxHashMap;
use tracer_format::schema::{Class, Counter, Gap, GapReason, MAX_EXACT, Nanos, OptionalClass};

use super::{Model, Phase};
use crate::records::{Counts, Reading};

/// When the latest counted interval ended, by CPU.
pub type CountedUntil = FxHashMap<u32, Nanos>;

impl Model {
    /// Handles the `growth` of each counter over one interval on a CPU. An interval whose thread is
    /// not certain becomes a gap.
    pub(super) fn counts(&mut self, cpu: u32, counts: &Counts, growth: &[Reading]) {
        let since = counts.since as Nanos;
        let end = self.past(counts.ts);
        let previous = self.counted_until.insert(cpu, end).unwrap_or(0);
        // Every CPU is read just after counting starts, so an interval that began earlier can be
        // dropped: little of it lies in the trace.
        let on_since = self.classes.on_since[OptionalClass::Counters as usize].max(self.start);
        let on = self.classes.covers(OptionalClass::Counters, counts.ts as Nanos);
        if self.phase != Phase::Recording || !on || (1..on_since).contains(&since) {
            return;
        }
        let thread = self.registry.threads.get(&counts.key);
        if counts.whole == 0 || thread.is_some_and(|thread| !thread.in_scope) {
            let entered = thread.map_or(0, |thread| thread.since);
            let ts = if since == 0 { entered.max(previous) } else { since }.clamp(self.start, end);
            let class = Class::Counters;
            let reason = GapReason::KernelSkipped;
            let gap = Gap { ts, dur: end - ts, cpu: Some(cpu as i32), class, reason, lost: None };
            return self.losses.add(gap, &mut self.rows);
        }
        // Another thread can rename or move this one during the interval. The counts go to the task
        // row that covers more of it.
        let ts = since.min(end);
        let middle = since.midpoint(end);
        let Some(task_id) = self.registry.task_at(counts.key, middle, &mut self.rows) else {
            return;
        };
        for (event, growth) in self.config.counters.iter().zip(growth) {
            if *growth != Reading::NONE {
                let (value, ratio) = scaled(growth);
                self.rows.counters.push(Counter {
                    ts,
                    dur: end - ts,
                    cpu: cpu as i32,
                    task_id,
                    event: event.clone(),
                    value,
                    running_ratio: Some(ratio),
                });
            }
        }
    }
}

/// Scales a multiplexed counter. Returns what it would have counted had it been on the PMU all the
/// time, and the share of the time for which it was.
pub(super) fn scaled(&Reading { count, enabled, running }: &Reading) -> (Option<i64>, f64) {
    let (value, ratio) = match running {
        _ if running >= enabled => (count.into(), 1.0),
        0 => return (None, 0.0),
        _ => {
            let [count, enabled, running] = [count, enabled, running].map(u128::from);
            ((count * enabled + running / 2) / running, running as f64 / enabled as f64)
        }
    };
    // A gauge, such as a temperature, can go down. Its growth then wraps around, and is left out.
    ((value <= MAX_EXACT.into()).then_some(value as i64), ratio)
}
