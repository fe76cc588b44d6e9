//! Sums the time of runs and waits by step, into one series for each container, and one for each
//! command outside containers.

use std::cmp::Reverse;
use std::ops::{Index, Range};

use anyhow::Result;
use serde::Serialize;

use super::steps::Steps;
use crate::Throttles;
use crate::delay::Blocking;
use crate::{Grouping, Places, Selection, Split, Window, add};
use tracer_format::schema::{Nanos, Run, Wait};

/// A mean over minutes hides a spike, so a long step is divided into slices of about this length,
/// and its worst slice is reported as its peak.
const SLICE: Nanos = 1_000_000_000;
const MAX_SLICES: usize = 200_000;
/// For longer steps the `throttles` table is not read: it tells where in a wait the throttled time
/// lay, which makes no visible difference at that scale.
const MAX_STEP_FOR_THROTTLES: Nanos = 10_000_000_000;

/// A state of threads whose time is charted.
#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Measure {
    Cpu,
    Runq,
    Throttled,
    /// The thread is stopped, or waits for a lock, a disk or a page.
    Blocked,
}

impl Measure {
    pub const ALL: [Self; 4] = [Self::Cpu, Self::Runq, Self::Throttled, Self::Blocked];
}

/// For each [`Measure`], the time summed over threads.
#[derive(Clone, Copy, Default)]
pub struct Load([Nanos; 4]);

impl Load {
    fn of(measure: Measure, dur: Nanos) -> Self {
        let mut load = Self::default();
        load.0[measure as usize] = dur;
        load
    }

    fn merge(&mut self, other: &Self) {
        self.0.iter_mut().zip(other.0).for_each(|(sum, more)| add(sum, more));
    }
}

impl Index<Measure> for Load {
    type Output = Nanos;

    fn index(&self, measure: Measure) -> &Nanos {
        &self.0[measure as usize]
    }
}

pub struct Series {
    /// The container or command. `None` names the sum of those too small for a series of their own.
    pub name: Option<String>,
    /// The load in each step.
    pub loads: Vec<Load>,
}

pub struct TimeSeries {
    pub steps: Steps,
    /// The series, largest first.
    pub series: Vec<Series>,
    /// A finer division of the same time. Every step has the same number of slices.
    slices: Steps,
    /// The load of all series together in each slice.
    totals: Vec<Load>,
}

impl TimeSeries {
    /// Returns the slice of a step with the highest load, and that load. Returns `None` if steps
    /// are too short to be divided.
    pub fn peak(&self, step: usize, measure: Measure) -> Option<(Range<Nanos>, Nanos)> {
        let slices_per_step = Some(self.slices.count() / self.steps.count()).filter(|&n| n > 1)?;
        let slices = step * slices_per_step..(step + 1) * slices_per_step;
        let slice = slices.min_by_key(|&slice| Reverse(self.totals[slice][measure]))?;
        Some((self.slices.time(slice), self.totals[slice][measure]))
    }

    /// Divides `time`, which must lie in the selection's window, into at most `max_steps` steps.
    pub fn read(
        selection: &Selection,
        places: &Places,
        time: Range<Nanos>,
        max_steps: usize,
        max_series: usize,
    ) -> Result<Self> {
        let Selection { trace, window, tasks, .. } = selection;
        let dur = time.end.saturating_sub(time.start);
        let count = max_steps.min(dur as usize).max(1);
        let step = dur / count as Nanos;
        let slices_per_step = ((step / SLICE) as usize).min(MAX_SLICES / count).max(1);
        let steps = Steps::new(&time, count);
        let slices = Steps::new(&time, count * slices_per_step);
        let throttles =
            Throttles::read(trace, (step <= MAX_STEP_FOR_THROTTLES).then(|| time.clone()))?;

        let [commands, containers] =
            [Grouping::Command, Grouping::Container].map(|by| tasks.leaders(by));
        let mut loads = vec![Vec::new(); tasks.all().len()];
        let mut totals = vec![Load::default(); slices.count()];
        let part = |bounds| Window { trace: window.trace.clone(), bounds };
        // Both closures take a function that returns the load of one row within one step or slice.
        let mut add_to_series =
            |task: usize, time: &Range<Nanos>, load: &dyn Fn(&Window) -> Load| {
                let leaders =
                    if tasks.all()[task].container.is_some() { &containers } else { &commands };
                let loads = &mut loads[leaders[task]];
                for step in steps.overlapping(time) {
                    loads.resize(count, Load::default());
                    loads[step].merge(&load(&part(steps.time(step))));
                }
            };
        let mut add_to_totals = |slices_of_row: Range<usize>, load: &dyn Fn(&Window) -> Load| {
            slices_of_row.for_each(|slice| totals[slice].merge(&load(&part(slices.time(slice)))));
        };
        let slices_of =
            |time: &Range<Nanos>| if slices_per_step > 1 { slices.overlapping(time) } else { 0..0 };

        for run in trace.rows::<Run>(Some(time.clone())) {
            let run = run?;
            if let Some(task) = tasks.chosen(run.task_id)? {
                let ran = run.ts..run.ts.saturating_add(run.dur);
                let load = |part: &Window| Load::of(Measure::Cpu, part.clip(ran.start, ran.end));
                add_to_series(task, &ran, &load);
                add_to_totals(slices_of(&ran), &load);
            }
        }
        // A thread may be blocked all night, and visiting every slice of such a wait would be slow.
        // So for the slices that a wait fills, only the change in the number of blocked threads is
        // noted.
        let mut blocked_changes = vec![0i64; slices.count()];
        for wait in trace.rows::<Wait>(Some(time.clone())) {
            let wait = wait?;
            let Some(position) = tasks.chosen(wait.task_id)? else { continue };
            let (Split { woken, end, .. }, task) = (Split::of(&wait), &tasks.all()[position]);
            if woken < end {
                let load = |part: &Window| {
                    let off_cpu = throttles.off_cpu(&wait, task, part);
                    Load([0, off_cpu.runq, off_cpu.throttled.unwrap_or(0), 0])
                };
                add_to_series(position, &(woken..end), &load);
                add_to_totals(slices_of(&(woken..end)), &load);
            }
            let blocking = Blocking::of(&wait, task, places.primitive(places.of(wait.stack_id)));
            if matches!(blocking, Blocking::Forced | Blocking::Lock) {
                let load = |part: &Window| Load::of(Measure::Blocked, part.clip(wait.ts, woken));
                add_to_series(position, &(wait.ts..woken), &load);
                match slices_of(&(wait.ts..woken)) {
                    Range { start, end } if start + 2 < end => {
                        add_to_totals(start..start + 1, &load);
                        add_to_totals(end - 1..end, &load);
                        blocked_changes[start + 1] += 1;
                        blocked_changes[end - 1] -= 1;
                    }
                    few => add_to_totals(few, &load),
                }
            }
        }
        let mut threads = 0;
        for (slice, change) in blocked_changes.into_iter().enumerate() {
            threads += change;
            let Range { start, end } = slices.time(slice);
            totals[slice].merge(&Load::of(
                Measure::Blocked,
                end.saturating_sub(start).saturating_mul(threads),
            ));
        }
        Ok(Self { series: largest_series(selection, loads, max_series), steps, slices, totals })
    }
}

