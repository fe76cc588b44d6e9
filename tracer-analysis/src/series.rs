//! Load over the window, by container, and by command outside containers.

use std::cmp::Reverse;
use std::ops::{Index, Range};

use anyhow::Result;

use super::delay::Blocking;
use super::throttles::Throttles;
use super::{Grouping, Places, Selection, Split, Window, add};
use tracer_format::schema::{Call, Name, Nanos, Run, Wait};

/// A mean over minutes hides a spike, so a step's peak is looked for in slices about this long.
const SLICE: Nanos = 1_000_000_000;
const MAX_SLICES: usize = 200_000;
/// In steps longer than this, it makes no difference where in a wait its throttled time lay.
const MAX_STEP_FOR_THROTTLES: Nanos = 10_000_000_000;

#[derive(Clone, Copy, PartialEq)]
pub enum Measure {
    Cpu,
    Runq,
    Throttled,
    /// Stopped, or waiting for a lock, a disk or a page.
    Blocked,
}

/// The time of all threads together.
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
    /// `None` for all that did not get a series of their own.
    pub name: Option<Name>,
    /// For each step.
    pub loads: Vec<Load>,
}

pub struct TimeSeries {
    pub steps: Steps,
    /// The greatest first.
    pub series: Vec<Series>,
    /// Each step has the same number of these.
    slices: Steps,
    totals: Vec<Load>,
}

/// Equal parts of a stretch of time.
#[derive(Clone)]
pub struct Steps {
    /// The start of each, and the end of the last.
    edges: Vec<Nanos>,
}

impl Steps {
    fn new(time: &Range<Nanos>, count: usize) -> Self {
        let dur = i128::from(time.end) - i128::from(time.start);
        let edge = |step| (i128::from(time.start) + dur * step as i128 / count as i128) as Nanos;
        Self { edges: (0..=count).map(edge).collect() }
    }

    pub fn count(&self) -> usize {
        self.edges.len() - 1
    }

    pub fn time(&self, step: usize) -> Range<Nanos> {
        self.edges[step]..self.edges[step + 1]
    }

    pub fn whole(&self) -> Range<Nanos> {
        self.edges[0]..self.edges[self.count()]
    }

    pub fn touching(&self, time: &Range<Nanos>) -> Range<usize> {
        let first = self.edges[1..].partition_point(|&edge| edge <= time.start);
        // Most rows lie within one.
        match self.edges.get(first + 1) {
            Some(&edge) if time.end <= edge && self.edges[first] < time.end => first..first + 1,
            _ => first..self.edges[..self.count()].partition_point(|&edge| edge < time.end),
        }
    }
}

impl TimeSeries {
    /// The slice of a step that has the most, and how much. `None` if steps are too short to have slices.
    pub fn peak(&self, step: usize, measure: Measure) -> Option<(Range<Nanos>, Nanos)> {
        let each = Some(self.slices.count() / self.steps.count()).filter(|&each| each > 1)?;
        let slices = step * each..(step + 1) * each;
        let slice = slices.min_by_key(|&slice| Reverse(self.totals[slice][measure]))?;
        Some((self.slices.time(slice), self.totals[slice][measure]))
    }
}

