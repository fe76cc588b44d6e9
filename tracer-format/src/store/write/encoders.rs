//! Who encodes a row group: the writer's own thread or, when rows come fast, one of a few others.

use std::thread;

use anyhow::Result;
use crossbeam_channel::{Receiver, Sender, bounded};

use super::chunk::Encoder;
use super::group::{Encoded, Group};

/// Encoding is about half of a recording's work, so more would have nothing to do.
const MOST_THREADS: usize = 4;

/// Closes without a result if its thread crashed.
pub type Promise = Receiver<Result<Encoded>>;
type Job = (Group, Sender<Result<Encoded>>);

pub struct Encoders {
    own: Encoder,
    /// It holds nothing, so a job is taken only by a thread that is idle. Dropping it ends them.
    jobs: (Sender<Job>, Receiver<Job>),
    threads: usize,
}

impl Encoders {
    pub fn new() -> Result<Self> {
        Ok(Self { own: Encoder::new()?, jobs: bounded(0), threads: 0 })
    }

    /// In a `rush` it goes to an idle thread or a new one, if there is a core for that.
    pub fn encode(&mut self, group: Group, rush: bool) -> Promise {
        let (done, promise) = bounded(1);
        let mut job = Some((group, done));
        if rush {
            job = job.and_then(|job| self.jobs.0.try_send(job).err()).map(|back| back.into_inner());
            if let Some(job) = job.take_if(|_| self.add_thread()) {
                let _ = self.jobs.0.send(job);
            }
        }
        if let Some((group, done)) = job {
            let _ = done.send(group.encode(&mut self.own));
        }
        promise
    }

    fn add_thread(&mut self) -> bool {
        static SPARE_CORES: std::sync::LazyLock<usize> = std::sync::LazyLock::new(|| {
            thread::available_parallelism().map_or(0, |cores| cores.get() - 1)
        });
        let wanted = self.threads < SPARE_CORES.min(MOST_THREADS);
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
