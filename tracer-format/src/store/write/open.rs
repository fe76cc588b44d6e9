//! The tables of what is still open. Each is made with its first row.

use anyhow::Result;

use super::entries::remove_table;
use super::{TableWriter, Writer};
use crate::schema::{OpenCall, OpenWait, Rows, Sink, Table};
use crate::store::layout::is_open_table;

impl Writer {
    /// `changes` are the waits and calls that have come to be open since the last flush, and once
    /// more those that have ceased to be. Call it just before a flush.
    pub fn note_open(&mut self, changes: Rows) -> Result<()> {
        self.manifest.open_rows = true;
        self.accept_open(&Vec::from_iter(changes.waits.into_iter().map(OpenWait)))?;
        self.accept_open(&Vec::from_iter(changes.calls.into_iter().map(OpenCall)))
    }

    fn accept_open<T: Table>(&mut self, rows: &[T]) -> Result<()> {
        if !rows.is_empty() && self.tables.iter().all(|table| table.name() != T::INFO.name) {
            // It comes last: the row of what has ended is published before the news that it has.
            self.tables.push(TableWriter::create(&self.site, T::INFO, &self.manifest.trace_id)?);
        }
        self.accept(rows)
    }

    /// For a part that fails while its recorder goes on: those calls get their rows in a later one.
    pub fn forget_open_calls(&mut self) {
        self.tables.retain(|table| table.name() != OpenCall::INFO.name);
    }

    /// For a trace whose manifest no longer counts them. They stay if a reader may have listed them.
    pub(super) fn remove_open_tables(&mut self) {
        let root = self.site.root();
        for table in self.tables.extract_if(.., |table| is_open_table(table.name())) {
            if !root.is_pinned() {
                let _ = remove_table(root, table.name());
            }
        }
    }
}