/// `time` lies in the window.
pub fn over_time(
    selection: &Selection,
    places: &Places,
    time: Range<Nanos>,
    steps: usize,
    max_series: usize,
) -> Result<TimeSeries> {
    let Selection { trace, window, tasks, .. } = selection;
    let dur = time.end.saturating_sub(time.start);
    let count = steps.min(dur as usize).max(1);
    let step = dur / count as Nanos;
    let each = ((step / SLICE) as usize).min(MAX_SLICES / count).max(1);
    let (steps, slices) = (Steps::new(&time, count), Steps::new(&time, count * each));
    let throttles = Throttles::read(trace, (step <= MAX_STEP_FOR_THROTTLES).then(|| time.clone()))?;

    let [commands, containers] =
        [Grouping::Command, Grouping::Container].map(|by| tasks.leaders(by));
    let mut loads = vec![Vec::new(); tasks.all().len()];
    let mut totals = vec![Load::default(); slices.count()];
    let part = |bounds| Window { trace: window.trace.clone(), bounds };
    let mut spread = |task: usize, time: &Range<Nanos>, load: &dyn Fn(&Window) -> Load| {
        let leaders = if tasks.all()[task].container.is_some() { &containers } else { &commands };
        let loads = &mut loads[leaders[task]];
        for step in steps.touching(time) {
            loads.resize(count, Load::default());
            loads[step].merge(&load(&part(steps.time(step))));
        }
    };
    let mut total = |slices_of_row: Range<usize>, load: &dyn Fn(&Window) -> Load| {
        slices_of_row.for_each(|slice| totals[slice].merge(&load(&part(slices.time(slice)))));
    };
    let touching = |time: &Range<Nanos>| if each > 1 { slices.touching(time) } else { 0..0 };

    for run in trace.rows::<Run>(Some(time.clone())) {
        let run = run?;
        if let Some(task) = tasks.chosen(run.task_id)? {
            let ran = run.ts..run.ts.saturating_add(run.dur);
            let load = |part: &Window| Load::of(Measure::Cpu, part.clip(ran.start, ran.end));
            spread(task, &ran, &load);
            total(touching(&ran), &load);
        }
    }
    // A thread may be blocked all night, so the slices that it fills are counted where that begins and ends.
    let mut changes = vec![0i64; slices.count()];
    for wait in trace.rows::<Wait>(Some(time.clone())) {
        let wait = wait?;
        let Some(position) = tasks.chosen(wait.task_id)? else { continue };
        let (Split { woken, end, .. }, task) = (Split::of(&wait), &tasks.all()[position]);
        if woken < end {
            let load = |part: &Window| {
                let off_cpu = throttles.off_cpu(&wait, task, part);
                Load([0, off_cpu.runq, off_cpu.throttled.unwrap_or(0), 0])
            };
            spread(position, &(woken..end), &load);
            total(touching(&(woken..end)), &load);
        }
        let blocking = Blocking::of(&wait, task, places.primitive(places.of(wait.stack_id)));
        if matches!(blocking, Blocking::Forced | Blocking::Lock) {
            let load = |part: &Window| Load::of(Measure::Blocked, part.clip(wait.ts, woken));
            spread(position, &(wait.ts..woken), &load);
            match touching(&(wait.ts..woken)) {
                Range { start, end } if start + 2 < end => {
                    total(start..start + 1, &load);
                    total(end - 1..end, &load);
                    changes[start + 1] += 1;
                    changes[end - 1] -= 1;
                }
                few => total(few, &load),
            }
        }
    }
    let mut threads = 0;
    for (slice, change) in changes.into_iter().enumerate() {
        threads += change;
        let Range { start, end } = slices.time(slice);
        totals[slice]
            .merge(&Load::of(Measure::Blocked, end.saturating_sub(start).saturating_mul(threads)));
    }
    Ok(TimeSeries { series: named(selection, loads, max_series), steps, slices, totals })
}

/// `loads` are by the position of a group's leader.
fn named(Selection { tasks, .. }: &Selection, loads: Vec<Vec<Load>>, max: usize) -> Vec<Series> {
    let processes = tasks.leaders(Grouping::Process);
    let named = loads.into_iter().enumerate().filter(|(_, loads)| !loads.is_empty());
    let mut series = Vec::from_iter(named.map(|(leader, loads)| {
        let (task, process) = (&tasks.all()[leader], &tasks.all()[processes[leader]]);
        Series { name: Some(task.container_label().unwrap_or(&process.comm).clone()), loads }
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

/// For each step, the slowest call that began in it.
pub fn slowest_calls(selection: &Selection, steps: &Steps) -> Result<Vec<Option<Call>>> {
    let mut slowest = vec![None::<Call>; steps.count()];
    for call in selection.rows::<Call>() {
        let call = call?;
        if let Some(step) = steps.touching(&(call.ts..call.ts.saturating_add(1))).next()
            && call.min_known_dur() > slowest[step].as_ref().and_then(Call::min_known_dur)
            && selection.tasks.chosen(call.task_id)?.is_some()
        {
            slowest[step] = Some(call);
        }
    }
    Ok(slowest)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Filter;
    use tracer_format::fixtures::{Stored, contained, run, task, wait};
    use tracer_format::schema::{Rows, State, WaitReason};
    use tracer_format::store::Trace;

    #[test]
    fn time_falls_into_the_steps_where_it_passed_and_the_least_share_a_series() {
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
        over_time(&selection, &Places::default(), 0..end, steps, max_series).unwrap()
    }
}
