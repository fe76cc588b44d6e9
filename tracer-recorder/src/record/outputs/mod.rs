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
mod eviction_backoff;
mod incident_writer;
mod incidents;
mod json;
mod outage;
mod output;
mod part;
mod parts;
mod plain;
mod retention;
mod retention_thread;
mod stream;
mod view;

use std::os::unix::net::UnixListener;

use anyhow::Result;
use tokio::sync::watch;
use tracer_format::store::{Destination, Role, Series, SeriesStore, Socket, Writer};

use super::options::Options;
use crate::flight::Rules;
use eviction::Eviction;
use incident_writer::IncidentWriter;

pub use incident_writer::Written;
pub use output::{Origin, Output, RecordingTotals};
pub use stream::Draining;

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
        let description = origin.manifest.describe(origin.classes, Role::default());
        let manifest = origin.manifest.clone();
        let mut trace_id = String::new();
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
                self.outputs.push(Box::new(plain::Directory { series, manifest }));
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
                    let writer =
                        IncidentWriter::new(options, series_store, eviction, origin.clone());
                    let (incidents, written) =
                        incidents::Incidents::new(options, rules, origin.header.ts, writer);
                    self.outputs.insert(0, Box::new(incidents));
                    self.incidents = Some(written);
                }
            }
            Some(destination) => {
                let writer = Writer::create(destination, origin.header.clone(), description)?;
                (trace_id, self.socket) = (writer.id().into(), Some(writer.listen()));
                self.outputs.push(Box::new(plain::Plain::new(
                    writer,
                    manifest,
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
