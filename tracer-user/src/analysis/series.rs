//! CPU and run-queue time over the window, by container, and by command outside containers.

use std::cmp::Reverse;

use anyhow::Result;

use super::{Grouping, OffCpu, Selection, Window, add};
use crate::schema::{Name, Nanos, Run, Wait};

#[derive(Clone, Copy, Default)]
pub struct Load {
    pub cpu: Nanos,
    pub runq: Nanos,
    pub throttled: Nanos,
}

impl Load {
    pub fn merge(&mut self, other: &Self) {
        add(&mut self.cpu, other.cpu);
        add(&mut self.runq, other.runq);
        add(&mut self.throttled, other.throttled);
    }
}

pub struct Series {
    /// `None` for all that did not get a series of their own.
    pub name: Option<Name>,
    /// For each step.
    pub loads: Vec<Load>,
}

pub struct OverTime {
    /// The start of each step, and the end of the last.
    pub edges: Vec<Nanos>,
    /// Those that ran and queued most first.
    pub series: Vec<Series>,
}

pub fn over_time(selection: &Selection, steps: usize, most: usize) -> Result<OverTime> {
    let Selection { window, tasks, .. } = selection;
    let steps = steps.min(window.dur() as usize).max(1);
    let offset = |step: usize| (i128::from(window.dur()) * step as i128 / steps as i128) as Nanos;
    let edges: Vec<_> = (0..=steps).map(|step| window.start() + offset(step)).collect();
    let [commands, containers] =
        [Grouping::Command, Grouping::Container].map(|by| tasks.leaders(by));
    let mut loads = vec![Vec::new(); tasks.all().len()];
    let mut spread = |task: usize, start: Nanos, end: Nanos, load: &dyn Fn(&Window) -> Load| {
        let leaders = if tasks.all()[task].container.is_some() { &containers } else { &commands };
        let loads = &mut loads[leaders[task]];
        loads.resize(steps, Load::default());
        let first = edges[1..].partition_point(|&edge| edge <= start);
        for step in (first..steps).take_while(|&step| edges[step] < end) {
            let bounds = edges[step]..edges[step + 1];
            loads[step].merge(&load(&Window { trace: window.trace.clone(), bounds }));
        }
    };
    for run in selection.rows::<Run>() {
        let run = run?;
        let end = run.ts.saturating_add(run.dur);
        if let Some(task) = tasks.chosen(run.task_id)?.filter(|_| window.overlaps(run.ts, end)) {
            spread(task, run.ts, end, &|step| Load {
                cpu: step.clip(run.ts, end),
                ..Load::default()
            });
        }
    }
    for wait in selection.rows::<Wait>() {
        let wait = wait?;
        let runnable = OffCpu::of(&wait, window).runnable();
        if let Some(task) = tasks.chosen(wait.task_id)?.filter(|_| runnable > 0) {
            let end = wait.ts.saturating_add(wait.dur).min(window.bounds.end);
            spread(task, end.saturating_sub(runnable), end, &|step| {
                let OffCpu { runq, throttled, .. } = OffCpu::of(&wait, step);
                Load { cpu: 0, runq, throttled: throttled.unwrap_or(0) }
            });
        }
    }

    let processes = tasks.leaders(Grouping::Process);
    let named = loads.into_iter().enumerate().filter(|(_, loads)| !loads.is_empty());
    let mut series = Vec::from_iter(named.map(|(leader, loads)| {
        let (task, process) = (&tasks.all()[leader], &tasks.all()[processes[leader]]);
        Series { name: Some(task.container_label().unwrap_or(&process.comm).clone()), loads }
    }));
    series.sort_by_cached_key(|series| {
        let parts = series.loads.iter().flat_map(|load| [load.cpu, load.runq, load.throttled]);
        Reverse(parts.fold(0, Nanos::saturating_add))
    });
    if series.len() > most {
        let mut loads = vec![Load::default(); steps];
        for other in series.drain(most - 1..) {
            loads.iter_mut().zip(&other.loads).for_each(|(sum, load)| sum.merge(load));
        }
        series.push(Series { name: None, loads });
    }
    Ok(OverTime { edges, series })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analysis::Filter;
    use crate::analysis::fixtures::{Stored, contained, run, task, wait};
    use crate::schema::{Rows, State, WaitReason};
    use crate::store::Trace;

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
        let stored = Stored::new(rows, 400, serde_json::json!({}));
        let trace = Trace::open(Some(&stored.path())).unwrap();
        let window = Window::new(&trace, None, None).unwrap().unwrap();
        let selection = Selection::new(trace, window, Filter::default()).unwrap();
        let found = over_time(&selection, 4, 2).unwrap().series;
        let loads = |at: usize| Vec::from_iter(found[at].loads.iter().map(|it| (it.cpu, it.runq)));
        assert_eq!([&found[0].name, &found[1].name], [&Some("db".into()), &None]);
        assert_eq!(loads(0), [(50, 0), (100, 0), (50, 30), (10, 90)]);
        assert_eq!(loads(1), [(30, 0), (0, 0), (0, 0), (0, 0)]);
    }
}
