//! Starts and ends the two threads of a running recording: the capture loop and the pipeline.

use std::os::unix::net::UnixListener;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::{Result, anyhow};
use tokio::sync::watch;
use tracer_format::schema::{Nanos, OptionalClass};
use tracer_format::store::{Cost, Destination, Socket};
use tracer_symbols::Symbols;
use tracer_symbols::untrusted::TimeoutPolicy;

use super::capture_loop::CaptureLoop;
use super::commands::{CommandSender, SessionCommand};
use super::manifest::ManifestTemplate;
use super::notice::{Events, Notice};
use super::options::Options;
use super::outputs::{self, Draining, Origin, Written};
use super::pipeline::Pipeline;
use super::probing::Hints;
use super::progress::Progress;
use super::startup::{config, header};
use super::system::System;
use super::threads::{join, spawn};
use crate::capture;
use crate::containers::Containers;
use crate::flight::Rules;
use crate::kernel::{EventSource, EventSourceHandle, clock, proc};
use crate::model::{self, Model, Probed};

/// The longest that an ended row waits before it reaches the stream or fires a trigger.
const HEARTBEAT_INTERVAL: Duration = Duration::from_millis(400);
/// This many processes can wait to have their programs opened.
const MAX_NEW_PROGRAMS: usize = 256;

pub struct Session {
    pub start: u64,
    pub event_source: EventSourceHandle,
    pub commands: CommandSender,
    /// The channel closes when the pipeline ends, which before [`Session::stop`] is a failure.
    pub progress: watch::Receiver<Progress>,
    pub incidents: Option<watch::Receiver<Written>>,
    pub listener: Option<UnixListener>,
    pub stream: Option<Draining>,
    socket: Option<Socket>,
    stop: Arc<AtomicBool>,
    capture: JoinHandle<Result<()>>,
    pipeline: JoinHandle<(Pipeline, Result<Option<Nanos>>)>,
}

/// The results of the lookups that are made before a recording starts.
pub struct Plan {
    pub probed: Probed,
    /// Where to say which processes may need automatic probes.
    pub hints: Option<Hints>,
    pub rules: Rules,
    pub command_pid: Option<u32>,
    pub destination: Option<Destination>,
}

pub struct Finished {
    pub dur: Nanos,
    pub progress: Progress,
    pub cost: Cost,
}

impl Session {
    pub fn start(
        options: &Options,
        mut event_source: EventSource,
        plan: Plan,
        events: Events,
    ) -> Result<Self> {
        let machine = proc::machine();
        let classes = event_source.classes();
        let backlogged = Arc::new(AtomicBool::new(false));
        let adaptive = TimeoutPolicy::Adaptive(backlogged.clone());
        let timeout = options.file_timeout.map_or(adaptive, TimeoutPolicy::Fixed);
        let mut symbols = Symbols::new(timeout.clone(), clock::now);
        if classes.has(OptionalClass::Samples)
            || classes.has(OptionalClass::WaitStacks) && classes.has(OptionalClass::Sched)
        {
            symbols.preload_kernel();
        }
        let config = config(options, &event_source, plan.probed, &machine);
        let manifest = ManifestTemplate::new(options, &event_source, plan.command_pid);

        let cpus = event_source.online_cpus();
        let handle = event_source.handle();
        let runtime_map = event_source.runtime_map()?;
        let start = event_source.start()?;
        let origin =
            Origin { header: header(options, machine, start, cpus)?, manifest, classes, events };
        let ((pool, batches), (commands, received)) =
            (capture::pool(cpus, backlogged), CommandSender::new(handle.clone()));
        let heartbeat = (options.stream || options.flight.is_some()).then_some(HEARTBEAT_INTERVAL);
        let (new_programs, pids) = crossbeam_channel::bounded(MAX_NEW_PROGRAMS);
        let held = symbols.held_programs();
        // Nobody waits for this thread, since a file system can hang it.
        spawn("tracer-programs", 20, move || pids.iter().for_each(|pid| held.hold(pid)))?;
        let flush = options.flush_interval;
        let capture =
            CaptureLoop::new(event_source, pool, received, new_programs, flush, heartbeat);
        let stop = Arc::new(AtomicBool::new(false));
        let stopped = stop.clone();
        let capture = spawn("tracer-capture", 20, move || capture.run(&stopped))?;

        // The capture thread already drains the rings here, since replacing a large trace takes a
        // while.
        let opened = outputs::open(options, plan.destination, &origin, plan.rules)?;
        let unreachable =
            |error| Notice::LeftOut(format!("`tracer ctl` cannot reach this recording: {error:#}"));
        let socket = opened
            .socket
            .and_then(|it| it.map_err(|error| origin.events.tell(unreachable(error))).ok());
        let (socket, listener) = socket.unzip();

        let host = Box::new(System::new(
            symbols,
            Containers::new(timeout),
            runtime_map,
            plan.hints,
            origin.events.clone(),
        ));
        let model = Model::new(model::Config { last_id: opened.last_id, ..config }, host);
        let needs_catalog = options.is_series() || options.stream || options.view.is_some();
        let cuts = commands.clone();
        let cut_at = Box::new(move |ts| cuts.send(SessionCommand::CutAt(ts)));
        let mut pipeline = Pipeline::new(model, opened.outputs, needs_catalog, cut_at);
        let (watchers, progress) = watch::channel(Progress::default());
        let pipeline = spawn("tracer-model", 10, move || {
            let end = pipeline.run(batches, &watchers);
            (pipeline, end)
        })?;
        let incidents = opened.incidents;
        let stream = opened.stream;
        Ok(Self {
            start,
            event_source: handle,
            commands,
            progress,
            incidents,
            listener,
            stream,
            socket,
            stop,
            capture,
            pipeline,
        })
    }

    /// Ends the trace at this moment. The threads go on until everything is written.
    pub fn stop(&mut self) {
        self.socket = None;
        // `Relaxed` is enough: the flag guards no data, and the wakeup that follows is a system
        // call.
        self.stop.store(true, Ordering::Relaxed);
        self.event_source.wake();
    }

    /// Completes the trace, or marks it as failed.
    pub fn finish(mut self) -> Result<Finished> {
        self.stop();
        let (mut pipeline, end) = join(self.pipeline)?;
        let finished = end.and_then(|end| {
            end.map(|end| pipeline.finish(end).map(|cost| (end, cost))).transpose()
        });
        let captured = join(self.capture).flatten();
        match finished.and_then(|end| {
            end.map_or_else(|| captured.and(Err(anyhow!("the capture ended early"))), Ok)
        }) {
            Ok((end, cost)) => {
                Ok(Finished { dur: end - self.start as Nanos, progress: pipeline.progress, cost })
            }
            Err(error) if pipeline.progress.complete_until.is_some() => {
                pipeline.fail(&format!("{error:#}"));
                Err(error.context("the recording failed; what was written before can be read"))
            }
            Err(error) => {
                pipeline.discard();
                Err(error)
            }
        }
    }

    /// Removes the trace, because the recording never got under way.
    pub fn discard(mut self) {
        self.stop();
        if let Ok((pipeline, _)) = join(self.pipeline) {
            pipeline.discard();
        }
    }
}
