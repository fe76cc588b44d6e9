//! The flags that choose the format and the number of rows, and printing rows accordingly.

use std::io::Write;

use anyhow::Result;
use serde::Serialize;

use super::table::{self, Format, Table};
use super::{output, units};

const DEFAULT_ROWS: usize = 25;

#[derive(clap::Args)]
pub struct RowsArgs {
    /// How to print
    #[arg(long, default_value = "table")]
    pub format: Format,

    /// Print this many rows, or all for 0 [default: 25 in a table, all in JSON and CSV]
    #[arg(short = 'n', long, value_name = "ROWS")]
    limit: Option<usize>,
}

impl RowsArgs {
    /// Returns the limit that `-n` gave, if it was given.
    pub fn limit(&self) -> Option<usize> {
        self.limit.map(|rows| if rows == 0 { usize::MAX } else { rows })
    }

    /// Returns the limit that `-n` gave, or else the default for the format.
    pub fn max_rows(&self) -> Option<usize> {
        self.limit().or((self.format == Format::Table).then_some(DEFAULT_ROWS))
    }

    /// Prints the first rows as JSON or CSV, or else as `table`, which has the same rows.
    /// Returns a note on the rows left out, if the format has no place for it.
    pub fn print_rows<R: Serialize + Default>(
        &self,
        rows: &[R],
        mut table: Table,
        out: &mut dyn Write,
    ) -> Result<Option<String>> {
        let shown = &rows[..rows.len().min(self.max_rows().unwrap_or(usize::MAX))];
        if self.format == Format::Table {
            table.limit(shown.len());
            return print_table(&table, out).map(|()| None);
        }
        table::write_rows(self.format, shown, out)?;
        Ok(omission_note(shown.len(), rows.len()))
    }
}

/// Prints a listing that has no limit: `table` as text, or else the same `rows` as JSON or CSV.
#[cfg(target_os = "linux")]
pub fn print_all<R: Serialize + Default>(
    format: Format,
    table: &Table,
    rows: impl Iterator<Item = R>,
    out: &mut dyn Write,
) -> Result<()> {
    match format {
        Format::Table if table.rows() == 0 => Ok(()),
        Format::Table => Ok(table.write_text(out, 0, usize::MAX)?),
        _ => Ok(table::write_rows_like(&R::default(), format, rows, out)?),
    }
}

/// Prints a text table, and below it a note on the rows left out. An empty table prints nothing.
pub fn print_table(table: &Table, out: &mut dyn Write) -> Result<()> {
    if table.rows() > 0 {
        table.write_text(out, 0, output::terminal_width().unwrap_or(usize::MAX))?;
    }
    if let Some(note) = omission_note(table.shown().count(), table.rows()) {
        writeln!(out, "({note})")?;
    }
    Ok(())
}

pub fn omission_note(shown: usize, all: usize) -> Option<String> {
    let count = |rows: usize| units::count(rows as u64);
    (shown < all).then(|| format!("{} of {} rows shown; -n 0 shows all", count(shown), count(all)))
}
