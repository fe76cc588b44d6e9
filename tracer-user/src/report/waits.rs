//! The text tables of waits.

use super::labels;
use super::usage::off_cpu_columns;
use crate::table::{Cell, Table};
use tracer_analysis::report::{ReasonRow, WaitRow};

pub const LEGEND: &str = "
DELAY held up work: stopped, waiting for a CPU, a lock, a disk, a page or a runtime, or in a probed call.
Rows with delay, and busy threads woken by other threads, come first; idle waits come last.
";

pub fn reasons(rows: &[ReasonRow]) -> Table<'_> {
    let table = Table::of(rows)
        .show("REASON", |row| row.reason.map(Cell::text))
        .show("WAITS", |row| Cell::Count(row.waits))
        .show("DELAY", |row| Cell::Dur(row.delay_dur))
        .show("TOTAL", |row| Cell::Dur(row.dur));
    off_cpu_columns(table, |row| row.off_cpu).show("LONGEST", |row| Cell::Dur(row.max_dur)).done()
}

pub fn waits(rows: &[WaitRow]) -> Table<'_> {
    Table::of(rows)
        .show("WAITER", |row| labels::threads(&row.waiter))
        .show("REASON", cause)
        .show("WOKEN BY", waker)
        .show("WAITS", |row| Cell::Count(row.waits))
        .show("DELAY", |row| Cell::Dur(row.delay_dur))
        .show("TOTAL", |row| Cell::Dur(row.dur))
        .show("RUNQ", |row| Cell::Dur(row.off_cpu.runq))
        .show("LONGEST", |row| Cell::Dur(row.max_dur))
        .show("WHERE", |row| row.place.as_ref().map(Cell::text))
        .done()
}

pub fn blocked_section(rows: &[WaitRow]) -> Table<'_> {
    Table::of(rows)
        .show("WHO WAS BLOCKED", |row| labels::threads(&row.waiter))
        .show("TIME", |row| Cell::Dur(row.blocked_delay_dur))
        .show("WAITS", |row| Cell::Count(row.waits))
        .show("REASON", |row| row.held_by.map_or_else(|| cause(row), Cell::text))
        .show("WHERE, OR WOKEN BY", |row| row.place.as_ref().map_or(waker(row), Cell::text))
        .done()
}

pub fn idle_section(rows: &[WaitRow]) -> Table<'_> {
    Table::of(rows)
        .show("OTHER WAITS, MAYBE IDLE", |row| labels::threads(&row.waiter))
        .show("TIME", |row| Cell::Dur(row.dur - row.off_cpu.runnable()))
        .show("WAITS", |row| Cell::Count(row.waits))
        .show("REASON", cause)
        .show("WOKEN BY", waker)
        .done()
}

fn cause(row: &WaitRow) -> Cell {
    let reason = row.reason.unwrap_or("unknown");
    match row.syscall.as_deref() {
        Some(syscall) if syscall != reason => Cell::Text(format!("{reason} ({syscall})")),
        _ => Cell::text(reason),
    }
}

fn waker(row: &WaitRow) -> Cell {
    let source = row.wake_source.map_or("-".into(), |source| format!("[{source}]"));
    row.waker.as_ref().map_or(Cell::Text(source), labels::threads)
}
