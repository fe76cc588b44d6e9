//! `--by container` and `--by pod`, and the columns that say where a task lives.

use anyhow::Result;
use rustc_hash::FxHashMap;
use serde_json::json;

use super::views;
use crate::table::{Builder, Cell, Table};
use tracer_analysis::{
    self, FunctionCost, Group, Grouping, Limits, Percentiles, Quota, Selection, Task, UNNAMED,
    Usage, Window,
};
use tracer_format::schema::Class;

const TOP_FUNCTIONS: usize = 5;
/// A table has room for fewer.
const SHOWN_FUNCTIONS: usize = 3;

type Row<'a> = (Group<'a>, Usage);

/// People see it only in a trace that has containers.
pub fn columns<'a, R>(table: Builder<'a, R>, task: fn(&'a R) -> &'a Task) -> Builder<'a, R> {
    keys(table, task)
        .show("CONTAINER", move |row| task(row).container_label().map(Cell::text))
        .sparse()
}

/// The same for rows that are each of one process.
pub fn of_process<'a, R>(table: Builder<'a, R>, task: fn(&'a R) -> &'a Task) -> Builder<'a, R> {
    columns(table, task)
        .data("ns_pid", move |row| task(row).ns_pid.map(Cell::int))
        .show("PID THERE", move |row| task(row).own_pid().map(Cell::int))
        .sparse()
}

pub fn keys<'a, R>(table: Builder<'a, R>, task: fn(&'a R) -> &'a Task) -> Builder<'a, R> {
    let container = move |row| task(row).container.as_deref();
    let table = table
        .data("container", move |row| Some(Cell::text(&container(row)?.name)))
        .data("container_id", move |row| container(row)?.ids.last().map(Cell::text));
    pod_keys(table, task)
}

fn pod_keys<'a, R>(table: Builder<'a, R>, task: fn(&'a R) -> &'a Task) -> Builder<'a, R> {
    table
        .data("pod", move |row| Some(Cell::text(&task(row).pod()?.name)))
        .data("namespace", move |row| task(row).pod()?.namespace.as_ref().map(Cell::text))
}

pub struct Containers<'a> {
    grouping: Grouping,
    pub rows: Vec<Row<'a>>,
    /// Without switches, the rows are of groups that were sampled or counted, and have no times.
    timed: bool,
    /// These two by the position of a group's leader.
    runq: FxHashMap<usize, Percentiles>,
    functions: FxHashMap<usize, Vec<FunctionCost>>,
    /// By the same: the quotas that were reached.
    quotas: FxHashMap<usize, Vec<Quota>>,
}

impl<'a> Containers<'a> {
    pub fn read(selection: &'a Selection, grouping: Grouping) -> Result<Self> {
        let mut functions = FxHashMap::<_, Vec<FunctionCost>>::default();
        for row in tracer_analysis::functions_by(selection, grouping)? {
            let top = functions.entry(row.group).or_default();
            let first_event = top.first().is_none_or(|first| first.event == row.event);
            if first_event && row.own.samples > 0 && top.len() < TOP_FUNCTIONS {
                top.push(row);
            }
        }
        let queueing = tracer_analysis::queueing(selection, grouping)?;
        let timed = !selection.lacks(Class::Sched);
        let rows = match timed {
            true => queueing.usage.grouped(grouping),
            false => selection.tasks.groups(grouping).map(|it| (it, Usage::default())).collect(),
        };
        let leaders = selection.tasks.leaders(grouping);
        let quotas = Limits::by_group(selection, |position| leaders[position])?;
        Ok(Self { grouping, rows, timed, runq: queueing.runq, functions, quotas })
    }

    pub fn table(&'a self, window: &Window) -> Builder<'a, Row<'a>> {
        let (table, task) = (Table::of(&self.rows), |(group, _): &'a Row| group.leader);
        let image = move |row| task(row).container.as_ref()?.image.as_ref().map(Cell::text);
        let table = match self.grouping {
            Grouping::Pod => pod_keys(table, task).show("POD", move |row| {
                Cell::text(task(row).pod().map_or("[no pod]", |pod| &pod.label))
            }),
            _ => keys(table, task).data("image", image).show("CONTAINER", move |row| {
                Cell::text(task(row).container_label().map_or("[no container]", |label| label))
            }),
        };
        let table = table.data("processes", |(group, _)| Cell::Count(group.processes)).both(
            "threads",
            "THREADS",
            |(group, _)| Cell::Count(group.threads),
        );
        if !self.timed {
            return table;
        }
        let wall = window.dur();
        let runq = |(group, _): &Row| self.runq.get(&group.position).copied().unwrap_or_default();
        views::usage_keys(table, window)
            .show("CPU", |(_, usage)| Cell::Dur(usage.cpu))
            .show("CPU%", move |(_, usage)| Cell::Share(usage.cpu, wall))
            .show("THROTTLED", |(_, usage)| usage.off_cpu.throttled.map(Cell::Dur))
            .show("QUOTA", move |row| {
                let quotas = self.quotas.get(&row.0.position)?;
                let own = task(row)
                    .container_label()
                    .filter(|_| matches!(self.grouping, Grouping::Container));
                Quota::list(quotas, own).map(Cell::Text)
            })
            .sparse()
            .show("RUNQ", |(_, usage)| Cell::Dur(usage.off_cpu.runq))
            .both("p50_runq_dur", "RUNQ P50", move |row| runq(row).p50.map(Cell::Dur))
            .both("p99_runq_dur", "RUNQ P99", move |row| runq(row).p99.map(Cell::Dur))
            .data("exact_percentiles", move |row| Cell::Bool(!runq(row).approximate))
    }

    /// The last columns, since they are the widest.
    pub fn add_functions(&'a self, table: Builder<'a, Row<'a>>) -> Table<'a> {
        let top = |(group, _): &Row| self.functions.get(&group.position).into_iter().flatten();
        let share = |row: &FunctionCost| row.own.weight() as f64 / row.all.weight().max(1) as f64;
        table
            .data("top_functions", move |row| {
                let functions = top(row).map(|row| {
                    json!({
                        "event": *row.event,
                        "function": *row.function,
                        "module": row.module.as_deref(),
                        "self_dur": row.own.dur,
                        "self_samples": row.own.samples,
                        "share": share(row),
                    })
                });
                Cell::Array(functions.collect())
            })
            .show("TOP FUNCTIONS", move |row| {
                let functions = top(row).take(SHOWN_FUNCTIONS).map(|row| {
                    let name = match row.module.as_deref().filter(|_| &*row.function == UNNAMED) {
                        Some(module) => {
                            format!("[{}]", module.rsplit('/').next().unwrap_or(module))
                        }
                        None => row.function.to_string(),
                    };
                    format!("{:.0}% {name}", 100.0 * share(row))
                });
                Some(Vec::from_iter(functions).join(", "))
                    .filter(|it| !it.is_empty())
                    .map(Cell::Text)
            })
            .sparse()
            .done()
    }
}
