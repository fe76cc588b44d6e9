//! `tracer top`: a live view of who uses the CPUs and who waits for them, and of requests.
//!
//! The recorder sends a small trace of each interval, in memory. A thread turns it into `rows`, and
//! shows them on a full `screen` or as `plain` text. The view reads only those traces, never the
//! kernel, and writes nothing to disk.

mod initial_view;
mod plain;
mod requests;
mod rows;
mod screen;
mod state;

use std::io::{self, IsTerminal};
use std::process::ExitCode;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use clap::ArgGroup;
use crossbeam_channel::{Receiver, Sender};

use self::initial_view::InitialView;
use super::record::{DEFAULT_FREQUENCY, caveats, describe, exit_code};
use super::scope::ScopeArgs;
use super::values::positive_duration;
use crate::{output, units};
use tracer_format::mask::Argv;
use tracer_format::schema::OptionalClass;
use tracer_format::store::Trace;
use tracer_recorder::kernel::{Event, Features, Rate, Sampling};
use tracer_recorder::record::{
    self, Events, Notice, Options, RecordingObserver, Scope, ViewOptions,
};

const MIN_INTERVAL: Duration = Duration::from_millis(100);

/// How long the view has to show its last interval and end.
const EXIT_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
#[command(
    group = ArgGroup::new("scope").multiple(true),
    after_help = "With no scope, it is -a. Nothing is written to disk. Where standard output is not a terminal, \
                  it prints plain tables.\n\nKeys: arrows choose a row, Enter opens it and Esc goes back; c, p, t and e show \
                  containers, processes, threads and requests; s sorts, r reverses, / filters, space pauses, q quits."
)]
pub struct Args {
    #[command(flatten)]
    scope: ScopeArgs,

    #[command(flatten)]
    initial: InitialView,

    /// Also watch the requests that go through sockets: their rate, errors and latency
    #[arg(long, required_if_eq("by", "request"))]
    requests: bool,

    /// Time encrypted requests without naming them, which takes probes in OpenSSL
    #[arg(long)]
    no_tls_probes: bool,

    /// How long each refresh covers
    #[arg(short, long, value_name = "DURATION", default_value = "1s", value_parser = interval)]
    interval: Duration,

    /// Stop after this long
    #[arg(short, long, value_parser = positive_duration)]
    duration: Option<Duration>,
}

fn interval(text: &str) -> Result<Duration, String> {
    let interval = units::parse_duration(text)?;
    (interval >= MIN_INTERVAL)
        .then_some(interval)
        .ok_or_else(|| format!("give at least {MIN_INTERVAL:?}"))
}

/// Starts the thread that shows the traces, once the recording has begun.
struct Viewer {
    initial: InitialView,
    full_screen: bool,
    traces: Receiver<Trace>,
    notices: (Sender<String>, Receiver<String>),
    thread: Option<JoinHandle<Result<()>>>,
}

impl RecordingObserver for Viewer {
    fn started(&mut self, features: &Features, events: &Events) -> Result<()> {
        caveats(features).filter(|(matters, _)| *matters).for_each(|(_, text)| self.warn(text));
        let initial = self.initial.clone();
        let traces = self.traces.clone();
        let notices = self.notices.1.clone();
        let full_screen = self.full_screen;
        let events = events.clone();
        let show = move || {
            let shown = if full_screen {
                screen::run(&initial, &traces, &notices)
            } else {
                plain::run(&initial, &traces)
            };
            events.stop();
            shown
        };
        let thread = std::thread::Builder::new().name("tracer-top".into()).spawn(show);
        self.thread = Some(thread.context("cannot start a thread")?);
        Ok(())
    }

    fn notice(&mut self, notice: Notice) {
        self.warn(describe(notice));
    }
}

impl Viewer {
    fn warn(&self, text: String) {
        if self.full_screen { drop(self.notices.0.send(text)) } else { output::warn(&text) }
    }
}

pub fn run(args: Args) -> Result<ExitCode> {
    let mut scope = Scope::from(args.scope);
    scope.all |= scope.is_empty() && scope.command.is_empty();
    let full_screen =
        io::stdout().is_terminal() && std::env::var_os("TERM").is_none_or(|term| term != "dumb");
    let (sender, traces) = crossbeam_channel::bounded(1);
    let rate = Rate::PerSecond(DEFAULT_FREQUENCY);
    let requests = args.requests.then_some(OptionalClass::Requests);
    let options = Options {
        scope,
        duration: args.duration,
        on: [OptionalClass::Sched, OptionalClass::Samples].into_iter().chain(requests).collect(),
        tls_probes: !args.no_tls_probes,
        sampling: Some(Sampling { events: vec![Event::cycles()], rate, required: false }),
        argv: Argv::None,
        // An endless interval turns periodic flushes off.
        flush_interval: Duration::MAX,
        view: Some(ViewOptions { interval: args.interval, traces: sender, full_screen }),
        ..Options::default()
    };
    let mut viewer = Viewer {
        initial: args.initial,
        full_screen,
        traces,
        notices: crossbeam_channel::unbounded(),
        thread: None,
    };
    let outcome = record::run(&options, &mut viewer);
    // The view ends when the last sender is dropped, and restores the terminal before any error is
    // printed.
    drop(options);
    // The wait has a timeout, since the view never ends if the terminal has gone or nobody reads
    // the pipe.
    let began = Instant::now();
    while viewer.thread.as_ref().is_some_and(|it| !it.is_finished())
        && began.elapsed() < EXIT_TIMEOUT
    {
        std::thread::sleep(Duration::from_millis(10));
    }
    let shown = viewer
        .thread
        .filter(JoinHandle::is_finished)
        .map(|thread| thread.join().map_err(|_| anyhow!("the view crashed; this is a bug")));
    viewer.notices.1.try_iter().for_each(|text| output::warn(&text));
    let outcome = outcome?;
    shown.transpose()?.transpose()?;
    Ok(exit_code(&outcome.command))
}
