//! `tracer export` writes a trace in the format of another tool. This file has its flags and
//! messages; the formats are in `tracer_analysis::export`.

use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, bail, ensure};
use clap::builder::{
    NonEmptyStringValueParser, PossibleValue, PossibleValuesParser, TypedValueParser,
};
use clap::error::ErrorKind;
use flate2::Compression;
use flate2::write::GzEncoder;

use super::select::{SelectArgs, why_empty};
use super::{file, output, progress, units, warnings};
use tracer_analysis::export::{self, Profile, ProfileQuery, Reason, RouteCoverage, Source, Time};
use tracer_analysis::{Loss, Selection};
use tracer_format::schema::Class;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    /// A timeline for ui.perfetto.dev
    Perfetto,
    /// The same as Chrome's trace JSON, which is several times larger
    Chrome,
    /// A profile for `go tool pprof`
    Pprof,
    /// A line for each stack, with its nanoseconds
    Folded,
    /// A flame graph in SVG, for a browser
    Flamegraph,
}

const PROFILES: &str = "For pprof, folded and flamegraph";

#[derive(clap::Args)]
pub struct Args {
    /// What to write
    #[arg(long)]
    format: Format,

    /// Where to write it: - is standard output, and a name that ends in .gz is compressed
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,

    #[command(flatten)]
    select: SelectArgs,

    /// Which time to show [default: cpu; with --reason, wait]
    #[arg(long, help_heading = PROFILES, value_parser = one_of(&Time::ALL, time_value))]
    time: Option<Time>,

    /// Of waiting time, only this
    #[arg(long, value_name = "REASON,...", value_delimiter = ',', help_heading = PROFILES)]
    #[arg(value_parser = one_of(&Reason::ALL, |reason| reason.as_str().into()))]
    reason: Vec<Reason>,

    /// Only the work of these requests, or time inside this function: a name or a glob
    #[arg(long, value_name = "NAME", help_heading = PROFILES)]
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    within: Option<String>,

    /// Leave out stacks that have such a function; repeatable
    #[arg(long, value_name = "GLOB", help_heading = PROFILES)]
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    exclude_stack: Vec<String>,

    /// Keep the time in which async tasks only waited for work
    #[arg(long, help_heading = PROFILES)]
    idle: bool,

    /// Show the waits of threads, and not those of the async tasks that they carried
    #[arg(long, help_heading = PROFILES, conflicts_with = "idle")]
    threads: bool,
}

/// Returns a parser that accepts the name of one of `values`, and lists them all in the help.
fn one_of<T: Copy + Send + Sync>(
    values: &'static [T],
    describe: fn(T) -> PossibleValue,
) -> impl TypedValueParser<Value = T> {
    let values = move || values.iter().copied();
    PossibleValuesParser::new(values().map(describe)).try_map(move |name| {
        values().find(|&value| describe(value).get_name() == name).ok_or("no such value")
    })
}

fn time_value(time: Time) -> PossibleValue {
    PossibleValue::new(time.as_str()).help(match time {
        Time::Cpu => "On a CPU, from samples",
        Time::Wait => "Off the CPU: blocked, queued or throttled",
        Time::Wall => "Both",
    })
}

impl Args {
    fn is_timeline(&self) -> bool {
        matches!(self.format, Format::Perfetto | Format::Chrome)
    }

