//! The tables of what is still open. Each is made with its first row.

use anyhow::Result;

use super::entries::remove_table;
use super::{TableWriter, Writer};
use crate::schema::{OpenCall, OpenWait, Rows, Sink, Table};

impl Writer {
    /// `changes` are the waits and calls that have come to be open since the last flush, and once
    /// more those that have ceased to be. Call it just before a flush.
    pub fn note_open(&mut self, changes: Rows) -> Result<()> {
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
        self.remove_open_tables(|name| name == OpenCall::INFO.name);
    }

    /// They stay on disk if a reader may have listed them.
    pub(super) fn remove_open_tables(&mut self, is_chosen: fn(&str) -> bool) {
        let root = self.site.root();
        for mut table in self.tables.extract_if(.., |table| is_chosen(table.name())) {
            table.abandon();
            if !root.is_pinned() {
                let _ = remove_table(root, table.name());
            }
        }
    }
}
