//! `tracer ctl`: sends one request to a running recorder, and prints the answer.

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use clap::error::ErrorKind;

use super::class::Class;
use super::values::positive_duration;
use crate::output;
use crate::table::json;
use crate::units::{count, duration, percent, quantity, size};
use tracer_format::text::escape_controls;
use tracer_recorder::record::remote::{self, Answer, MAX_MARK, Request, Status};

#[derive(clap::Args)]
#[command(
    override_usage = "tracer ctl TRACE <status | enable CLASS | disable CLASS | flush | snapshot | mark TEXT | stop>",
    after_help = "Only the trace's owner and root can do this."
)]
pub struct Args {
    /// The directory that the recorder writes to
    trace: PathBuf,

    #[command(subcommand)]
    command: CtlCommand,

    /// Give up on the recorder after this long
    #[arg(long, global = true, value_name = "DURATION", default_value = "2m", value_parser = positive_duration)]
    timeout: Duration,
}

#[derive(clap::Subcommand)]
enum CtlCommand {
    /// Say what it records, and what that has cost
    Status {
        /// How to print it
        #[arg(long, default_value = "table")]
        format: Format,
    },
    /// Switch a class on
    Enable { class: Class },
    /// Switch a class off; the time until it is on again is a gap
    Disable { class: Class },
    /// Return once all that has happened so far can be read
    Flush,
    /// Write an incident of what the flight recorder holds, and print its path
    Snapshot,
    /// Put a note in the table `marks`
    Mark {
        #[arg(required = true, allow_hyphen_values = true)]
        text: Vec<String>,
    },
    /// End the recording, and return once the trace is complete
    Stop,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    /// For people
    Table,
    /// Exact, with durations in nanoseconds
    Json,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let wrong = |message: String| clap::Error::raw(ErrorKind::InvalidValue, message + "\n");
    let optional =
        |class: &Class| class.as_optional().ok_or_else(|| wrong("lifecycle is always on".into()));
    let request = match &args.command {
        CtlCommand::Status { .. } => Request::Status,
        CtlCommand::Enable { class: Class::Lifecycle } => Request::Status,
        CtlCommand::Enable { class } => Request::Enable(optional(class)?),
        CtlCommand::Disable { class } => Request::Disable(optional(class)?),
        CtlCommand::Flush => Request::Flush,
        CtlCommand::Snapshot => Request::Snapshot,
        CtlCommand::Mark { text } => match text.join(" ") {
            text if text.len() > MAX_MARK => {
                Err(wrong(format!("a mark can have at most {MAX_MARK} bytes")))?
            }
            text => Request::Mark(text),
        },
        CtlCommand::Stop => Request::Stop,
    };
    let answer = remote::ask(&args.trace, &request, args.timeout)?;
    output::print(|out| match (answer, &args.command) {
        (Answer::Status(status), CtlCommand::Status { format: Format::Table }) => {
            write_status(&status, out)
        }
        (Answer::Status(status), CtlCommand::Status { format: Format::Json }) => {
            Ok(writeln!(out, "{}", json(&serde_json::to_value(status)?))?)
        }
        (Answer::Incident(name), _) => {
            Ok(writeln!(out, "{}", escape_controls(&args.trace.join(name).to_string_lossy()))?)
        }
        _ => Ok(()),
    })?;
    Ok(ExitCode::SUCCESS)
}

fn write_status(status: &Status, out: &mut dyn Write) -> Result<()> {
    let classes = |state: &str| {
        let names = status.classes.iter().filter(|(_, it)| *it == state).map(|(name, _)| &**name);
        Some(Vec::from_iter(names).join(", ")).filter(|names| !names.is_empty())
    };
    let counts = [
        quantity(status.switches, "switch", "switches"),
        quantity(status.execs, "exec", "execs"),
        quantity(status.samples, "sample", "samples"),
        quantity(status.calls, "call", "calls"),
        quantity(status.requests, "request", "requests"),
        quantity(status.async_runs, "async run", "async runs"),
    ];
    let threads = quantity(status.threads, "thread", "threads");
    let part = status.part.map(|number| match &*status.state {
        "disk_full" => format!(", waiting for room to write part-{number}"),
        _ => format!(", writing part-{number}"),
    });
    let flight = status.flight_dur.zip(status.flight_bytes).map(|(dur, bytes)| {
        let incidents = quantity(status.incidents.unwrap_or(0), "incident", "incidents");
        format!("the last {} in {} of memory; {incidents} written", duration(dur), size(bytes))
    });
    let overhead = status.overhead.zip(status.max_overhead);
    let lines = [
        (
            "recording",
            Some(format!(
                "for {}, as pid {}; {threads} in scope",
                duration(status.dur),
                status.pid
            )),
        ),
        ("on", classes("on")),
        ("off", classes("off")),
        ("shed", classes("shed")),
        ("recorded", Some(counts.join(", "))),
        ("lost", Some(quantity(status.lost, "record", "records"))),
        (
            "unstreamed",
            (status.unstreamed_rows > 0).then(|| format!("{} rows", count(status.unstreamed_rows))),
        ),
        ("on disk", Some(size(status.bytes) + &part.unwrap_or_default())),
        ("flight", flight),
        (
            "cost",
            Some(format!(
                "{} of CPU, {} of memory at most",
                duration(status.cpu_dur),
                size(status.max_rss as u64)
            )),
        ),
        (
            "overhead",
            overhead.map(|(now, limit)| {
                format!("{} of a CPU, of {} allowed", percent(now), percent(limit))
            }),
        ),
    ];
    for (name, text) in lines {
        text.map(|text| writeln!(out, "{name:<11} {}", escape_controls(&text))).transpose()?;
    }
    Ok(())
}
