//! Finds when, within a wait, a quota throttled the thread. That matters only if the window cuts
//! the wait.

use std::iter;
use std::ops::Range;

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::off_cpu::OffCpu;
use super::split::Split;
use super::task::Task;
use super::window::Window;
use tracer_format::intervals::Intervals;
use tracer_format::schema::{Name, Nanos, Throttle, Wait};
use tracer_format::store::Trace;

/// A wait's throttles are searched for within this distance of the time in question.
const MARGIN: Nanos = 60_000_000_000;

/// The times of throttling, by cgroup and CPU.
#[derive(Default)]
pub struct Throttles(FxHashMap<Name, FxHashMap<i32, Intervals>>);

impl Throttles {
    /// Reads the throttles that can have affected a wait that overlaps one of `times`.
    pub fn read(trace: &Trace, times: impl IntoIterator<Item = Range<Nanos>>) -> Result<Self> {
        let mut rows = FxHashMap::<_, FxHashMap<_, Vec<_>>>::default();
        for time in times {
            let near = time.start.saturating_sub(MARGIN)..time.end.saturating_add(MARGIN);
            for throttle in trace.rows::<Throttle>(Some(near.clone())) {
                let Throttle { ts, dur, cpu, cgroup, .. } = throttle?;
                let end = ts.saturating_add(dur);
                if let Some(cgroup) = cgroup
                    && ts < near.end
                    && end > near.start
                {
                    rows.entry(cgroup).or_default().entry(cpu).or_default().push((ts, end));
                }
            }
        }
        let by_cpu = |cpus: FxHashMap<_, _>| {
            cpus.into_iter().map(|(cpu, rows)| (cpu, Intervals::union(rows))).collect()
        };
        Ok(Self(rows.into_iter().map(|(cgroup, cpus)| (cgroup, by_cpu(cpus))).collect()))
    }

    /// Returns the part of a wait that lies in the window. The wait records how long the thread was
    /// throttled, and the throttles record when. Throttled time that they do not cover is spread
    /// over the rest of the runnable time.
    #[inline]
    pub fn off_cpu(&self, wait: &Wait, task: &Task, window: &Window) -> OffCpu {
        let prorated = OffCpu::of(wait, window);
        if self.0.is_empty() || wait.throttled_dur.is_none_or(|dur| dur <= 0) {
            return prorated;
        }
        let Split { woken, end, throttled, .. } = Split::of(wait);
        let whole = end.saturating_sub(woken);
        let inside = prorated.runnable();
        if inside == 0 || inside >= whole {
            return prorated;
        }
        let Some(rows) = self.throttled_intervals(wait, task) else { return prorated };
        let throttled = throttled.min(whole);
        let covered = rows.cover(woken, end);
        let covered_inside = rows.cover(woken.max(window.bounds.start), end.min(window.bounds.end));
        let share = |dur: Nanos, part: Nanos, all: Nanos| {
            (i128::from(dur) * i128::from(part) / i128::from(all.max(1))) as Nanos
        };
        let throttled_inside = if covered >= throttled {
            share(throttled, covered_inside, covered)
        } else {
            covered_inside + share(throttled - covered, inside - covered_inside, whole - covered)
        };
        OffCpu { throttled: Some(throttled_inside), runq: inside - throttled_inside, ..prorated }
    }

    /// The trace does not record on which CPU the thread was throttled, so this takes the CPU whose
    /// throttles best match the wait's throttled time.
    fn throttled_intervals(&self, wait: &Wait, task: &Task) -> Option<Intervals> {
        let Split { woken, end, throttled, .. } = Split::of(wait);
        let paths = iter::successors(task.cgroup.as_deref(), |path| Some(path.rsplit_once('/')?.0));
        let mut by_cpu = FxHashMap::<_, Vec<_>>::default();
        // The root of a cgroup namespace can have a quota.
        for (&cpu, rows) in paths.chain(["/"]).filter_map(|path| self.0.get(path)).flatten() {
            by_cpu.entry(cpu).or_default().extend(rows.touching(woken, end).copied());
        }
        let all = by_cpu.into_iter().map(|(cpu, rows)| (cpu, Intervals::union(rows)));
        let misfit = |(cpu, rows): &(i32, Intervals)| {
            (rows.cover(woken, end).abs_diff(throttled), Some(*cpu) != wait.cpu, *cpu)
        };
        all.min_by_key(misfit).map(|(_, rows)| rows)
    }
}
