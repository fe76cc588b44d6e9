//! The outputs for the directory that `-o` names: a single trace, or the manifest of a series.

use std::io;

use anyhow::{Result, bail};

use super::{BYTES_PER_LOOK, Output, Standing};
use crate::model::Model;
use crate::record::settings::Settings;
use crate::record::{Events, Progress};
use tracer_format::excerpt::{Catalog, Cut, OpenRowTracker};
use tracer_format::schema::{Nanos, Rows};
use tracer_format::store::{Series, Writer};

/// Writes a single trace.
pub struct Plain {
    writer: Writer,
    settings: Settings,
    events: Events,
    unended: OpenRowTracker,
    /// The trace's size when the free space was last checked.
    looked_at: u64,
    /// The lack of space for which this output has asked the recording to end.
    shortage: Option<io::Error>,
}

impl Plain {
    pub fn new(writer: Writer, settings: Settings, events: Events) -> Self {
        let (unended, looked_at, shortage) = Default::default();
        Self { writer, settings, events, unended, looked_at, shortage }
    }

    /// Ends the recording while the disk still has space for its last rows, and for the traced
    /// programs.
    fn look_at_disk(&mut self) {
        self.looked_at = self.writer.bytes();
        if self.shortage.is_none() {
            self.shortage = self.writer.space().check(self.writer.usage()).err();
            self.shortage.iter().for_each(|_| self.events.stop());
        }
    }
}

impl Output for Plain {
    fn take(&mut self, rows: &Rows, _: Nanos, _: &Catalog) -> Result<()> {
        self.writer.append(rows)?;
        if self.writer.bytes() > self.looked_at + BYTES_PER_LOOK {
            self.look_at_disk();
        }
        Ok(())
    }

    fn note_open(&mut self, model: &mut Model, _: &Catalog) -> Result<()> {
        self.writer.note_open(self.unended.changes(model.unended()))
    }

    fn flush(&mut self, until: Nanos, standing: &Standing) -> Result<()> {
        self.writer.set_settings(self.settings.of(standing.classes));
        self.writer.flush(until, &standing.cost).map(|()| self.look_at_disk())
    }

    fn finish(&mut self, end: &Cut, _: &Catalog, standing: &Standing) -> Result<()> {
        self.writer.set_settings(self.settings.of(standing.classes));
        let Some(shortage) = self.shortage.take() else {
            return self.writer.finish(end.ts, &standing.cost);
        };
        self.writer.note_open(self.unended.changes(Rows::default()))?;
        self.writer.flush(end.ts, &standing.cost)?;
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
    pub settings: Settings,
}

impl Output for Directory {
    fn take(&mut self, _: &Rows, _: Nanos, _: &Catalog) -> Result<()> {
        Ok(())
    }

    fn flush(&mut self, until: Nanos, standing: &Standing) -> Result<()> {
        self.series.writer.set_settings(self.settings.of(standing.classes));
        self.series.flush(until, &standing.cost, standing.last_id)
    }

    fn finish(&mut self, end: &Cut, _: &Catalog, standing: &Standing) -> Result<()> {
        self.series.writer.set_settings(self.settings.of(standing.classes));
        self.series.finish(end.ts, &standing.cost, standing.last_id)
    }

    fn fail(&mut self, cause: &str) {
        self.series.fail(cause);
    }

    fn discard(self: Box<Self>) {
        self.series.discard();
    }
}
