//! The columns of each view.

use super::containers;
use crate::table::{Builder, Cell, Table};
use crate::units;
use tracer_analysis::{
    FunctionCost, Group, Loss, MarkCount, OffCpu, Usage, WaitGroup, WaitTotals, Window,
};

pub const DELAY: &str = "
DELAY held up work: stopped, waiting for a CPU, a lock, a disk or a page, or inside a probed call.
Rows with delay, and busy threads woken by other threads, come first; idle waits come last.
";

type Usages<'a> = &'a [(Group<'a>, Usage)];

pub fn processes<'a>(rows: Usages<'a>, window: &Window) -> Builder<'a, (Group<'a>, Usage)> {
    let table = Table::of(rows)
        .data("process_id", |(group, _)| Cell::Int(group.leader.process_id.0))
        .both("pid", "PID", |(group, _)| group.pid.map(Cell::int))
        .both("comm", "COMM", |(group, _)| Cell::text(&group.leader.comm))
        .both("threads", "THREADS", |(group, _)| Cell::Count(group.threads));
    usage(containers::of_process(table, |(group, _)| group.leader), window)
}

pub fn threads<'a>(rows: Usages<'a>, window: &Window) -> Builder<'a, (Group<'a>, Usage)> {
    let table = Table::of(rows)
        .data("process_id", |(group, _)| Cell::Int(group.leader.process_id.0))
        .data("thread_id", |(group, _)| Cell::Int(group.leader.thread_id.0))
        .both("pid", "PID", |(group, _)| group.leader.pid.map(Cell::int))
        .both("tid", "TID", |(group, _)| group.leader.tid.map(Cell::int))
        .both("comm", "COMM", |(group, _)| Cell::text(&group.leader.comm));
    usage(containers::of_process(table, |(group, _)| group.leader), window)
}

/// Processes gathered by name.
pub fn commands<'a>(rows: Usages<'a>, window: &Window) -> Builder<'a, (Group<'a>, Usage)> {
    let table = Table::of(rows)
        .data("comm", |(group, _)| Cell::text(&group.leader.comm))
        .data("pid", |(group, _)| group.pid.map(Cell::int))
        .data("processes", |(group, _)| Cell::Count(group.processes))
        .data("threads", |(group, _)| Cell::Count(group.threads));
    usage(containers::keys(table, |(group, _)| group.leader), window)
}

fn usage<'a, G>(table: Builder<'a, (G, Usage)>, window: &Window) -> Builder<'a, (G, Usage)> {
    let wall = window.dur();
    let table = table
        .both("cpu_dur", "CPU", |(_, usage)| Cell::Dur(usage.cpu))
        .show("CPU%", move |(_, usage)| Cell::Share(usage.cpu, wall));
    off_cpu(table, |(_, usage)| &usage.off_cpu)
        .both("max_runq_dur", "MAX RUNQ", |(_, usage)| Cell::Dur(usage.max_runq))
        .both("switches", "SWITCHES", |(_, usage)| Cell::Count(usage.switches))
        .both("preemptions", "PREEMPTED", |(_, usage)| Cell::Count(usage.preemptions))
}

/// The keys of [`usage`], for a view that shows people other columns.
pub fn usage_keys<'a, G>(
    table: Builder<'a, (G, Usage)>,
    window: &Window,
) -> Builder<'a, (G, Usage)> {
    table.for_programs(|table| usage(table, window))
}

fn off_cpu<'a, R>(table: Builder<'a, R>, time: fn(&R) -> &OffCpu) -> Builder<'a, R> {
    table
        .both("blocked_dur", "BLOCKED", move |row| Cell::Dur(time(row).blocked))
        .both("unknown_dur", "UNKNOWN", move |row| Cell::Dur(time(row).unknown))
        .sparse()
        .both("throttled_dur", "THROTTLED", move |row| time(row).throttled.map(Cell::Dur))
        .sparse()
        .both("runq_dur", "RUNQ", move |row| Cell::Dur(time(row).runq))
}

pub fn reasons<'a>(rows: &'a [(Option<&str>, WaitTotals)]) -> Table<'a> {
    let table = Table::of(rows)
        .both("reason", "REASON", |(reason, _)| reason.map(Cell::text))
        .both("waits", "WAITS", |(_, totals)| Cell::Count(totals.waits))
        .both("delay_dur", "DELAY", |(_, totals)| Cell::Dur(totals.delay))
        .both("dur", "TOTAL", |(_, totals)| Cell::Dur(totals.off_cpu.total()));
    off_cpu(table, |(_, totals)| &totals.off_cpu)
        .both("max_dur", "LONGEST", |(_, totals)| Cell::Dur(totals.max))
        .done()
}

