//! The text tables of async tasks' waits.

use crate::table::{Cell, Table};
use tracer_analysis::report::AsyncWaitRow;

pub const LEGEND: &str = "
QUEUED is time ready in the runtime's own queue. DELAY adds waits for a lock, a full channel or a collection.
Tasks that only wait for work are [idle], and are ranked by their time in the queue alone.
";

pub fn table(rows: &[AsyncWaitRow]) -> Table<'_> {
    Table::of(rows)
        .show("TASK", |row| Cell::function(&row.label))
        .show("SERVICE", service)
        .show("REASON", reason)
        .show("WAITS", |row| Cell::Count(row.waits))
        .show("DELAY", |row| Cell::Dur(row.delay_dur))
        .show("PARKED", |row| Cell::Dur(row.parked_dur))
        .show("QUEUED", |row| Cell::Dur(row.runq_dur))
        .show("LONGEST", |row| Cell::Dur(row.max_dur))
        .show("WHERE", |row| row.place.as_ref().map(Cell::text))
        .done()
}

pub fn section(rows: &[AsyncWaitRow]) -> Table<'_> {
    Table::of(rows)
        .show("WHERE TASKS WAITED", |row| Cell::function(row.place.as_ref().unwrap_or(&row.label)))
        .show("SERVICE", service)
        .show("REASON", reason)
        .show("WAITS", |row| Cell::Count(row.waits))
        .show("PARKED", |row| (!row.idle).then_some(Cell::Dur(row.parked_dur)))
        .show("QUEUED", |row| Cell::Dur(row.runq_dur))
        .done()
}

fn service(row: &AsyncWaitRow) -> Cell {
    let place = row.placement.label.as_ref().map(|container| format!(" in {container}"));
    Cell::Text(format!("{}{}", row.comm, place.unwrap_or_default()))
}

fn reason(row: &AsyncWaitRow) -> Cell {
    let is_vague = matches!(row.reason, Some("other" | "channel"));
    let reason = row.detail.as_deref().filter(|_| is_vague).or(row.reason).unwrap_or("unknown");
    Cell::Text(format!("{reason}{}", if row.idle { " [idle]" } else { "" }))
}