    /// Returns the error message for a combination of flags that makes no sense.
    fn conflict(&self) -> Option<&'static str> {
        let has_profile_flags = self.time.is_some()
            || self.within.is_some()
            || self.idle
            || self.threads
            || !(self.reason.is_empty() && self.exclude_stack.is_empty());
        let is_binary = matches!(self.format, Format::Perfetto | Format::Pprof);
        if self.is_timeline() && has_profile_flags {
            Some(
                "--time, --reason, --within, --exclude-stack, --idle and --threads are for pprof, folded and flamegraph",
            )
        } else if self.time == Some(Time::Cpu) && !self.reason.is_empty() {
            Some("--reason chooses among waits; use it with --time wait or --time wall")
        } else if is_binary && file::is_stdout(&self.output) && io::stdout().is_terminal() {
            Some("that format is binary, and standard output is a terminal; give -o a file")
        } else {
            None
        }
    }

    fn query(&self) -> ProfileQuery {
        ProfileQuery {
            time: self.time.unwrap_or(if self.reason.is_empty() { Time::Cpu } else { Time::Wait }),
            reasons: self.reason.clone(),
            within: self.within.clone(),
            exclude: self.exclude_stack.clone(),
            threads: self.threads,
            idle: self.idle,
        }
    }
}

pub fn run(args: &Args) -> Result<ExitCode> {
    if let Some(message) = args.conflict() {
        return Err(clap::Error::raw(ErrorKind::ArgumentConflict, format!("{message}\n")).into());
    }
    let selection = args.select.open()?;
    let losses = tracer_analysis::losses(&selection.trace, &selection.window)?;
    let mut notes = Vec::new();
    let size = progress::during(|progress| {
        let source =
            Source { selection: &selection, progress: &|table, n| progress.rows(table, n) };
        let mut fill =
            |out: &mut dyn Write| write(args, &source, &losses, out).map(|it| notes = it);
        file::write(&args.output, |out| {
            // The pprof format is always compressed.
            if args.format != Format::Pprof && args.output.extension().is_none_or(|it| it != "gz") {
                return fill(out);
            }
            let mut compressed = BufWriter::new(GzEncoder::new(out, Compression::fast()));
            fill(&mut compressed)?;
            compressed.into_inner().map_err(io::IntoInnerError::into_error)?.finish()?;
            Ok(())
        })
    });
    notes.iter().for_each(|note| output::note(note));
    warnings::warn(&selection.trace, &losses);
    if let Some(size) = size? {
        let hint = match args.format {
            Format::Perfetto | Format::Chrome => "; open it at https://ui.perfetto.dev",
            Format::Pprof => "; read it with `go tool pprof`",
            Format::Flamegraph => "; open it in a browser",
            Format::Folded => "",
        };
        output::note(&format!("wrote {} ({}){hint}", args.output.display(), units::size(size)));
    }
    Ok(ExitCode::SUCCESS)
}

/// Writes the export, and returns the notes to print on standard error.
fn write(
    args: &Args,
    source: &Source,
    losses: &[Loss],
    out: &mut dyn Write,
) -> Result<Vec<String>> {
    let selection = source.selection;
    if args.is_timeline() {
        let any_chosen = selection.tasks.all().iter().any(|task| task.chosen);
        let has_any = selection.window.dur() > 0 && (any_chosen || selection.filter.is_empty());
        ensure!(has_any, "nothing to export: {}", why_empty(selection, Class::Lifecycle));
        let write = if args.format == Format::Chrome { export::chrome } else { export::perfetto };
        let left_out = write(source, out)?;
        let no_sched = selection.lacks(Class::Sched).then(|| why_empty(selection, Class::Sched));
        let crowded = (left_out > 0).then(|| {
            format!(
                "too many async tasks lived at once for each to have a track, so the timeline lacks {}; \
                 their runs are on their threads' tracks",
                units::quantity(left_out, "wait", "waits")
            )
        });
        return Ok(no_sched.into_iter().chain(crowded).collect());
    }

    let query = args.query();
    let class = query.time.class();
    ensure!(!selection.lacks(class), "nothing to export: {}", why_empty(selection, class));
    let profile = Profile::read(source, &query)?;
    if profile.entries.is_empty() {
        bail!("nothing to export: {}", why_no_time(source, &query, &profile, class)?);
    }
    let omissions = omissions(&profile);
    let notes = [trace_warnings(selection, losses), omissions.clone()].concat();
    match args.format {
        Format::Pprof => export::pprof(selection, &profile, &notes, out)?,
        Format::Flamegraph => export::flamegraph(&profile, &title(&query, &profile), &notes, out)?,
        _ => export::folded(&profile, out)?,
    }
    Ok(omissions)
}

