//! The text columns of counted events.

use super::labels;
use crate::table::{Builder, Cell, Table};
use tracer_analysis::report::{CommandCounterRow, CounterColumns, CounterRow, Counters};
use tracer_format::text::escape_controls;

const SCALED: &str = "
MEASURED is the share of the time for which the PMU had a slot for the event that ran least.
Below 100%, counts and ratios are estimates; count fewer events to make them exact.
";

/// The summary has space for this many columns of ratios and totals.
const SECTION_COLUMNS: usize = 4;

pub fn processes<'a>(rows: &'a [CounterRow], events: &'a CounterColumns) -> Table<'a> {
    let table = Table::of(rows)
        .show("PID", |row| row.pid.map(Cell::int))
        .show("COMM", |row| Cell::text(&row.comm))
        .show("CONTAINER", |row| labels::container(&row.placement))
        .sparse();
    columns(table, events, usize::MAX, |row| &row.counters).done()
}

pub fn section<'a>(rows: &'a [CommandCounterRow], events: &'a CounterColumns) -> Table<'a> {
    let table = Table::of(rows).show("COUNTERS", |row| labels::processes(&row.name));
    let ratios = usize::from(events.has_ipc()) + events.miss_rates().len();
    columns(table, events, SECTION_COLUMNS.saturating_sub(ratios), |row| &row.counters).done()
}

pub fn legend(events: &CounterColumns) -> &'static str {
    if events.is_scaled { SCALED } else { "" }
}

/// Adds the ratios, and the totals of the first `max_totals` events.
pub fn columns<'a, R>(
    table: Builder<'a, R>,
    events: &'a CounterColumns,
    max_totals: usize,
    counters: impl Fn(&'a R) -> &'a Counters + Copy + 'a,
) -> Builder<'a, R> {
    let mut table = table.show("IPC", move |row| counters(row).ipc.map(Cell::Ratio)).sparse();
    for (misses, accesses) in events.miss_rates() {
        let heading = escape_controls(misses).replace("-misses", "-miss%");
        table = table.show(&heading, move |row| {
            Some(Cell::Share(counters(row).count(misses)?, counters(row).count(accesses)?))
        });
    }
    for event in events.events.iter().take(max_totals) {
        let cell = if event.ends_with("-clock") { Cell::Dur } else { count };
        table =
            table.show(&escape_controls(event), move |row| counters(row).count(event).map(cell));
    }
    table
        .show("MEASURED", move |row| {
            let ratio = counters(row).running_ratio.filter(|&ratio| ratio < 1.0)?;
            Some(Cell::Share((ratio * 1000.0) as i64, 1000))
        })
        .sparse()
}

fn count(value: i64) -> Cell {
    Cell::Count(value.unsigned_abs())
}
