//! The text tables of how processes and threads spent their time.

use super::{counters, labels};
use crate::table::{Builder, Cell, Table};
use crate::titles;
use tracer_analysis::report::{CommandRow, CounterColumns, ProcessRow, TaskColumns, ThreadRow};
use tracer_analysis::{OffCpu, TakenTime, Usage};
use tracer_format::schema::Nanos;

/// `wall` is the length of the window, here and below.
pub fn processes<'a>(rows: &'a [ProcessRow], events: &'a CounterColumns, wall: Nanos) -> Table<'a> {
    let table = Table::of(rows)
        .show("PID", |row| row.pid.map(Cell::int))
        .show("COMM", |row| Cell::text(&row.comm))
        .show("THREADS", |row| Cell::Count(row.threads));
    task_columns(table, events, wall, |row| &row.task)
        .show("COMMAND", |row| titles::cell(row.task.title.as_ref(), &row.comm))
        .sparse()
        .done()
}

pub fn threads<'a>(rows: &'a [ThreadRow], events: &'a CounterColumns, wall: Nanos) -> Table<'a> {
    let table = Table::of(rows)
        .show("PID", |row| row.pid.map(Cell::int))
        .show("TID", |row| row.tid.map(Cell::int))
        .show("COMM", |row| Cell::text(&row.comm));
    task_columns(table, events, wall, |row| &row.task)
        .show("COMMAND", |row| titles::cell(row.task.title.as_ref(), &row.comm))
        .sparse()
        .done()
}

fn task_columns<'a, R>(
    table: Builder<'a, R>,
    events: &'a CounterColumns,
    wall: Nanos,
    task: fn(&R) -> &TaskColumns,
) -> Builder<'a, R> {
    let table = table
        .show("CONTAINER", move |row| labels::container(&task(row).placement))
        .sparse()
        .show("PID THERE", move |row| task(row).own_pid.map(Cell::int))
        .sparse()
        .show("CPU", move |row| Cell::Dur(task(row).usage.cpu))
        .show("CPU%", move |row| Cell::Share(task(row).usage.cpu, wall));
    let table = taken_columns(table, move |row| Some(&task(row).usage));
    let table = off_cpu_columns(table, move |row| task(row).usage.off_cpu)
        .show("MAX RUNQ", move |row| Cell::Dur(task(row).usage.max_runq))
        .show("SWITCHES", move |row| Cell::Count(task(row).usage.switches))
        .show("PREEMPTED", move |row| Cell::Count(task(row).usage.preemptions));
    counters::columns(table, events, usize::MAX, move |row| &task(row).counters)
}

/// Adds the parts of the CPU time that were not a row's own work. Some of that is normal, so a cell
/// is filled only from a twentieth of that time and 10 ms.
pub fn taken_columns<'a, R>(
    table: Builder<'a, R>,
    usage: impl Fn(&'a R) -> Option<&'a Usage> + Copy + 'a,
) -> Builder<'a, R> {
    let cell = move |row: &'a R, part: fn(&TakenTime) -> Option<Nanos>| {
        let usage = usage(row)?;
        part(&usage.taken).filter(|&dur| dur >= (usage.cpu / 20).max(10_000_000)).map(Cell::Dur)
    };
    table
        .show("IRQ", move |row| cell(row, |it| it.irq_dur))
        .sparse()
        .show("STEAL", move |row| cell(row, |it| it.steal_dur))
        .sparse()
        .show("RECLAIM", move |row| cell(row, |it| it.reclaim_dur))
        .sparse()
}

pub fn off_cpu_columns<'a, R>(
    table: Builder<'a, R>,
    off_cpu: impl Fn(&'a R) -> OffCpu + Copy + 'a,
) -> Builder<'a, R> {
    table
        .show("BLOCKED", move |row| Cell::Dur(off_cpu(row).blocked))
        .show("UNKNOWN", move |row| Cell::Dur(off_cpu(row).unknown))
        .sparse()
        .show("THROTTLED", move |row| off_cpu(row).throttled.map(Cell::Dur))
        .sparse()
        .show("RUNQ", move |row| Cell::Dur(off_cpu(row).runq))
}

pub fn cpu_section(rows: &[CommandRow], wall: Nanos) -> Table<'_> {
    let table = Table::of(rows)
        .show("WHO USED THE CPU", |row| labels::processes(&row.name))
        .show("CPU", |row| Cell::Dur(row.usage.cpu))
        .show("CPU%", move |row| Cell::Share(row.usage.cpu, wall));
    taken_columns(table, |row| Some(&row.usage))
        .show("THREADS", |row| Cell::Count(row.threads))
        .show("SWITCHES", |row| Cell::Count(row.usage.switches))
        .done()
}

pub fn runq_section(rows: &[CommandRow]) -> Table<'_> {
    Table::of(rows)
        .show("WHO WAITED FOR A CPU", |row| labels::processes(&row.name))
        .show("RUNQ", |row| Cell::Dur(row.usage.off_cpu.runq))
        .show("THROTTLED", |row| row.usage.off_cpu.throttled.map(Cell::Dur))
        .sparse()
        .show("LONGEST", |row| Cell::Dur(row.usage.max_runq))
        .show("PREEMPTED", |row| Cell::Count(row.usage.preemptions))
        .done()
}
