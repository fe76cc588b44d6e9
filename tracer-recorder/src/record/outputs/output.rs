//! The interface that every output implements, and what all of them are given.

use anyhow::Result;
use tracer_format::excerpt::{Catalog, Cut};
use tracer_format::schema::{self, Classes, Nanos, Rows};
use tracer_format::store::Cost;

use crate::kernel::clock;
use crate::model::Model;
use crate::record::manifest::ManifestTemplate;
use crate::record::notice::Events;
use crate::record::progress::Progress;

/// The free space is checked at each flush, and whenever a trace has grown by this much.
pub const BYTES_PER_SPACE_CHECK: u64 = 1 << 20;

/// The totals of the recording so far, which go into a manifest.
#[derive(Clone, Copy)]
pub struct RecordingTotals {
    pub cost: Cost,
    /// The classes that have ever been enabled.
    pub classes: Classes,
    pub last_id: i64,
}

/// A destination for rows. After an error, only [`Self::fail`] or [`Self::discard`] is called.
pub trait Output: Send {
    /// Takes `rows`, which are all that were made up to `now`.
    fn take(&mut self, rows: &Rows, now: Nanos, catalog: &Catalog) -> Result<()>;

    /// Is called at each heartbeat and before each flush, when the output has every row that has
    /// ended.
    fn heartbeat(&mut self, _: &mut Model, _: &Catalog) -> Result<()> {
        Ok(())
    }

    /// Is called when the recording stops, just before its open waits and calls are cut.
    fn stopping(&mut self, _: &mut Model, _: &Catalog) {}

    /// Is called before a flush, to store what is open now in case that flush is the last.
    fn note_open(&mut self, _: &mut Model, _: &Catalog) -> Result<()> {
        Ok(())
    }

    /// Makes the rows readable. The output has every row that has ended by `until`.
    fn flush(&mut self, _until: Nanos, _: &RecordingTotals) -> Result<()> {
        Ok(())
    }

    /// Is called when `tracer ctl snapshot` asks for an incident.
    fn snapshot(&mut self, _: Nanos) {}

    /// Returns when this output wants the next cut.
    fn due(&self) -> Option<Nanos> {
        None
    }

    /// Replaces [`Self::take`] for the rows that were buffered during a cut. Another output may
    /// have asked for that cut.
    fn cut(&mut self, cut: &Cut, now: Nanos, catalog: &Catalog, _: &RecordingTotals) -> Result<()> {
        self.take(&cut.buffered, now, catalog)
    }

    /// Completes the output. The recording ends with a cut that leaves nothing open.
    fn finish(&mut self, end: &Cut, catalog: &Catalog, totals: &RecordingTotals) -> Result<()>;

    fn fail(&mut self, _cause: &str) {}

    /// Removes what the output has created, because the recording never got under way.
    fn discard(self: Box<Self>) {}

    fn report(&mut self, _: &mut Progress) {}
}

/// What every trace of a recording has in common.
#[derive(Clone)]
pub struct Origin {
    pub header: schema::Trace,
    pub manifest: ManifestTemplate,
    /// The classes that are enabled at the start.
    pub classes: Classes,
    pub events: Events,
}

impl Origin {
    pub fn header_at(&self, ts: Nanos) -> schema::Trace {
        schema::Trace { ts, ..self.header.clone() }
    }
}

pub fn nanos(duration: std::time::Duration) -> Nanos {
    // The cap keeps sums of times and durations from overflowing.
    clock::nanos(duration).min(1 << 61) as Nanos
}
