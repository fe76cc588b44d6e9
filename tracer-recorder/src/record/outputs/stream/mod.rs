//! The output for `--stream`, which writes rows to standard output as JSON.
//!
//! The model's thread queues rows, and the thread in `pipe` writes them. The model must never wait
//! for the reader, so rows that do not fit in the queue are dropped and reported as a gap.

mod dropped;
mod pipe;
mod queue;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::Result;
use crossbeam_channel::Sender;
use tokio::sync::oneshot;
use tracer_format::excerpt::{Catalog, Cut, Excerpt};
use tracer_format::schema::{Nanos, Referenced, Rows};

use super::output::{Origin, Output, RecordingTotals};
use crate::record::progress::Progress;
use crate::record::threads::spawn;
use dropped::Dropped;
use queue::{Batch, Queue};

/// Roughly how much memory the rows that wait for the reader may take.
const QUEUE_BYTES: usize = 8 << 20;

pub struct Stream {
    batches: Option<Sender<Batch>>,
    queue: Arc<Queue>,
    excerpt: Excerpt,
    dropped: Dropped,
    dropped_in_all: u64,
    /// The time up to which rows have been sent or dropped.
    until: Nanos,
}

/// The stream after the recording has ended.
pub struct Draining {
    queue: Arc<Queue>,
    /// Completes when all is written or the reader has gone, with how many rows were only counted.
    pub done: oneshot::Receiver<Result<u64>>,
}

impl Draining {
    pub fn stop_waiting(&self) {
        self.queue.count_only.store(true, Relaxed);
    }
}

impl Stream {
    pub fn start(trace_id: String, origin: &Origin) -> Result<(Self, Draining)> {
        let ((batches, taken), queue) = (crossbeam_channel::unbounded(), Arc::<Queue>::default());
        let (finished, done) = oneshot::channel();
        let header = Rows { traces: vec![origin.header.clone()], ..Rows::default() };
        batches.send(Batch {
            dropped: Dropped::default(),
            rows: header,
            bytes: 0,
            until: origin.header.ts,
        })?;
        let shared = queue.clone();
        let events = origin.events.clone();
        spawn("tracer-stream", 0, move || {
            let _ = finished.send(pipe::write(&trace_id, &taken, &shared));
            events.stop();
        })?;
        let stream = Self {
            batches: Some(batches),
            queue: queue.clone(),
            excerpt: Excerpt::default(),
            dropped: Dropped::default(),
            dropped_in_all: 0,
            until: origin.header.ts,
        };
        Ok((stream, Draining { queue, done }))
    }

    fn send(&mut self, rows: Rows) {
        let batch = Batch {
            dropped: std::mem::take(&mut self.dropped),
            bytes: weight(&rows),
            rows,
            until: self.until,
        };
        self.queue.bytes.fetch_add(batch.bytes, Relaxed);
        let _ = self.batches.as_ref().map(|batches| batches.send(batch).is_ok());
    }
}

/// Estimates the memory of the rows. A row takes about 128 bytes, besides its arguments or frames.
fn weight(rows: &Rows) -> usize {
    let words = rows.execs.iter().flat_map(|exec| exec.argv.iter().flatten());
    let frames: usize = rows.stacks.iter().map(|stack| 24 * stack.frame_ids.len()).sum();
    size_of::<Batch>()
        + 128 * rows.count()
        + frames
        + words.map(|word| 32 + word.len()).sum::<usize>()
}

impl Output for Stream {
    fn take(&mut self, rows: &Rows, now: Nanos, catalog: &Catalog) -> Result<()> {
        let since = std::mem::replace(&mut self.until, now);
        // A reader that is behind must first catch up by half, or every other batch would be a gap.
        let room = if self.dropped.is_empty() { QUEUE_BYTES } else { QUEUE_BYTES / 2 };
        if self.queue.bytes.load(Relaxed) > room {
            self.dropped_in_all += self.dropped.add(rows, since..now);
        } else if rows.count() > 0 || !self.dropped.is_empty() {
            let mut rows = rows.clone();
            self.excerpt.complete(&mut rows, Referenced::default(), catalog);
            self.send(rows);
        }
        Ok(())
    }

    fn finish(&mut self, _: &Cut, _: &Catalog, _: &RecordingTotals) -> Result<()> {
        self.send(Rows::default());
        self.batches = None;
        Ok(())
    }

    fn report(&mut self, progress: &mut Progress) {
        progress.unstreamed = self.dropped_in_all;
    }
}
