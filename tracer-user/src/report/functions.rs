//! The text tables of sampled functions.

use super::labels::file_name;
use crate::table::{Cell, Table};
use tracer_analysis::report::{FunctionRow, OneClock};
use tracer_format::schema::Nanos;
use tracer_format::text::escape_controls;

pub fn table<'a>(rows: &'a [FunctionRow], &OneClock(one_clock): &OneClock) -> Table<'a> {
    Table::of(rows)
        .show("EVENT", move |row| (!one_clock).then(|| Cell::text(&row.event)))
        .sparse()
        .show("SELF%", |row| share(row, row.self_dur, row.self_count))
        .show("SELF", |row| amount(row.self_dur, row.self_count))
        .show("TOTAL%", |row| share(row, row.total_dur, row.total_count))
        .show("TOTAL", |row| amount(row.total_dur, row.total_count))
        .show("SAMPLES", |row| Cell::Count(row.self_samples))
        .show("MODULE", module)
        .show("FUNCTION", |row| Cell::function(&row.function))
        .done()
}

/// Lays out the rows of one event for the summary.
pub fn section(rows: &[FunctionRow], several_events: bool) -> Table<'_> {
    let title = match rows.first() {
        Some(row) if several_events || row.event_dur.is_none() => {
            format!("HOT FUNCTIONS, {}", escape_controls(&row.event))
        }
        _ => "HOT FUNCTIONS".into(),
    };
    Table::of(rows)
        .show(&title, |row| Cell::function(&row.function))
        .show("SELF", |row| amount(row.self_dur, row.self_count))
        .show("SELF%", |row| share(row, row.self_dur, row.self_count))
        .show("SAMPLES", |row| Cell::Count(row.self_samples))
        .show("MODULE", module)
        .done()
}

/// Shows the time if the event measures time, and otherwise the count.
fn amount(dur: Option<Nanos>, count: i64) -> Cell {
    dur.map_or(Cell::Count(count.unsigned_abs()), Cell::Dur)
}

fn share(row: &FunctionRow, dur: Option<Nanos>, count: i64) -> Cell {
    Cell::Share(dur.unwrap_or(count), row.event_dur.unwrap_or(row.event_count))
}

fn module(row: &FunctionRow) -> Option<Cell> {
    row.module.as_deref().map(file_name).map(Cell::text)
}
