//! `tracer explain`

mod choice;
mod commands;
mod doubt;
mod findings;
mod headline;
mod machine;
mod steps;
mod story;
#[cfg(test)]
mod tests;
mod words;

use std::io::Write;
use std::ops::Range;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::ArgGroup;
pub use findings::Findings;
pub use story::Story;

use self::choice::{At, Choice, choose};
use super::select::{SelectArgs, why_empty};
use super::table::Format;
use super::{output, warnings};
use tracer_analysis::Selection;
use tracer_format::schema::{Class, Nanos};

#[derive(clap::Args)]
#[command(
    group = ArgGroup::new("a_call").conflicts_with_all(["tid", "at"]),
    after_help = "With nothing to explain given, it is the launched command, what triggered an incident, or else the most unusual stall.\n\nExamples:\n  \
                  tracer explain --container web\n  \
                  tracer explain --slowest handle_request --vs-median\n  \
                  tracer explain --tid 4242 --from 1.5s --to 2s\n  tracer explain --at 14:03:07"
)]
pub struct Args {
    /// The slowest call of this probed function or span, even one that has not ended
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

    /// What was unusual at this time; given as for --from, or as a log writes it
    #[arg(long, value_name = "TIME", allow_hyphen_values = true, value_parser = At::parse)]
    #[arg(conflicts_with_all = ["from", "to"])]
    at: Option<At>,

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
    let window = tracer_analysis::Window { bounds: time, ..selection.window.clone() };
    let mut losses = tracer_analysis::losses(&selection.trace, &window)?;
    losses.retain(|loss| !matches!(loss.class, Class::Counters | Class::Calls));
    if args.slowest.is_some() || args.at.is_some() {
        let all = tracer_analysis::losses(&selection.trace, &selection.window)?;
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
    let choice = choose(args, selection, &mut notes)?;
    let subject = choice.subject();
    let contrast = match &choice {
        Choice::Slowest(calls) if args.vs_median => Some(Story::of_contrast(selection, calls)?),
        _ => None,
    };
    let findings =
        if let Choice::Unusual { findings, .. } = &choice { Some(&**findings) } else { None };
    let time = (contrast.as_ref().map(|story| &story.time))
        .or(findings.filter(|it| it.first().is_none()).map(|it| &it.time))
        .map_or(subject.time.clone(), Range::clone);
    if args.format != Format::Table {
        machine::write(selection, subject, contrast.as_ref(), findings, args.format, out)?;
        return Ok((notes, time));
    }

    let story = match (contrast, &choice) {
        (Some(story), _) => Some(story),
        (_, Choice::Slowest(calls)) => Some(Story::of(selection, subject, Some(calls))?),
        (_, Choice::Command(_)) => Some(Story::of_command(selection, subject)?),
        (_, Choice::Given(_)) => Some(Story::of(selection, subject, None)?),
        (_, Choice::Unusual { findings, .. }) if findings.first().is_some() => findings.story()?,
        (_, Choice::Unusual { findings, .. }) => {
            // With no hint from the user, any thread's path would only look like a finding.
            let is_wanted = args.at.is_some() || !selection.filter.is_empty();
            let story = is_wanted.then(|| Story::of(selection, subject, None)).transpose()?;
            let is_chosen = subject.call.is_some() || findings.pause().is_some();
            let story = story.filter(|story| is_chosen || !story.is_mostly_idle());
            findings.write_all_clear(out, story.as_ref().map(|_| subject))?;
            story
        }
    };
    if let Some(mut story) = story {
        if findings.is_none() && story.sides.is_none() && story.ends_without_an_answer() {
            Findings::of(selection, story.time.clone())?.add_coincidence(&mut story);
        }
        story.write(out, args.limit)?;
        notes.extend(story.advice);
    }
    findings.map_or(Ok(()), |findings| findings.write_others(out, args.limit))?;
    Ok((notes, time))
}