/// Names and sorts the series, and merges the smallest so that at most `max` remain. `loads` is
/// indexed by the position in `tasks` of the task that represents a container or command.
fn largest_series(
    Selection { tasks, .. }: &Selection,
    loads: Vec<Vec<Load>>,
    max: usize,
) -> Vec<Series> {
    let processes = tasks.leaders(Grouping::Process);
    let named = loads.into_iter().enumerate().filter(|(_, loads)| !loads.is_empty());
    let mut series = Vec::from_iter(named.map(|(leader, loads)| {
        let task = &tasks.all()[leader];
        let process = &tasks.all()[processes[leader]];
        Series { name: Some(task.container_label().unwrap_or(&process.comm).to_string()), loads }
    }));
    series.sort_by_cached_key(|series| {
        Reverse(series.loads.iter().flat_map(|load| load.0).fold(0, Nanos::saturating_add))
    });
    if series.len() > max {
        let mut loads = vec![Load::default(); series[0].loads.len()];
        for other in series.drain(max - 1..) {
            loads.iter_mut().zip(&other.loads).for_each(|(sum, load)| sum.merge(load));
        }
        series.push(Series { name: None, loads });
    }
    series
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Filter;
    use tracer_format::fixtures::{Stored, contained, run, task, wait};
    use tracer_format::schema::{Rows, State, WaitReason};
    use tracer_format::store::Trace;

    #[test]
    fn time_is_split_over_its_steps_and_the_smallest_series_are_merged() {
        let in_db = |id| contained(task(id, id, "pg"), "abc", "db", None);
        let rows = Rows {
            tasks: vec![in_db(1), in_db(2), task(3, 3, "cc"), task(4, 4, "ld")],
            runs: [(1, 50, 250), (2, 390, 400), (3, 0, 10), (4, 10, 30)]
                .map(|(task, ts, end)| run(task, 0, ts, end, State::Sleeping))
                .into(),
            waits: vec![wait(2, 0, 390, Some(WaitReason::Io), 120)],
            ..Rows::default()
        };
        let found = read(rows, 400, 4, 2).series;
        let load = |load: &Load| (load[Measure::Cpu], load[Measure::Runq]);
        let loads = |at: usize| Vec::from_iter(found[at].loads.iter().map(load));
        assert_eq!([&found[0].name, &found[1].name], [&Some("db".into()), &None]);
        assert_eq!(loads(0), [(50, 0), (100, 0), (50, 30), (10, 90)]);
        assert_eq!(loads(1), [(30, 0), (0, 0), (0, 0), (0, 0)]);
    }

    #[test]
    fn a_long_step_has_its_worst_second() {
        let stopped = |task, from: Nanos, to: Nanos| Wait {
            state: State::Stopped,
            ..wait(task, from * SLICE / 2, to * SLICE / 2, None, 0)
        };
        let rows = Rows {
            tasks: vec![task(1, 1, "a"), task(2, 2, "b")],
            runs: vec![run(1, 0, 7 * SLICE, 8 * SLICE, State::Sleeping)],
            waits: vec![stopped(1, 101, 301), stopped(2, 240, 241)],
            ..Rows::default()
        };
        let found = read(rows, 300 * SLICE, 3, 8);
        assert_eq!(found.peak(0, Measure::Cpu), Some((7 * SLICE..8 * SLICE, SLICE)));
        assert_eq!(found.peak(0, Measure::Blocked), Some((51 * SLICE..52 * SLICE, SLICE)));
        assert_eq!(
            found.peak(1, Measure::Blocked),
            Some((120 * SLICE..121 * SLICE, SLICE * 3 / 2))
        );
        assert_eq!(found.peak(2, Measure::Blocked).unwrap().1, 0);
    }

    fn read(rows: Rows, end: Nanos, steps: usize, max_series: usize) -> TimeSeries {
        let stored = Stored::new(rows, end, serde_json::json!({}));
        let trace = Trace::open(Some(&stored.path())).unwrap();
        let window = Window::new(&trace, None, None).unwrap().unwrap();
        let selection = Selection::new(trace, window, Filter::default()).unwrap();
        TimeSeries::read(&selection, &Places::default(), 0..end, steps, max_series).unwrap()
    }
}