/// Explains why a profile is empty, by naming the flag that emptied it if there is one.
fn why_no_time(
    source: &Source,
    query: &ProfileQuery,
    profile: &Profile,
    class: Class,
) -> Result<String> {
    let unnarrowed = ProfileQuery { time: query.time, ..ProfileQuery::default() };
    let time = query.time.as_str();
    Ok(if profile.excluded > 0 {
        "--exclude-stack matches every stack".into()
    } else if profile.idle > 0 {
        "the async tasks only waited for work; --idle keeps that time".into()
    } else if Profile::read(source, &unnarrowed)?.entries.is_empty() {
        why_empty(source.selection, class)
    } else if let Some(route) = &profile.route {
        format!("no {time} time is known to be that of those requests; {}", coverage(route))
    } else if let Some(function) = &query.within {
        let and = if query.reasons.is_empty() { "" } else { " with that --reason" };
        format!(
            "no {time} time{and} is inside '{function}'; `tracer report --by function`, \
             `--by call` and `--by request` list the names. The waits of a goroutine or an async task take `tracer record --async`"
        )
    } else {
        "no wait has that --reason; `tracer report --by reason` lists those there are".into()
    })
}

/// Returns the warnings about the trace that go into the exported file, since its reader may never
/// see this command's standard error.
fn trace_warnings(selection: &Selection, losses: &[Loss]) -> Vec<String> {
    let losses = losses.iter().filter(|loss| !loss.was_asked_for());
    warnings::result_warnings(&selection.trace)
        .into_iter()
        .chain(warnings::describe_all(losses).map(|loss| format!("GAPS: {loss}")))
        .collect()
}

/// Returns notes on the time that was left out, or that `--within` could not place.
fn omissions(profile: &Profile) -> Vec<String> {
    let mut notes = Vec::from_iter(profile.route.iter().map(coverage));
    if profile.calls_of_unknown_length > 0 {
        let calls = units::quantity(profile.calls_of_unknown_length, "call", "calls");
        notes.push(format!("--within leaves out {calls} of unknown length"));
    }
    if profile.calls_on_shared_threads > 0 {
        let calls = units::quantity(profile.calls_on_shared_threads, "call", "calls");
        notes.push(format!("--within leaves out {calls} during which the thread switched stacks"));
    }
    if profile.kept_without_stack > 0 {
        notes.push(format!(
            "{} has no stack and may lie outside the function; it is kept as [no stack]",
            units::duration(profile.kept_without_stack)
        ));
    }
    if profile.excluded > 0 {
        notes.push(format!("--exclude-stack left out {}", units::duration(profile.excluded)));
    }
    if profile.idle > 0 {
        let idle = units::duration(profile.idle);
        notes.push(format!(
            "async tasks waited for work for {idle}, which is left out; --idle keeps it"
        ));
    }
    notes
}

fn coverage(&RouteCoverage { requests, dur, attributed }: &RouteCoverage) -> String {
    let requests = units::quantity(requests, "request", "requests");
    let took = format!("{requests} took {} from first read to answer", units::duration(dur));
    if attributed == dur {
        return format!("{took}, all of it attributed");
    }
    format!(
        "{took}; {} of that could not be attributed, since it waited for a thread or shared one",
        units::percent((dur - attributed) as f64 / dur as f64)
    )
}

fn title(query: &ProfileQuery, profile: &Profile) -> String {
    let time = match query.time {
        Time::Cpu => "CPU",
        Time::Wait => "waiting",
        Time::Wall => "wall-clock",
    };
    let within = query.within.as_ref().map(|function| format!(" within {function}"));
    format!("{} of {time} time{}", units::duration(profile.dur()), within.unwrap_or_default())
}
