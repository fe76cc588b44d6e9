//! The outputs for the directory that `-o` names: a single trace, or the manifest of a series.

use std::io;

use anyhow::{Result, bail};
use tracer_format::excerpt::{Catalog, Cut, OpenRowTracker};
use tracer_format::schema::{Nanos, Rows};
use tracer_format::store::{Series, Writer};

use super::output::{BYTES_PER_SPACE_CHECK, Output, RecordingTotals};
use crate::model::Model;
use crate::record::manifest::ManifestTemplate;
use crate::record::notice::Events;
use crate::record::progress::Progress;

/// Writes a single trace.
pub struct Plain {
    writer: Writer,
    manifest: ManifestTemplate,
    events: Events,
    open_rows: OpenRowTracker,
    /// The trace's size when the free space was last checked.
    checked_at: u64,
    /// The lack of space for which this output has asked the recording to end.
    shortage: Option<io::Error>,
}

impl Plain {
    pub fn new(writer: Writer, manifest: ManifestTemplate, events: Events) -> Self {
        let (open_rows, checked_at, shortage) = Default::default();
        Self { writer, manifest, events, open_rows, checked_at, shortage }
    }

    /// Ends the recording while the disk still has space for its last rows, and for the traced
    /// programs.
    fn check_space(&mut self) {
        self.checked_at = self.writer.bytes();
        if self.shortage.is_none() {
            self.shortage = self.writer.space().check(self.writer.usage()).err();
            self.shortage.iter().for_each(|_| self.events.stop());
        }
    }
}

impl Output for Plain {
    fn take(&mut self, rows: &Rows, _: Nanos, _: &Catalog) -> Result<()> {
        self.writer.append(rows)?;
        if self.writer.bytes() > self.checked_at + BYTES_PER_SPACE_CHECK {
            self.check_space();
        }
        Ok(())
    }

    fn note_open(&mut self, model: &mut Model, _: &Catalog) -> Result<()> {
        self.writer.note_open(self.open_rows.changes(model.open_at_flush()))
    }

    fn flush(&mut self, until: Nanos, totals: &RecordingTotals) -> Result<()> {
        self.writer.set_settings(self.manifest.settings(totals.classes));
        self.writer.flush(until, &totals.cost).map(|()| self.check_space())
    }

    fn finish(&mut self, end: &Cut, _: &Catalog, totals: &RecordingTotals) -> Result<()> {
        self.writer.set_settings(self.manifest.settings(totals.classes));
        let Some(shortage) = self.shortage.take() else {
            return self.writer.finish(end.ts, &totals.cost);
        };
        self.writer.note_open(self.open_rows.changes(Rows::default()))?;
        self.writer.flush(end.ts, &totals.cost)?;
        bail!("{shortage}, so it ended early; free some, give -o another disk, or use --retain")
    }

    fn fail(&mut self, cause: &str) {
        self.writer.fail(cause);
    }

    fn discard(self: Box<Self>) {
        self.writer.discard();
    }

    fn report(&mut self, progress: &mut Progress) {
        progress.bytes = self.writer.bytes();
    }
}

/// Keeps the manifest of a series up to date. The rows go to its parts and incidents.
pub struct Directory {
    pub series: Series,
    pub manifest: ManifestTemplate,
}

impl Output for Directory {
    fn take(&mut self, _: &Rows, _: Nanos, _: &Catalog) -> Result<()> {
        Ok(())
    }

    fn flush(&mut self, until: Nanos, totals: &RecordingTotals) -> Result<()> {
        self.series.writer.set_settings(self.manifest.settings(totals.classes));
        self.series.flush(until, &totals.cost, totals.last_id)
    }

    fn finish(&mut self, end: &Cut, _: &Catalog, totals: &RecordingTotals) -> Result<()> {
        self.series.writer.set_settings(self.manifest.settings(totals.classes));
        self.series.finish(end.ts, &totals.cost, totals.last_id)
    }

    fn fail(&mut self, cause: &str) {
        self.series.fail(cause);
    }

    fn discard(self: Box<Self>) {
        self.series.discard();
    }
}
