//! Encodes row groups on the writer's own thread or, at high row rates, on a small pool of threads.

use std::thread;

use anyhow::Result;
use crossbeam_channel::{Receiver, Sender, bounded};

use super::chunk::Encoder;
use super::group::{Encoded, Group};

/// Encoding is about half of a recording's work, so more threads would have nothing to do.
const MAX_THREADS: usize = 4;

/// Receives a row group once it is encoded. The channel closes without a result if the encoding
/// thread crashed.
pub(crate) type PendingGroup = Receiver<Result<Encoded>>;
type Job = (Group, Sender<Result<Encoded>>);

pub(crate) struct Encoders {
    own: Encoder,
    /// This channel has no capacity, so only an idle thread can take a job. Dropping it ends the
    /// threads.
    jobs: (Sender<Job>, Receiver<Job>),
    threads: usize,
}

impl Encoders {
    pub(crate) fn new() -> Result<Self> {
        Ok(Self { own: Encoder::new()?, jobs: bounded(0), threads: 0 })
    }

    /// With `in_parallel`, the group goes to an idle thread, or to a new one if there is a spare
    /// core. Otherwise it is encoded before this returns.
    pub(crate) fn encode(&mut self, group: Group, in_parallel: bool) -> PendingGroup {
        let (done, pending) = bounded(1);
        let mut job = Some((group, done));
        if in_parallel {
            job = job.and_then(|job| self.jobs.0.try_send(job).err()).map(|back| back.into_inner());
            if let Some(job) = job.take_if(|_| self.add_thread()) {
                let _ = self.jobs.0.send(job);
            }
        }
        if let Some((group, done)) = job {
            let _ = done.send(group.encode(&mut self.own));
        }
        pending
    }

    /// Starts another thread if the limits allow it, and returns whether it did.
    fn add_thread(&mut self) -> bool {
        static SPARE_CORES: std::sync::LazyLock<usize> = std::sync::LazyLock::new(|| {
            thread::available_parallelism().map_or(0, |cores| cores.get() - 1)
        });
        let wanted = self.threads < SPARE_CORES.min(MAX_THREADS);
        let Some(Ok(mut encoder)) = wanted.then(Encoder::new) else { return false };
        let jobs = self.jobs.1.clone();
        let work = move || {
            jobs.iter().for_each(|(group, done)| drop(done.send(group.encode(&mut encoder))));
        };
        let started = thread::Builder::new().name("tracer-encode".into()).spawn(work).is_ok();
        self.threads += usize::from(started);
        started
    }
}
