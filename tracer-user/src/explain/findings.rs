//! The table of the stalls that stood out besides the one that is explained.

use std::io::Write;

use anyhow::Result;

use super::times::time_of_day;
use crate::output;
use crate::table::{Cell, Table};
use crate::units::duration;
use tracer_analysis::explain::Finding;

const DEFAULT_ROWS: usize = 5;

/// Returns a table of up to `limit` findings after the first.
pub fn other_stalls<'a>(findings: &'a [Finding], limit: usize) -> Table<'a> {
    table(findings.get(1..).unwrap_or_default(), limit)
}

fn table<'a>(findings: &'a [Finding], limit: usize) -> Table<'a> {
    let mut table = Table::of(findings)
        .show("OTHER STALLS", |row| row.time.map(time_of_day).map(Cell::Text))
        .show("FOR", |row| {
            Cell::Figure(format!("{}{}", if row.unfinished { "≥" } else { "" }, duration(row.dur)))
        })
        .show("THREAD", |row| Cell::Text(row.who()))
        .show("WAS", |row| Cell::text(&row.what))
        .done();
    table.limit(limit);
    table
}

pub fn write(findings: &[Finding], limit: Option<usize>, out: &mut dyn Write) -> Result<()> {
    let table =
        table(findings, limit.map_or(DEFAULT_ROWS, |n| if n == 0 { usize::MAX } else { n }));
    if table.rows() > 0 {
        writeln!(out)?;
        table.write_text(out, 0, output::terminal_width().unwrap_or(usize::MAX))?;
    }
    match table.rows() - table.shown().count() {
        0 => Ok(()),
        more => Ok(writeln!(out, "({more} more; -n 0 shows all, and --at explains one)")?),
    }
}
