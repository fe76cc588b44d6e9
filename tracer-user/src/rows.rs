//! The flags that say how to print rows, and printing a table by them.

use std::io::Write;

use anyhow::Result;

use super::table::{Format, Table};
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

    /// Returns a note on the rows left out, if the format has no place for it.
    pub fn print(&self, mut table: Table, out: &mut dyn Write) -> Result<Option<String>> {
        let default = if self.format == Format::Table { DEFAULT_ROWS } else { usize::MAX };
        table.limit(self.limit().unwrap_or(default));
        let (shown, rows) = (table.shown().count() as u64, table.rows() as u64);
        let mut cut = (shown < rows).then(|| {
            format!("{} of {} rows shown; -n 0 shows all", units::count(shown), units::count(rows))
        });
        table.write(self.format, out, output::terminal_width().unwrap_or(usize::MAX))?;
        if let Some(cut) = cut.take_if(|_| self.format == Format::Table) {
            writeln!(out, "({cut})")?;
        }
        Ok(cut)
    }
}