pub fn waits<'a>(rows: &'a [WaitGroup<'a>]) -> Builder<'a, WaitGroup<'a>> {
    let table = Table::of(rows)
        .data("pid", |row| row.waiter.pid.map(Cell::int))
        .data("tid", |row| row.waiter.tid.map(Cell::int))
        .data("comm", |row| Cell::text(&row.waiter.leader.comm))
        .data("threads", |row| Cell::Count(row.waiter.threads))
        .data("reason", |row| row.reason.map(Cell::text))
        .data("syscall", |row| row.syscall.as_ref().map(Cell::text))
        .data("wake_source", |row| row.wake_source.map(|source| Cell::text(source.as_str())))
        .data("waker_pid", |row| row.waker.as_ref()?.pid.map(Cell::int))
        .data("waker_tid", |row| row.waker.as_ref()?.tid.map(Cell::int))
        .data("waker_comm", |row| Some(Cell::text(&row.waker.as_ref()?.leader.comm)))
        .data("where", |row| row.place.as_ref().map(Cell::text))
        .data("waits", |row| Cell::Count(row.totals.waits))
        .data("delay_dur", |row| Cell::Dur(row.totals.delay))
        .data("dur", |row| Cell::Dur(row.totals.off_cpu.total()));
    off_cpu(containers::keys(table, |row| row.waiter.leader), |row| &row.totals.off_cpu)
        .data("max_dur", |row| Cell::Dur(row.totals.max))
        .data("waker_container", |row| row.waker.as_ref()?.leader.container_label().map(Cell::text))
        .hidden()
        .show("WAITER", |row| threads_label(&row.waiter))
        .show("REASON", cause)
        .show("WOKEN BY", waker)
        .show("WAITS", |row| Cell::Count(row.totals.waits))
        .show("DELAY", |row| Cell::Dur(row.totals.delay))
        .show("TOTAL", |row| Cell::Dur(row.totals.off_cpu.total()))
        .show("RUNQ", |row| Cell::Dur(row.totals.off_cpu.runq))
        .show("LONGEST", |row| Cell::Dur(row.totals.max))
        .show("WHERE", |row| row.place.as_ref().map(Cell::text))
}

/// `cc1 4021`, `worker 4021/4023`, `worker 4021 x8`, or across processes `cc1 x120`.
pub fn threads_label(group: &Group) -> Cell {
    let (comm, threads) = (&group.leader.comm, units::count(group.threads));
    let label = match (group.pid, group.tid) {
        (Some(pid), Some(tid)) if pid == tid => format!("{comm} {pid}"),
        (Some(pid), Some(tid)) => format!("{comm} {pid}/{tid}"),
        (Some(pid), None) => format!("{comm} {pid} x{threads}"),
        (None, _) if group.threads > 1 => format!("{comm} x{threads}"),
        (None, _) => comm.to_string(),
    };
    placed(label, group)
}

/// Adds `in CONTAINER`, and for one process the pid that it has there.
pub fn placed(label: String, group: &Group) -> Cell {
    Cell::Text(match group.leader.container_label() {
        _ if group.pid.is_some() => label + &group.leader.place(),
        Some(container) => format!("{label} in {container}"),
        None => label,
    })
}

pub fn cause(row: &WaitGroup) -> Cell {
    let reason = row.reason.unwrap_or("unknown");
    match row.syscall.as_deref() {
        Some(syscall) if syscall != reason => Cell::Text(format!("{reason} ({syscall})")),
        _ => Cell::text(reason),
    }
}

pub fn waker(row: &WaitGroup) -> Cell {
    let source = row.wake_source.map_or("-".into(), |source| format!("[{}]", source.as_str()));
    row.waker.as_ref().map_or(Cell::Text(source), threads_label)
}

pub fn functions(rows: &[FunctionCost]) -> Builder<'_, FunctionCost> {
    let one_clock = rows.iter().all(|row| row.all.dur.is_some() && row.event == rows[0].event);
    Table::of(rows)
        .data("event", |row| Cell::text(&row.event))
        .data("function", |row| Cell::text(&row.function))
        .data("module", |row| row.module.as_ref().map(Cell::text))
        .data("self_dur", |row| row.own.dur.map(Cell::Dur))
        .data("total_dur", |row| row.total.dur.map(Cell::Dur))
        .data("self_samples", |row| Cell::Count(row.own.samples))
        .data("total_samples", |row| Cell::Count(row.total.samples))
        .data("self_count", |row| Cell::Int(row.own.count))
        .data("total_count", |row| Cell::Int(row.total.count))
        .show("EVENT", move |row| (!one_clock).then(|| Cell::text(&row.event)))
        .sparse()
        .show("SELF%", |row| Cell::Share(row.own.weight(), row.all.weight()))
        .show("SELF", |row| amount(row.own.dur, row.own.count))
        .show("TOTAL%", |row| Cell::Share(row.total.weight(), row.all.weight()))
        .show("TOTAL", |row| amount(row.total.dur, row.total.count))
        .show("SAMPLES", |row| Cell::Count(row.own.samples))
        .show("MODULE", |row| row.module.as_deref().map(file_name))
        .show("FUNCTION", |row| Cell::function(&row.function))
}

/// So that a limit applies to each event.
pub fn ranks_by_event(rows: &[FunctionCost]) -> Vec<usize> {
    rows.chunk_by(|a, b| a.event == b.event).flat_map(|event| 0..event.len()).collect()
}

pub fn amount(dur: Option<i64>, count: i64) -> Cell {
    dur.map_or(Cell::Count(count.unsigned_abs()), Cell::Dur)
}

pub fn file_name(path: &str) -> Cell {
    Cell::text(path.rsplit('/').next().unwrap_or(path))
}

pub fn marks<'a>(rows: &'a [MarkCount], title: &str, window: &Window) -> Table<'a> {
    let start = window.trace.start;
    Table::of(rows)
        .both("text", title, |row| Cell::text(&row.text))
        .both("marks", "COUNT", |row| Cell::Count(row.marks))
        .both("first", "FIRST", move |row| Cell::Dur(row.first.saturating_sub(start)))
        .both("last", "LAST", move |row| Cell::Dur(row.last.saturating_sub(start)))
        .done()
}

pub fn losses(rows: &[Loss]) -> Table<'_> {
    Table::of(rows)
        .data("class", |row| Cell::text(row.class.as_str()))
        .data("reason", |row| Cell::text(row.reason.as_str()))
        .data("gaps", |row| Cell::Count(row.gaps))
        .data("lost", |row| row.lost.map(Cell::Int))
        .data("uncounted_gaps", |row| Cell::Count(row.uncounted_gaps))
        .data("dur", |row| Cell::Dur(row.dur))
        .done()
}
