//! `tracer doctor`: reports what this host can record. It attaches what `record` would, with an
//! empty scope, so nothing is recorded. It also lists the runtimes that are running.

use std::io::Write;
use std::process::{Command, ExitCode, Stdio};
use std::time::Duration;

use anyhow::Result;
use clap::ValueEnum;
use serde::Serialize;

use super::debug;
use crate::output;
use tracer_format::schema::Classes;
use tracer_format::text::escape_controls;
use tracer_recorder::kernel::{
    Event, EventSource, Rate, Refusal, Request, Sampling, WaitStacks, proc,
};
use tracer_symbols::{RunningRuntime, running_runtimes};

#[derive(clap::Args)]
pub struct Args {
    /// How to print the findings
    #[arg(long, value_enum, default_value_t = Format::Table)]
    format: Format,

    /// Log each step, with the verifier's reason for a refusal
    #[arg(long)]
    debug: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Table,
    Json,
}

#[derive(Serialize)]
struct Finding {
    name: &'static str,
    available: bool,
    gives: String,
    /// `cause`, `cost` and `remedy` are set only for what is missing.
    cause: Option<String>,
    cost: Option<String>,
    remedy: Option<String>,
}

/// Why something is not available, what its absence costs, and how to fix that.
struct Missing {
    cause: String,
    cost: String,
    remedy: String,
}

impl Finding {
    fn new(name: &'static str, gives: &str, missing: Option<Missing>) -> Self {
        let available = missing.is_none();
        let (cause, cost, remedy) = match missing {
            Some(Missing { cause, cost, remedy }) => (Some(cause), Some(cost), Some(remedy)),
            None => (None, None, None),
        };
        Self { name, available, gives: gives.into(), cause, cost, remedy }
    }
}

/// The name of the finding that says whether the host can record at all.
const RECORDING: &str = "recording";

pub fn run(args: &Args) -> Result<ExitCode> {
    if args.debug {
        debug::enable();
    }
    let findings = examine(args.debug);
    let can_record = findings.iter().any(|finding| finding.name == RECORDING && finding.available);
    output::print(|out| match args.format {
        Format::Table => Ok(print(&findings, can_record, out)?),
        Format::Json => Ok(writeln!(out, "{}", serde_json::to_string_pretty(&findings)?)?),
    })?;
    Ok(if can_record { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn examine(debug: bool) -> Vec<Finding> {
    // Sampling and wait stacks are requested only to see whether they can be attached. The scope is
    // empty, so their rates and the threshold are placeholders.
    let wait_stacks = WaitStacks { threshold: Duration::MAX, per_second: 1 };
    let sampling =
        Sampling { events: vec![Event::cycles()], rate: Rate::PerSecond(1), required: false };
    let event_source = EventSource::open(&Request {
        enabled_classes: Classes::ALL,
        wait_stacks: Some(wait_stacks),
        sampling: Some(sampling),
        is_trial: true,
        debug,
        ..Request::default()
    });
    let refusal = event_source.as_ref().err().map(|error| match error.downcast_ref::<Refusal>() {
        Some(Refusal { found, needed, remedy }) => Missing {
            cause: found.clone(),
            cost: format!("nothing can be recorded without {needed}"),
            remedy: remedy.clone(),
        },
        None => Missing {
            cause: format!("{error:#}"),
            cost: "nothing can be recorded".into(),
            remedy: "see tracer doctor --debug".into(),
        },
    });
    let mut findings = vec![Finding::new(RECORDING, "switches, wakeups, execs and exits", refusal)];
    for (feature, status) in event_source.iter().flat_map(|event_source| &event_source.features) {
        let missing = status.clone().err().map(|cause| Missing {
            cause,
            cost: feature.cost().into(),
            remedy: feature.remedy().into(),
        });
        findings.push(Finding::new(feature.name(), feature.gives(), missing));
    }

    let duckdb = Command::new("duckdb").arg("--version").stdin(Stdio::null()).output();
    let missing = duckdb.err().map(|error| Missing {
        cause: format!("cannot run duckdb: {error}"),
        cost: "no SQL from the command line".into(),
        remedy: "pip install duckdb-cli".into(),
    });
    findings.push(Finding::new("duckdb", "tracer query", missing));
    findings.extend(running_runtimes().into_iter().map(runtime));
    findings
}

fn runtime(RunningRuntime { path, processes, name }: RunningRuntime) -> Finding {
    let plural = if processes == 1 { "" } else { "es" };
    let place = format!("{processes} process{plural} of {path}");
    match name {
        Ok(name) => Finding::new("runtime", &format!("{name}'s own frames in {place}"), None),
        Err(cause) => {
            let cost = "its stacks have only native frames".into();
            let remedy = "run a supported version, or have it write /tmp/perf-PID.map".into();
            Finding::new(
                "runtime",
                &format!("the runtime's own frames in {place}"),
                Some(Missing { cause, cost, remedy }),
            )
        }
    }
}

fn print(findings: &[Finding], can_record: bool, out: &mut dyn Write) -> std::io::Result<()> {
    writeln!(
        out,
        "Linux {} on {}\n",
        escape_controls(&proc::machine().kernel),
        std::env::consts::ARCH
    )?;
    for finding in findings {
        let mark = if finding.available { "ok" } else { "MISSING" };
        writeln!(out, "{mark:<8}{:<19}{}", finding.name, escape_controls(&finding.gives))?;
        for (label, text) in
            [("found", &finding.cause), ("cost", &finding.cost), ("remedy", &finding.remedy)]
        {
            if let Some(text) = text {
                writeln!(out, "{:>16}: {}", label, escape_controls(text))?;
            }
        }
    }
    let verdict = match (can_record, findings.iter().all(|finding| finding.available)) {
        (false, _) => "This host cannot record. The other features are checked once it can.",
        (true, false) => "This host can record, without what is missing.",
        (true, true) => "This host can record everything.",
    };
    writeln!(out, "\n{verdict}")
}
