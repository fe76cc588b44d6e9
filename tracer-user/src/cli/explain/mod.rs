//! `tracer explain`

mod machine;
mod story;
#[cfg(test)]
mod tests;
mod words;

use std::io::Write;
use std::ops::Range;
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use clap::ArgGroup;
pub use story::Story;

use super::select::{SelectArgs, parse_moment, why_empty};
use super::table::Format;
use super::{incident, output, units, warnings};
use crate::analysis::explain::{Comparison, Subject};
use crate::analysis::{self, Moment, Selection};
use crate::schema::{Call, CallId, Class, Nanos};

const SECOND: Nanos = 1_000_000_000;

#[derive(clap::Args)]
#[command(
    group = ArgGroup::new("a_call").conflicts_with_all(["tid", "at"]),
    after_help = "With nothing to explain given, it is the launched command, or what triggered an incident.\n\nExamples:\n  \
                  tracer explain --slowest handle_request --vs-median\n  \
                  tracer explain --tid 4242 --from 1.5s --to 2s\n  tracer explain --at 14:03:07"
)]
pub struct Args {
    /// The slowest call of this probed function or span
    #[arg(long, value_name = "FUNCTION", group = "a_call")]
    slowest: Option<String>,

    /// Say what the slowest calls spent time on that typical ones did not
    #[arg(long, requires = "slowest")]
    vs_median: bool,

    /// The call with this call_id
    #[arg(long, value_name = "ID", group = "a_call")]
    call: Option<i64>,

    /// This thread, between --from and --to, or in the second around --at
    #[arg(long, value_name = "N")]
    tid: Option<i32>,

    /// The longest call at this time, or else the thread that was held up most; given as for --from
    #[arg(long, value_name = "TIME", allow_hyphen_values = true, value_parser = parse_moment)]
    #[arg(conflicts_with_all = ["from", "to"])]
    at: Option<Moment>,

    #[command(flatten)]
    select: SelectArgs,

    /// How to print: a summary, or for programs every segment of the path
    #[arg(long, default_value = "table")]
    format: Format,

    /// Print this many lines of the summary, or all for 0 [default: those of 1% or more, up to 15]
    #[arg(short = 'n', long, value_name = "ROWS")]
    limit: Option<usize>,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let selection = args.select.open()?;
    let written = output::print(|out| write(args, &selection, out));
    // What was asked about may have been in a damaged file.
    let written = written.inspect_err(|_| warnings::warn_of_damage(&selection.trace))?;
    let (notes, time) = written.unwrap_or_default();
    notes.iter().for_each(|note| output::note(note));
    // Only those that touch what was explained.
    let window = analysis::Window { bounds: time, ..selection.window.clone() };
    let mut losses = analysis::losses(&selection.trace, &window)?;
    losses.retain(|loss| !matches!(loss.class, Class::Counters | Class::Calls));
    if args.slowest.is_some() || args.at.is_some() {
        let all = analysis::losses(&selection.trace, &selection.window)?;
        losses.extend(all.into_iter().filter(|loss| loss.class == Class::Calls));
    }
    warnings::warn(&selection.trace, &losses);
    Ok(ExitCode::SUCCESS)
}

/// Returns what is left to say on standard error, and the time that was looked at.
fn write(
    args: &Args,
    selection: &Selection,
    out: &mut dyn Write,
) -> Result<(Vec<String>, Range<Nanos>)> {
    ensure!(!selection.lacks(Class::Sched), why_empty(selection, Class::Sched));
    let mut notes = Vec::new();
    let comparison = args.slowest.as_deref().map(|function| {
        Comparison::of(selection, Some(function))?
            .with_context(|| why_empty(selection, Class::Calls))
    });
    let comparison = comparison.transpose()?;
    let subject = match comparison.as_ref().and_then(|calls| calls.slow.first()) {
        Some(slowest) => slowest.clone(),
        None => choose(args, selection, &mut notes)?,
    };
    if let Some(calls) = comparison.as_ref().filter(|calls| calls.unfinished > 0) {
        let calls = units::quantity(calls.unfinished, "call has", "calls have");
        notes.push(format!("{calls} no duration, and may have been slower"));
    }
    if let Some(least) = selection.min_duration().filter(|_| comparison.is_some()) {
        let least = units::duration(least);
        notes.push(format!(
            "calls under {least} were not recorded, so the median is that of the rest"
        ));
    }
    let contrast = comparison.as_ref().filter(|_| args.vs_median);
    let contrast = contrast.map(|calls| Story::of_contrast(selection, calls)).transpose()?;
    let time = contrast.as_ref().map_or(subject.time.clone(), |story| story.time.clone());
    if args.format == Format::Table {
        let story = match contrast {
            Some(story) => story,
            None => Story::of(selection, &subject, comparison.as_ref())?,
        };
        story.write(out, args.limit)?;
        notes.extend(story.advice);
    } else {
        machine::write(selection, &subject, contrast.as_ref(), args.format, out)?;
    }
    Ok((notes, time))
}

fn choose(args: &Args, selection: &Selection, notes: &mut Vec<String>) -> Result<Subject> {
    if let Some(id) = args.call {
        return Subject::call(selection, CallId(id));
    }
    let (instant, time) = match args.at {
        Some(moment) => around(selection, moment)?,
        None => (None, selection.window.start()..selection.window.end()),
    };
    ensure!(!time.is_empty(), why_empty(selection, Class::Sched));
    let found = match (args.tid, args.at) {
        (Some(tid), _) => return Subject::thread(selection, tid, time),
        (None, Some(_)) => Subject::at(selection, instant, time)?,
        (None, None) if !selection.filter.is_empty() => Subject::most_held_up(selection, time)?,
        (None, None) if let Some(incident) = &selection.trace.manifest().role.incident => {
            notes.push(incident::summary(incident));
            match Subject::trigger(selection, incident, time.clone())? {
                Some(cause) => return Ok(cause),
                None => Subject::at(selection, None, time)?,
            }
        }
        (None, None) => match Subject::command(selection)? {
            Some(command) => return Ok(command),
            None => {
                let probed = selection.rows::<Call>().next().transpose()?;
                let hint = probed.map(|call| format!("; try --slowest '{}'", call.function));
                bail!(
                    "no command was launched, so say what to explain: --slowest FUNCTION, --call ID, \
                     --tid N or --at TIME{}",
                    hint.unwrap_or_default()
                )
            }
        },
    };
    let found = found.with_context(|| why_empty(selection, Class::Sched))?;
    if found.call.is_none() {
        notes.push(
            "this thread was held up most, or else was the busiest; --tid chooses another".into(),
        );
    }
    Ok(found)
}

/// A time of day in whole seconds stands for that second. Any other is an instant in the middle of one.
fn around(selection: &Selection, moment: Moment) -> Result<(Option<Nanos>, Range<Nanos>)> {
    let (ts, whole) = (moment.in_trace(&selection.trace)?, moment.is_whole_second());
    let start = if whole { ts } else { ts.saturating_sub(SECOND / 2) };
    let (trace, end) = (&selection.window.trace, start.saturating_add(SECOND));
    let time = start.max(trace.start)..end.min(trace.end);
    ensure!(
        !time.is_empty() && (whole || (trace.start..=trace.end).contains(&ts)),
        "--at lies outside the trace, which lasts {}{}",
        units::duration(selection.window.trace_dur()),
        words::time_of_day(selection, trace.start)?
            .map(|it| format!(" from {it}"))
            .unwrap_or_default(),
    );
    Ok(((!whole).then_some(ts), time))
}
