//! The flags of `tracer record`.

use std::path::PathBuf;
use std::time::Duration;

use clap::ArgGroup;

use crate::recording::class::Class;
use crate::recording::scope::ScopeArgs;
use crate::recording::values::{positive, positive_duration};
use crate::{output, units};
use tracer_format::mask::Argv;
use tracer_format::schema::{Classes, OptionalClass};
use tracer_recorder::kernel::{
    Event, EventList, Rate, Sampling, WaitStacks, max_samples_per_second,
};
use tracer_recorder::record::Options;

const WHAT: &str = "What to record";
const HOW: &str = "Output";

pub const DEFAULT_FREQUENCY: u64 = 99;
const MIN_FLUSH_INTERVAL: Duration = Duration::from_millis(10);

#[derive(clap::Args)]
#[command(
    group = ArgGroup::new("scope").required(true).multiple(true),
    override_usage = "tracer record <-a | -p PID,... | --cgroup PATH> [OPTIONS] [-- COMMAND...]\n       \
                      tracer record <--container NAME | --pod NAMESPACE/NAME> [OPTIONS] [-- COMMAND...]\n       \
                      tracer record [OPTIONS] -- COMMAND...",
    after_help = "Examples:\n  sudo tracer record -a -d 10s\n  sudo tracer record -- make -j8\n  \
                  sudo tracer record -a --requests -d 30s\n  \
                  sudo tracer record -p 4242 --probe ./server:handle_request\n  \
                  sudo tracer record -a --span usdt:postgres:postgresql:query__start,query__done\n  \
                  sudo tracer record -a --retain 24h -o /var/lib/tracer\n  \
                  sudo tracer record -a --flight 30s --trigger 'runq>50ms'"
)]
pub struct Args {
    #[command(flatten)]
    scope: ScopeArgs,

    /// Stop after this long: 10s, 500ms, 2m, or a number of seconds
    #[arg(short, long, value_parser = positive_duration, help_heading = WHAT)]
    duration: Option<Duration>,

    /// Only these classes; lifecycle is always on [default: all that apply]
    #[arg(long, value_name = "LIST", value_delimiter = ',', help_heading = WHAT)]
    classes: Option<Vec<Class>>,

    /// Record the requests that go through sockets: HTTP, gRPC, SQL, Redis, DNS and others
    #[arg(long, help_heading = WHAT)]
    requests: bool,

    /// Time encrypted requests without naming them, which takes probes in OpenSSL
    #[arg(long, help_heading = WHAT)]
    no_tls_probes: bool,

    /// Record when goroutines and other async tasks run and why they wait, with probes in their runtime
    #[arg(long = "async", help_heading = WHAT)]
    async_tasks: bool,

    /// Sample this event, as perf spells it; repeatable [default: cycles, or cpu-clock with no PMU]
    #[arg(short, long, help_heading = WHAT)]
    event: Vec<EventList>,

    /// Samples a second, or max [default: 99]
    #[arg(short = 'F', long, value_name = "HZ", value_parser = frequency, help_heading = WHAT)]
    freq: Option<u64>,

    /// Sample once in this many events instead
    #[arg(short, long, value_name = "PERIOD", value_parser = positive(), help_heading = WHAT)]
    #[arg(conflicts_with = "freq")]
    count: Option<u64>,

    /// Accepted as in perf; stacks are always recorded
    #[arg(short = 'g', help_heading = WHAT)]
    call_graph: bool,

    /// A wait at least this long gets a stack
    #[arg(long, value_name = "DURATION", default_value = "1ms", value_parser = units::parse_duration)]
    #[arg(help_heading = WHAT)]
    wait_threshold: Duration,

    /// The most wait stacks a second on each CPU; the rest are counted as a gap
    #[arg(long, value_name = "N", default_value_t = 500, value_parser = positive())]
    #[arg(help_heading = WHAT)]
    wait_stack_rate: u64,

