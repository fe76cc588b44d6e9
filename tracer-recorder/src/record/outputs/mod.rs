//! The places where the model's rows go. Each implements [`Output`], and the pipeline calls them
//! all.
//!
//! `plain` writes one trace. A *series* is a directory with `parts` of a continuous recording,
//! `incidents` of the flight recorder, or both; the other files keep it within its limits and the
//! disk's. `stream` writes JSON to standard output, and `view` feeds `tracer top`.
//!
//! [`open`] creates the outputs that the options ask for. They see rows, never records, and leave
//! the file format to `tracer-format`.

mod eviction;
mod futility;
mod incidents;
mod janitor;
mod json;
mod outage;
mod part;
mod parts;
mod plain;
mod retention;
mod scribe;
mod stream;
mod view;

use std::os::unix::net::UnixListener;

use anyhow::Result;
pub use scribe::Written;
pub use stream::Draining;
use tokio::sync::watch;

use self::eviction::Eviction;
use super::settings::Settings;
use super::{Events, Options, Progress};
use crate::flight::Rules;
use crate::kernel::clock;
use crate::model::Model;
use tracer_format::excerpt::{Catalog, Cut};
use tracer_format::schema::{self, Classes, Nanos, Rows};
use tracer_format::store::{Cost, Destination, Role, Series, SeriesStore, Socket, Writer};

/// The free space is checked at each flush, and whenever a trace has grown by this much.
const BYTES_PER_LOOK: u64 = 1 << 20;

/// The totals of the recording so far, which go into a manifest.
#[derive(Clone, Copy)]
pub struct Standing {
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
    fn pulse(&mut self, _: &mut Model, _: &Catalog) -> Result<()> {
        Ok(())
    }

    /// Is called when the recording stops, just before its open waits and calls are cut.
    fn stopping(&mut self, _: &mut Model, _: &Catalog) {}

    /// Is called before a flush, to store what is open now in case that flush is the last.
    fn note_open(&mut self, _: &mut Model, _: &Catalog) -> Result<()> {
        Ok(())
    }

    /// Makes the rows readable. The output has every row that has ended by `until`.
    fn flush(&mut self, _until: Nanos, _: &Standing) -> Result<()> {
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
    fn cut(&mut self, cut: &Cut, now: Nanos, catalog: &Catalog, _: &Standing) -> Result<()> {
        self.take(&cut.held, now, catalog)
    }

    /// Completes the output. The recording ends with a cut that leaves nothing open.
    fn finish(&mut self, end: &Cut, catalog: &Catalog, standing: &Standing) -> Result<()>;

    fn fail(&mut self, _cause: &str) {}

    /// Removes what the output has created, because the recording never got under way.
    fn discard(self: Box<Self>) {}

    fn report(&mut self, _: &mut Progress) {}
}

/// What every trace of a recording has in common.
#[derive(Clone)]
pub struct Origin {
    pub header: schema::Trace,
    pub settings: Settings,
    /// The classes that are enabled at the start.
    pub classes: Classes,
    pub events: Events,
}

impl Origin {
    fn header_at(&self, ts: Nanos) -> schema::Trace {
        schema::Trace { ts, ..self.header.clone() }
    }
}

/// The outputs of a recording, and what other threads need of them.
#[derive(Default)]
pub struct Opened {
    /// The outputs, in the order in which they are flushed.
    pub outputs: Vec<Box<dyn Output>>,
    /// The highest id of an earlier recording in the series. The model's ids continue from it.
    pub last_id: i64,
    pub socket: Option<Result<(Socket, UnixListener)>>,
    pub incidents: Option<watch::Receiver<Written>>,
    pub stream: Option<Draining>,
}

pub fn open(
    options: &Options,
    destination: Option<Destination>,
    origin: &Origin,
    rules: Rules,
) -> Result<Opened> {
    let mut opened = Opened::default();
    match opened.add_all(options, destination, origin, rules) {
        Ok(()) => Ok(opened),
        Err(error) => {
            opened.socket = None;
            opened.outputs.into_iter().for_each(Output::discard);
            Err(error)
        }
    }
}

impl Opened {
    fn add_all(
        &mut self,
        options: &Options,
        destination: Option<Destination>,
        origin: &Origin,
        rules: Rules,
    ) -> Result<()> {
        let description = origin.settings.describe(origin.classes, Role::default());
        let (settings, mut trace_id) = (origin.settings.clone(), String::new());
        match destination {
            Some(destination) if options.is_series() => {
                let eviction = Eviction::new(options, origin.events.clone());
                let of_parts = eviction.of_parts();
                let at_start = if options.parts.is_some() { &of_parts } else { &eviction };
                let make_room =
                    |series_store: &SeriesStore| at_start.make_room_to_start(series_store);
                let series = Series::open(destination, origin.header.ts, description, make_room)?;
                let series_store = series.series_store.clone();
                (self.last_id, self.socket) = (series.last_id(), Some(series.writer.listen()));
                trace_id.clone_from(&series_store.series_id);
                // The series' manifest says that the other outputs' rows are published, so it is
                // flushed last.
                self.outputs.push(Box::new(plain::Directory { series, settings }));
                if let Some(options) = options.parts {
                    let parts = parts::Parts::start(
                        options,
                        series_store.clone(),
                        of_parts,
                        origin.clone(),
                    )?;
                    self.outputs.insert(0, Box::new(parts));
                }
                if let Some(options) = &options.flight {
                    let scribe =
                        scribe::Scribe::new(options, series_store, eviction, origin.clone());
                    let (incidents, written) =
                        incidents::Incidents::new(options, rules, origin.header.ts, scribe);
                    self.outputs.insert(0, Box::new(incidents));
                    self.incidents = Some(written);
                }
            }
            Some(destination) => {
                let writer = Writer::create(destination, origin.header.clone(), description)?;
                (trace_id, self.socket) = (writer.id().into(), Some(writer.listen()));
                self.outputs.push(Box::new(plain::Plain::new(
                    writer,
                    settings,
                    origin.events.clone(),
                )));
            }
            None => {}
        }
        if options.stream {
            let (stream, draining) = stream::Stream::start(trace_id, origin)?;
            self.outputs.push(Box::new(stream));
            self.stream = Some(draining);
        }
        if let Some(options) = &options.view {
            self.outputs.push(Box::new(view::View::new(options, origin.clone())));
        }
        Ok(())
    }
}

fn nanos(duration: std::time::Duration) -> Nanos {
    // The cap keeps sums of times and durations from overflowing.
    clock::nanos(duration).min(1 << 61) as Nanos
}
