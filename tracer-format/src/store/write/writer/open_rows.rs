//! Writes the tables of open rows, such as `open_waits`, from which a reader recovers the rows that
//! a killed recorder never ended. Each table is created when it gets its first row.

use anyhow::Result;

use super::Writer;
use crate::schema::{AsyncOpenWait, OpenCall, OpenRequest, OpenWait, Rows, Sink, Table};
use crate::store::layout::{is_open_table, is_open_whole_table};
use crate::store::write::entries::remove_table;
use crate::store::write::table::TableWriter;

impl Writer {
    /// Records the rows that have opened since the last flush, and repeats the rows of
    /// those that have closed. Call it just before a flush.
    pub fn note_open(&mut self, changes: Rows) -> Result<()> {
        self.manifest.open_rows = true;
        self.accept_open(&Vec::from_iter(changes.waits.into_iter().map(OpenWait)))?;
        self.accept_open(&Vec::from_iter(changes.async_waits.into_iter().map(AsyncOpenWait)))?;
        self.accept_open(&Vec::from_iter(changes.calls.into_iter().map(OpenCall)))?;
        self.accept_open(&Vec::from_iter(changes.requests.into_iter().map(OpenRequest)))
    }

    fn accept_open<T: Table>(&mut self, rows: &[T]) -> Result<()> {
        if !rows.is_empty() && self.tables.iter().all(|table| table.name() != T::INFO.name) {
            // This table is published last, so that a row that has ended is visible before the note
            // that it is no longer open.
            self.tables.push(TableWriter::create(
                &self.output_dir,
                T::INFO,
                &self.manifest.trace_id,
            )?);
        }
        self.accept(rows)
    }

    /// Leaves the open calls and requests out of a part that fails while its recorder continues.
    /// They get their rows in a later part.
    pub fn forget_open_whole_rows(&mut self) {
        self.tables.retain(|table| !is_open_whole_table(table.name()));
    }

    /// Removes the tables of open rows, once the manifest no longer counts them. They stay if a
    /// reader may have listed them.
    pub(super) fn remove_open_tables(&mut self) {
        let root = self.output_dir.root();
        for table in self.tables.extract_if(.., |table| is_open_table(table.name())) {
            if !root.is_pinned() {
                let _ = remove_table(root, table.name());
            }
        }
    }
}