    /// Count these events for each thread, at every context switch; see `tracer list events`
    #[arg(long, value_name = "LIST", help_heading = WHAT)]
    counters: Vec<EventList>,

    /// How to keep programs' arguments
    #[arg(long, value_name = "HOW", value_enum, default_value_t, help_heading = WHAT)]
    argv: Argv,

    /// The same as --argv none
    #[arg(long, conflicts_with = "argv", help_heading = WHAT)]
    no_argv: bool,

    #[command(flatten)]
    probing: super::probe_flags::Args,

    /// While the recording costs more than this much of one CPU, switch off the most expensive
    /// class
    #[arg(long, value_name = "PERCENT", value_parser = share, help_heading = WHAT)]
    max_overhead: Option<f64>,

    #[command(flatten)]
    always_on: super::always_on::Args,

    /// The trace's directory [default: trace-YYYYMMDD-HHMMSS]
    #[arg(short, long, value_name = "DIR", help_heading = HOW)]
    output: Option<PathBuf>,

    /// Replace the trace that is in DIR
    #[arg(long, help_heading = HOW)]
    overwrite: bool,

    /// Also write each row to standard output as a line of JSON; COMMAND's output goes to standard error
    #[arg(long, help_heading = HOW)]
    stream: bool,

    /// Keep this in traces.labels; repeatable
    #[arg(long, value_name = "KEY=VALUE", value_parser = label, help_heading = HOW)]
    label: Vec<(String, String)>,

    /// Each CPU's ring, rounded up to a power of two [default: 4M, less above 16 CPUs]
    #[arg(long, value_name = "SIZE", value_parser = ring_size, help_heading = HOW)]
    buffer_size: Option<u64>,

    /// How often what is recorded becomes readable
    #[arg(long, value_name = "DURATION", default_value = "3s", value_parser = flush_interval)]
    #[arg(help_heading = HOW)]
    flush_interval: Duration,

    /// Wait this long for a slow binary or stack, even if records are lost meanwhile [default: up to 2s]
    #[arg(long, value_name = "DURATION", value_parser = units::parse_duration, help_heading = HOW)]
    file_timeout: Option<Duration>,

    /// No progress or summary; only warnings and errors
    #[arg(short, long, help_heading = HOW)]
    pub quiet: bool,

    /// Log what the recorder and its eBPF programs do, with the verifier's reason for a refusal
    #[arg(long, help_heading = HOW)]
    debug: bool,
}

