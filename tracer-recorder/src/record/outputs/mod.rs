//! Where the model's rows go: a trace or a directory of parts and incidents, a stream, a live view.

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

/// The free space is looked at with each flush, and whenever a trace has grown by this much.
const BYTES_PER_LOOK: u64 = 1 << 20;

/// How the recording stands, for a manifest.
#[derive(Clone, Copy)]
pub struct Standing {
    pub cost: Cost,
    /// Those that have been on.
    pub classes: Classes,
    pub last_id: i64,
}

/// After an error, only [`Self::fail`] or [`Self::discard`] is called.
pub trait Output: Send {
    /// `rows` are all that were made up to `now`.
    fn take(&mut self, rows: &Rows, now: Nanos, catalog: &Catalog) -> Result<()>;

    /// Every row that has ended is taken.
    fn pulse(&mut self, _: &mut Model, _: &Catalog) -> Result<()> {
        Ok(())
    }

    /// The recording ends here. Its open waits and calls are about to be cut.
    fn stopping(&mut self, _: &mut Model, _: &Catalog) {}

    /// A flush follows. What is open now is to be in the trace, should that flush be the last.
    fn note_open(&mut self, _: &mut Model, _: &Catalog) -> Result<()> {
        Ok(())
    }

    /// Every row that has ended is taken, and they are to be readable.
    fn flush(&mut self, _until: Nanos, _: &Standing) -> Result<()> {
        Ok(())
    }

    fn snapshot(&mut self, _: Nanos) {}

    /// When it wants a cut.
    fn due(&self) -> Option<Nanos> {
        None
    }

    /// Takes the place of [`Self::take`] for the rows that the cut holds. It may be another's.
    fn cut(&mut self, cut: &Cut, now: Nanos, catalog: &Catalog, _: &Standing) -> Result<()> {
        self.take(&cut.held, now, catalog)
    }

    /// The recording ends with a cut that leaves nothing open.
    fn finish(&mut self, end: &Cut, catalog: &Catalog, standing: &Standing) -> Result<()>;

    fn fail(&mut self, _cause: &str) {}

    /// Removes what it has made, of which nothing came.
    fn discard(self: Box<Self>) {}

    fn report(&mut self, _: &mut Progress) {}
}

/// What every trace of a recording has in common.
#[derive(Clone)]
pub struct Origin {
    pub header: schema::Trace,
    pub settings: Settings,
    /// At the start.
    pub classes: Classes,
    pub events: Events,
}

impl Origin {
    fn header_at(&self, ts: Nanos) -> schema::Trace {
        schema::Trace { ts, ..self.header.clone() }
    }
}

#[derive(Default)]
pub struct Opened {
    /// In the order in which they are flushed.
    pub outputs: Vec<Box<dyn Output>>,
    /// The model's ids go on from here.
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
                // Its manifest says that the others' rows are published, so it stays behind them.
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
    // Sums of times and durations then stay in range.
    clock::nanos(duration).min(1 << 61) as Nanos
}
