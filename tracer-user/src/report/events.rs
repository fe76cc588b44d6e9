//! The text table of events.

use crate::table::{Cell, Table};
use tracer_analysis::report::EventRow;

pub const NONE: &str = "there are no events here: no kill for lack of memory, no retransmit, and no \
                        hit of a --probe tracepoint:GROUP:NAME";

pub fn table<'a>(rows: &'a [EventRow], title: &str) -> Table<'a> {
    Table::of(rows)
        .show(title, |row| Cell::text(&row.name))
        .show("COMMAND", |row| row.comm.as_ref().map(Cell::text))
        .show("CONTAINER", |row| row.placement.label.as_ref().map(Cell::text))
        .sparse()
        .show("COUNT", |row| Cell::Count(row.events))
        .show("FIRST", |row| Cell::Dur(row.first))
        .show("LAST", |row| Cell::Dur(row.last))
        .show("FIELDS OF THE LAST", |row| row.fields.as_ref().map(Cell::text))
        .sparse()
        .done()
}