impl Args {
    pub fn into_options(self) -> Result<Options, clap::Error> {
        let mut classes = self.classes.as_deref().map_or(Classes::ALL, Class::optional);
        let flagged =
            [(OptionalClass::Requests, self.requests), (OptionalClass::Async, self.async_tasks)];
        for (class, has_flag) in flagged {
            classes.set(class, has_flag || self.classes.is_some() && classes.has(class));
        }
        let on = |class| classes.has(class);
        let unused = |flags, class| {
            output::warn(&format!(
                "{flags} nothing until `tracer ctl` enables {class}, which --classes leaves out"
            ));
        };
        let tuned = !self.event.is_empty() || self.freq.is_some() || self.count.is_some();
        if tuned && !on(OptionalClass::Samples) {
            unused("-e, -F and -c do", OptionalClass::Samples);
        }
        let probing = self.probing.into_probing();
        if probing.has_any() && !on(OptionalClass::Calls) {
            unused("--probe and --span do", OptionalClass::Calls);
        }
        if !self.counters.is_empty() && !on(OptionalClass::Counters) {
            unused("--counters does", OptionalClass::Counters);
        }
        if self.counters.is_empty() && self.classes.is_some() && on(OptionalClass::Counters) {
            output::warn("nothing is counted without --counters LIST");
        }
        if on(OptionalClass::WaitStacks) && !on(OptionalClass::Sched) {
            output::warn("there are no wait stacks, since --classes leaves out sched");
        }
        let wait_stacks =
            WaitStacks { threshold: self.wait_threshold, per_second: self.wait_stack_rate };
        let sampling = Sampling {
            events: if self.event.is_empty() {
                vec![Event::cycles()]
            } else {
                distinct(self.event)
            },
            rate: self
                .count
                .map_or(Rate::PerSecond(self.freq.unwrap_or(DEFAULT_FREQUENCY)), Rate::Period),
            required: tuned || self.classes.is_some(),
        };
        let dated =
            || jiff::ZonedDateTime::now().strftime("trace-%Y%m%d-%H%M%S").to_string().into();
        classes.set(
            OptionalClass::Counters,
            classes.has(OptionalClass::Counters) && !self.counters.is_empty(),
        );
        classes.set(OptionalClass::Calls, classes.has(OptionalClass::Calls) && probing.has_any());
        let (parts, flight) = self.always_on.resolve(classes)?;
        if probing.min_duration.is_some() && (parts.is_some() || flight.is_some()) {
            output::warn(
                "with --min-duration a call is seen only once it ends: one that hangs fires no trigger, and is in no part or incident",
            );
        }
        Ok(Options {
            scope: self.scope.into(),
            output: Some(self.output.unwrap_or_else(dated)),
            overwrite: self.overwrite,
            duration: self.duration,
            on: classes,
            sampling: Some(sampling),
            wait_stacks: Some(wait_stacks),
            counters: distinct(self.counters),
            probing,
            tls_probes: !self.no_tls_probes,
            parts,
            flight,
            stream: self.stream,
            view: None,
            max_overhead: self.max_overhead,
            argv: if self.no_argv { Argv::None } else { self.argv },
            buffer_size: self.buffer_size,
            flush_interval: self.flush_interval,
            file_timeout: self.file_timeout,
            labels: self.label.into_iter().collect(),
            debug: self.debug,
        })
    }
}

/// Returns one event for each name. Rows tell events apart by name, so two with one name would be
/// added up.
fn distinct(lists: Vec<EventList>) -> Vec<Event> {
    let mut events = Vec::<Event>::new();
    for event in lists.into_iter().flat_map(|list| list.0) {
        match events.iter().find(|known| known.to_string() == event.to_string()) {
            None => events.push(event),
            Some(known) if *known == event => {}
            Some(_) => output::warn(&format!("two events are named {event}; taking the first")),
        }
    }
    events
}

fn frequency(text: &str) -> Result<u64, String> {
    let hertz = if text == "max" { max_samples_per_second() } else { text.parse().ok() };
    hertz.filter(|&hertz| hertz > 0).ok_or_else(|| "expected a number above 0, or max".into())
}

fn flush_interval(text: &str) -> Result<Duration, String> {
    let interval = units::parse_duration(text)?;
    if interval < MIN_FLUSH_INTERVAL {
        Err(format!("give at least {MIN_FLUSH_INTERVAL:?}"))
    } else {
        Ok(interval)
    }
}

fn ring_size(text: &str) -> Result<u64, String> {
    let size = units::parse_size(text)?;
    (1..=1 << 30)
        .contains(&size)
        .then_some(size)
        .ok_or_else(|| "give a size above zero, up to 1G".into())
}

fn share(text: &str) -> Result<f64, String> {
    let percent = text.trim().trim_end_matches('%').trim_end().parse::<f64>().ok();
    let percent = percent.filter(|percent| percent.is_finite() && *percent > 0.0);
    percent
        .map(|percent| percent / 100.0)
        .ok_or_else(|| "give a percentage above zero, such as 2 or 0.5".into())
}

fn label(text: &str) -> Result<(String, String), String> {
    let pair = text.split_once('=').filter(|(key, _)| !key.is_empty());
    pair.map(|(key, value)| (key.into(), value.into()))
        .ok_or_else(|| "write it as KEY=VALUE".into())
}
