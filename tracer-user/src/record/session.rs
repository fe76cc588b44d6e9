//! The two threads of a running recording, from their start to their end.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{Builder, JoinHandle};

use anyhow::{Context, Result, anyhow};
use serde_json::json;
use tokio::sync::watch;

use super::Options;
use super::pipeline::{Pipeline, Progress};
use super::system::System;
use crate::capture::{self, Capture};
use crate::containers::Containers;
use crate::kernel::proc::Machine;
use crate::kernel::{self, Event, Handle, Tap, clock, proc};
use crate::model::{self, Model, Probed, SampledEvent, Worth};
use crate::schema::{self, Name, Nanos};
use crate::store::{Cost, Description, Destination, Writer};
use crate::symbols::{Patience, Symbols};

pub struct Session {
    pub start: u64,
    pub tap: Handle,
    /// Closes if the pipeline ends, which before [`Session::stop`] is a failure.
    pub progress: watch::Receiver<Progress>,
    stop: Arc<AtomicBool>,
    capture: JoinHandle<Result<()>>,
    pipeline: JoinHandle<(Pipeline, Result<Option<Nanos>>)>,
}

pub struct Finished {
    pub dur: Nanos,
    pub progress: Progress,
    pub cost: Cost,
}

impl Session {
    pub fn start(
        options: &Options,
        mut tap: Tap,
        probed: Probed,
        command_pid: Option<u32>,
        destination: Destination,
    ) -> Result<Self> {
        let machine = proc::machine();
        let crowded = Arc::new(AtomicBool::new(false));
        let unless_crowded = Patience::UnlessHurried(crowded.clone());
        let patience = options.file_timeout.map_or(unless_crowded, Patience::Always);
        let model = new_model(options, &tap, probed, &machine, patience);
        let features = tap.features.iter().map(|(need, feature)| {
            let detail = feature
                .as_ref()
                .err()
                .map_or(need.gives().into(), |cause| format!("{cause}: {}", need.cost()));
            (need.name().to_owned(), json!({ "available": feature.is_ok(), "detail": detail }))
        });
        let description = Description {
            settings: options.settings(tap.sampling(), tap.ring_size, command_pid),
            features: features.collect(),
        };

        let (cpus, handle, start) = (tap.online_cpus(), tap.handle(), tap.start()?);
        let header = header(options, machine, start, cpus)?;
        let (pool, packs) = capture::pool(cpus, crowded);
        let capture = Capture::new(tap, pool, options.flush_interval);
        let stop = Arc::new(AtomicBool::new(false));
        let stopped = stop.clone();
        let capture = spawn("tracer-capture", 20, move || capture.run(&stopped))?;

        // The rings are being drained meanwhile: replacing a large trace takes a while.
        let writer = Writer::create(destination, header, description)?;
        let mut pipeline = Pipeline { model, writer, progress: Progress::default() };
        let (watchers, progress) = watch::channel(Progress::default());
        let pipeline = spawn("tracer-model", 10, move || {
            let end = pipeline.run(packs, &watchers);
            (pipeline, end)
        })?;
        Ok(Self { start, tap: handle, progress, stop, capture, pipeline })
    }

    /// Ends the trace here. The threads go on until all is written.
    pub fn stop(&self) {
        self.stop.store(true, Ordering::Relaxed);
        self.tap.wake();
    }

    /// Completes the trace, or marks it as failed.
    pub fn finish(self) -> Result<Finished> {
        self.stop();
        let (mut pipeline, end) = join(self.pipeline)?;
        let cost = pipeline.cost();
        let finished = end.and_then(|end| {
            end.map(|end| pipeline.writer.finish(end, &cost).map(|()| end)).transpose()
        });
        let captured = join(self.capture).flatten();
        match finished.and_then(|end| {
            end.map_or_else(|| captured.and(Err(anyhow!("the capture ended early"))), Ok)
        }) {
            Ok(end) => {
                let progress = Progress { bytes: pipeline.writer.bytes(), ..pipeline.progress };
                Ok(Finished { dur: end - self.start as Nanos, progress, cost })
            }
            Err(error) if pipeline.progress.live => {
                pipeline.writer.fail(&format!("{error:#}"));
                Err(error.context("the recording failed; what was written before can be read"))
            }
            Err(error) => {
                pipeline.writer.discard();
                Err(error)
            }
        }
    }

    /// Removes the trace, of which nothing came.
    pub fn discard(self) {
        self.stop();
        if let Ok((pipeline, _)) = join(self.pipeline) {
            pipeline.writer.discard();
        }
    }
}

fn spawn<T: Send + 'static>(
    name: &str,
    urgency: i32,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<JoinHandle<T>> {
    let work = move || {
        kernel::hurry(urgency);
        work()
    };
    Builder::new().name(name.into()).spawn(work).context("cannot start a thread")
}

fn join<T>(thread: JoinHandle<T>) -> Result<T> {
    thread.join().map_err(|_| anyhow!("a thread of the recorder crashed; this is a bug"))
}

fn new_model(
    options: &Options,
    tap: &Tap,
    probed: Probed,
    machine: &Machine,
    patience: Patience,
) -> Model {
    let mut symbols = Symbols::new(patience.clone());
    if tap.sampling().is_some() || options.wait_stacks.is_some() {
        symbols.preload_kernel();
    }
    let events = tap.sampling().into_iter().flat_map(|sampling| &sampling.events);
    let config = model::Config {
        all: options.all,
        sched: options.sched,
        throttling: tap.sees_throttling(),
        argv: options.argv,
        wait_threshold: options
            .wait_stacks
            .map(|wait| clock::nanos(wait.threshold).min(Nanos::MAX as u64) as Nanos),
        page_size: machine.page_size,
        max_threads: model::MAX_THREADS,
        events: events
            .map(|event| SampledEvent { name: event.to_string().into(), worth: worth(event) })
            .collect(),
        counters: options.counters.iter().map(|event| event.to_string().into()).collect(),
        probed,
    };
    Model::new(config, Box::new(System::new(symbols, Containers::new(patience))))
}

fn worth(event: &Event) -> Worth {
    if event.is_clock() {
        return Worth::Nanos;
    }
    let speed = event.is_cycles().then(kernel::cycles_per_nano).flatten();
    speed.map_or(Worth::None, |per_nano| Worth::Cycles {
        per_nano,
        all_modes: *event == Event::cycles(),
    })
}

fn header(options: &Options, machine: Machine, start: u64, cpus: usize) -> Result<schema::Trace> {
    Ok(schema::Trace {
        ts: start as Nanos,
        recording_id: crate::store::random_id()?.into(),
        host: machine.host.into(),
        boot_id: machine.boot_id.map(Name::from),
        kernel: machine.kernel.into(),
        arch: std::env::consts::ARCH.into(),
        cpus: cpus as i32,
        labels: options.labels.clone(),
        tracer_version: env!("CARGO_PKG_VERSION").into(),
    })
}
