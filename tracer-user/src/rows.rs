//! The flags that say how to print rows, and printing a table by them.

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
    /// If one was given.
    pub fn limit(&self) -> Option<usize> {
        self.limit.map(|rows| if rows == 0 { usize::MAX } else { rows })
    }

    /// Prints the first rows as JSON or CSV, or else as `table`, which has the same rows.
    /// Returns a note on the rows left out, if the format has no place for it.
    pub fn print_rows<R: Serialize + Default>(
        &self,
        rows: &[R],
        table: Table,
        out: &mut dyn Write,
    ) -> Result<Option<String>> {
        if self.format == Format::Table {
            return self.print(table, out);
        }
        let shown = &rows[..rows.len().min(self.limit().unwrap_or(usize::MAX))];
        table::write_rows(self.format, shown, out)?;
        Ok(omission_note(shown.len(), rows.len()))
    }

    /// Returns a note on the rows left out, if the format has no place for it.
    pub fn print(&self, mut table: Table, out: &mut dyn Write) -> Result<Option<String>> {
        let default = if self.format == Format::Table { DEFAULT_ROWS } else { usize::MAX };
        table.limit(self.limit().unwrap_or(default));
        let mut cut = omission_note(table.shown().count(), table.rows());
        table.write(self.format, out, output::terminal_width().unwrap_or(usize::MAX))?;
        if let Some(cut) = cut.take_if(|_| self.format == Format::Table) {
            writeln!(out, "({cut})")?;
        }
        Ok(cut)
    }
}

fn omission_note(shown: usize, all: usize) -> Option<String> {
    let count = |rows: usize| units::count(rows as u64);
    (shown < all).then(|| format!("{} of {} rows shown; -n 0 shows all", count(shown), count(all)))
}
