//! Copies a trace. The copy keeps the `trace_id` of the original.

use anyhow::{Result, ensure};

use super::{FileLayout, Writer};
use crate::schema::{self, Rows, Sink, Table, WholeWait};
use crate::store::read::Trace;
use crate::store::write::destination::Destination;
use crate::store::write::edit::{Edit, edited};

/// The number of rows that are in memory at a time, besides those that the writer buffers.
const BATCH_ROWS: usize = 1024;

impl Writer {
    /// Copies `trace`, except that a table that has rows in `replaced` gets those instead.
    pub fn copy(trace: &Trace, destination: Destination, replaced: &Rows) -> Result<()> {
        Self::copy_as(FileLayout::Rolling, trace, destination, replaced, &mut ())
    }

    /// Copies `trace` with one file per table.
    pub fn compact(trace: &Trace, destination: Destination) -> Result<()> {
        Self::copy_as(FileLayout::Compact, trace, destination, &Rows::default(), &mut ())
    }

    pub(super) fn copy_as(
        layout: FileLayout,
        trace: &Trace,
        destination: Destination,
        replaced: &Rows,
        edit: &mut impl Edit,
    ) -> Result<()> {
        let manifest = &edited(trace.manifest(), edit)?;
        let header = edit.rows(vec![trace.header().clone()])?.remove(0);
        ensure!(
            !manifest.trace_id.is_empty(),
            "the manifest has no trace_id, which the copy needs; add the one that is in the traces table"
        );
        // Verify first, so that a trace at `destination` is not deleted for a copy that cannot be
        // made.
        trace.verify()?;
        let mut writer = Self::with_manifest(destination, header, manifest.clone(), layout, true)?;
        let mut copy = Copier { trace, writer: &mut writer, edit };
        let copied = (replaced.write_to(&mut copy))
            .and_then(|()| copy.accept::<WholeWait>(&[]))
            .and_then(|()| writer.seal(manifest.complete_until, &manifest.cost));
        if copied.is_err() {
            writer.discard();
        }
        copied
    }
}

/// Is handed each table of the replacement rows in turn. It writes those rows, or else the table of
/// `trace`.
struct Copier<'a, E> {
    trace: &'a Trace,
    writer: &'a mut Writer,
    edit: &'a mut E,
}

impl<E: Edit> Sink for Copier<'_, E> {
    fn accept<T: Table>(&mut self, replaced: &[T]) -> Result<()> {
        if !replaced.is_empty() || T::INFO.name == schema::Trace::INFO.name {
            return self.writer.accept(replaced);
        }
        let mut rows = self.trace.rows::<T>(None).peekable();
        while rows.peek().is_some() {
            let batch: Vec<T> = rows.by_ref().take(BATCH_ROWS).collect::<Result<_>>()?;
            self.writer.accept(&self.edit.rows(batch)?)?;
            self.writer.append(&Rows::default())?;
        }
        Ok(())
    }
}
