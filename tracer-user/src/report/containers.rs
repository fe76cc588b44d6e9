//! The text tables of `--by container` and `--by pod`.

use super::counters;
use super::labels::file_name;
use super::usage::taken_columns;
use crate::table::{Builder, Cell, Table};
use tracer_analysis::report::{
    ContainerColumns, ContainerRow, CounterColumns, PodColumns, TopFunction,
};
use tracer_analysis::{Quota, UNNAMED};
use tracer_format::schema::{Name, Nanos};

/// A table has space for this many of a row's top functions.
const SHOWN_FUNCTIONS: usize = 3;

/// `wall` is the length of the window, or `None` if the rows have no times.
pub fn containers<'a>(
    rows: &'a [ContainerRow<ContainerColumns>],
    events: &'a CounterColumns,
    wall: Option<Nanos>,
) -> Table<'a> {
    let table = Table::of(rows)
        .show("CONTAINER", |row| Cell::text(row.label.as_deref().unwrap_or("[no container]")));
    columns(table, events, wall, |row| row.label.as_ref())
}

pub fn pods<'a>(
    rows: &'a [ContainerRow<PodColumns>],
    events: &'a CounterColumns,
    wall: Option<Nanos>,
) -> Table<'a> {
    let table =
        Table::of(rows).show("POD", |row| Cell::text(row.label.as_deref().unwrap_or("[no pod]")));
    columns(table, events, wall, |_| None)
}

/// `own_quota` returns the owner of quotas that a row need not name, since the row is that owner.
fn columns<'a, I>(
    table: Builder<'a, ContainerRow<I>>,
    events: &'a CounterColumns,
    wall: Option<Nanos>,
    own_quota: fn(&ContainerRow<I>) -> Option<&Name>,
) -> Table<'a> {
    let mut table = table.show("THREADS", |row| Cell::Count(row.threads));
    if let Some(wall) = wall {
        let usage = |row: &'a ContainerRow<I>| row.sched.as_ref().map(|sched| &sched.usage);
        table = table
            .show("CPU", move |row| Some(Cell::Dur(usage(row)?.cpu)))
            .show("CPU%", move |row| Some(Cell::Share(usage(row)?.cpu, wall)));
        table = taken_columns(table, usage)
            .show("THROTTLED", move |row| usage(row)?.off_cpu.throttled.map(Cell::Dur))
            .show("QUOTA", move |row| Quota::list(&row.quotas, own_quota(row)).map(Cell::Text))
            .sparse()
            .show("RUNQ", move |row| Some(Cell::Dur(usage(row)?.off_cpu.runq)))
            .show("RUNQ P50", |row| row.sched.as_ref()?.p50_runq_dur.map(Cell::Dur))
            .show("RUNQ P99", |row| row.sched.as_ref()?.p99_runq_dur.map(Cell::Dur));
    }
    // The functions come last, since they are the widest column.
    counters::columns(table, events, usize::MAX, |row| &row.counters)
        .show("TOP FUNCTIONS", |row| top_functions(&row.top_functions))
        .sparse()
        .done()
}

fn top_functions(functions: &[TopFunction]) -> Option<Cell> {
    let texts = functions.iter().take(SHOWN_FUNCTIONS).map(|top| {
        let name = match top.module.as_deref().filter(|_| &*top.function == UNNAMED) {
            Some(module) => format!("[{}]", file_name(module)),
            None => top.function.to_string(),
        };
        format!("{:.0}% {name}", 100.0 * top.share)
    });
    (!functions.is_empty()).then(|| Cell::Text(Vec::from_iter(texts).join(", ")))
}
