//! `tracer explain`: turns flags into a question for [`tracer_analysis::explain`], and prints the answer.
//!
//! JSON and CSV are the answer's own serialization. For text, `opening`, `headline`, `unknowns` and
//! `all_clear` put its summary into sentences, and `path` and `findings` lay out its tables. This
//! module decides nothing about what the answer is, and reads no table but the clock's.

mod all_clear;
mod deadlock;
mod disks;
mod events;
mod findings;
mod headline;
mod objects;
mod opening;
mod path;
#[cfg(test)]
mod tests;
mod times;
mod unknowns;

use std::io::{ErrorKind, Write};
use std::process::ExitCode;

use anyhow::{Result, anyhow};
use clap::ArgGroup;

pub use self::deadlock::sentences as deadlock_sentences;
pub use self::events::shortage;
pub use self::findings::other_stalls;
pub use self::path::PathText;
use crate::moment::{is_whole_minute, parse_moment};
use crate::select::{SelectArgs, why_empty};
use crate::table::{self, Format, RowWriter};
use crate::{incident, output, units, warnings};
use tracer_analysis::explain::{At, Explanation, NoSubject, Note, Question, SegmentRow, explain};
use tracer_analysis::{Loss, Selection};
use tracer_format::schema::{AsyncId, CallId, Class, RequestId};
use tracer_format::text::escape_controls;

#[derive(clap::Args)]
#[command(
    group = ArgGroup::new("a_call").conflicts_with_all(["tid", "async_id", "at"]),
    after_help = "With nothing to explain given, it is the launched command, what triggered an incident, the slowest request, or else the most unusual stall.\n\nExamples:\n  \
                  tracer explain --slowest 'GET /checkout'\n  \
                  tracer explain --container web\n  \
                  tracer explain --slowest handle_request --vs-median\n  \
                  tracer explain --tid 4242 --from 1.5s --to 2s\n  tracer explain --at 14:03:07"
)]
pub struct Args {
    /// The slowest request of this name, path or glob, or call of this probed function, even one that has not ended
    #[arg(long, value_name = "NAME", group = "a_call")]
    slowest: Option<String>,

    /// Say what the slowest requests or calls spent time on that typical ones did not
    #[arg(long, requires = "slowest")]
    vs_median: bool,

    /// The request with this request_id
    #[arg(long, value_name = "ID", group = "a_call")]
    request: Option<i64>,

    /// The outermost request with this OpenTelemetry trace id, or that of this traceparent header
    #[arg(long, value_name = "ID", group = "a_call", value_parser = parse_trace_id)]
    otel_trace: Option<String>,

    /// The call with this call_id
    #[arg(long, value_name = "ID", group = "a_call")]
    call: Option<i64>,

    /// This thread, between --from and --to, or in the second around --at
    #[arg(long, value_name = "N")]
    tid: Option<i32>,

    /// This goroutine or async task, as for --tid: its async_id, or its number in a dump of goroutines
    #[arg(long, value_name = "ID", visible_alias = "goroutine", conflicts_with = "tid")]
    async_id: Option<i64>,

    /// What was unusual at this time; given as for --from, or as a log writes it
    #[arg(long, value_name = "TIME", allow_hyphen_values = true, value_parser = parse_at)]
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

fn parse_at(text: &str) -> Result<At, String> {
    Ok(At { moment: parse_moment(text)?, is_minute: is_whole_minute(text) })
}

fn parse_trace_id(text: &str) -> Result<String, String> {
    let is_id = |part: &&str| part.len() == 32 && part.bytes().all(|it| it.is_ascii_hexdigit());
    let id = text.split(['-', ':', ' ']).find(is_id);
    id.map(str::to_ascii_lowercase).ok_or_else(|| {
        "give 32 hexadecimal digits, or a whole traceparent value such as 00-TRACE_ID-PARENT_ID-01".into()
    })
}

impl Args {
    fn question(&self) -> Question {
        let request = self.request.map(|id| Question::Request(RequestId(id)));
        if let Some(question) = request.or(self.otel_trace.clone().map(Question::OtelTrace)) {
            return question;
        }
        if let Some(id) = self.async_id {
            return Question::AsyncTask { id: AsyncId(id), at: self.at };
        }
        match (self.slowest.clone(), self.call, self.tid, self.at) {
            (Some(name), ..) => Question::Slowest { name, vs_median: self.vs_median },
            (_, Some(id), ..) => Question::Call(CallId(id)),
            (_, _, Some(tid), at) => Question::Thread { tid, at },
            (.., Some(at)) => Question::At(at),
            _ => Question::Anything,
        }
    }
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let selection = args.select.open()?;
    let written = output::print(|out| write(args, &selection, out));
    // What was asked about may have been in a damaged file.
    let written = written.inspect_err(|_| warnings::warn_of_damage(&selection.trace))?;
    let (notes, losses) = written.unwrap_or_default();
    notes.iter().for_each(|note| output::note(note));
    warnings::warn(&selection.trace, &losses);
    Ok(ExitCode::SUCCESS)
}

/// Prints the answer, and returns the notes and losses that are left for standard error.
fn write(
    args: &Args,
    selection: &Selection,
    out: &mut dyn Write,
) -> Result<(Vec<String>, Vec<Loss>)> {
    let answer =
        explain(selection, &args.question()).map_err(|error| with_remedy(error, selection))?;
    let mut notes = Vec::from_iter(answer.notes.iter().filter_map(|it| note(it, selection)));
    match args.format {
        Format::Json => write_json(&answer, out)?,
        Format::Csv => write_csv(&answer, out)?,
        Format::Table => notes.extend(write_text(&answer, selection, args.limit, out)?),
    }
    Ok((notes, answer.losses()?))
}

fn write_json(answer: &Explanation, out: &mut dyn Write) -> Result<()> {
    // The path is read while it is serialized, and serde reports a failure of that as invalid data.
    // Such an error must not pass for one of standard output.
    table::write_json_document(answer, out).map_err(|error| match error.kind() {
        ErrorKind::InvalidData => anyhow!("{error}"),
        _ => error.into(),
    })
}

/// CSV holds one table, which is the comparison with typical calls if there is one.
fn write_csv(answer: &Explanation, out: &mut dyn Write) -> Result<()> {
    if let Some(rows) = &answer.vs_median {
        return Ok(table::write_rows(Format::Csv, rows, out)?);
    }
    let mut writer = RowWriter::begin(Format::Csv, &SegmentRow::default(), out)?;
    answer.segments.for_each(|row| Ok(writer.write(row, out)?))?;
    Ok(writer.finish(out)?)
}

/// Returns advice for standard error.
fn write_text(
    answer: &Explanation,
    selection: &Selection,
    limit: Option<usize>,
    out: &mut dyn Write,
) -> Result<Vec<String>> {
    let summary = answer.summary()?;
    for sentence in events::kills(&answer.events.oom_kills, selection.window.trace.start) {
        writeln!(out, "{}", escape_controls(&sentence))?;
    }
    if let Some(deadlock) = &answer.deadlock {
        for sentence in deadlock_sentences(selection, deadlock)? {
            writeln!(out, "{}", escape_controls(&sentence))?;
        }
        writeln!(out)?;
    } else if let Some(all_clear) = &summary.all_clear {
        all_clear::write(all_clear, selection, out)?;
    }
    let mut path = summary.path.map(|path| PathText::new(selection, path)).transpose()?;
    if let Some(path) = path.as_mut().filter(|path| !path.tree.is_contrast) {
        path.sentences.extend(events::retransmits(&answer.events.retransmits, answer.ts));
    }
    path.iter().try_for_each(|path| path.write(out, limit))?;
    findings::write(answer.other_stalls(), limit, out)?;
    Ok(path.map(|path| path.advice).unwrap_or_default())
}

fn note(note: &Note, selection: &Selection) -> Option<String> {
    Some(match *note {
        Note::Incident => incident::summary(selection.trace.manifest().role.incident.as_ref()?),
        Note::TakenAsUtc => {
            "--at lies outside the trace as local time, so it is taken as UTC".into()
        }
        Note::UnfinishedCalls(calls) => {
            let calls = units::quantity(calls, "call has", "calls have");
            format!("{calls} no duration, and may have been slower")
        }
        Note::UnfinishedRequests(requests) => {
            let requests = units::quantity(requests, "request has", "requests have");
            format!("{requests} no duration, and may have been slower")
        }
        Note::InnerService { container: Some(ref container), ref comm } => {
            format!(
                "{comm} in {container} serves such requests too, further in; --container {container} starts there"
            )
        }
        Note::InnerService { ref comm, .. } => {
            format!("{comm} serves such requests too, further in; --comm {comm} starts there")
        }
        Note::LongPolls(ref names) => format!(
            "passed over as slow by habit with no work seen, like a long poll: `{}`; --slowest NAME explains one",
            names.join("`, `")
        ),
        Note::HangOrPoll { id, ref name, dur } => format!(
            "{} had no answer after {}, and hangs or is a long poll; --request {} explains it",
            name.as_ref().map_or("a request".into(), |name| format!("`{name}`")),
            units::duration(dur),
            id.0
        ),
        Note::MinDuration(dur) => {
            let dur = units::duration(dur);
            format!("calls under {dur} were not recorded, so the median is that of the rest")
        }
    })
}

/// Rewords a [`NoSubject`] in terms of the flags. Any other error is returned as it is.
fn with_remedy(error: anyhow::Error, selection: &Selection) -> anyhow::Error {
    match error.downcast_ref() {
        Some(NoSubject::NoRows(Class::Requests)) if selection.lacks(Class::Requests) => {
            anyhow!("no requests were recorded; record with --requests")
        }
        Some(NoSubject::NoRows(Class::Async)) if selection.lacks(Class::Async) => {
            anyhow!("no goroutines or async tasks were recorded; record with --async")
        }
        Some(&NoSubject::NoRows(class)) => anyhow!(why_empty(selection, class)),
        Some(NoSubject::OutsideTrace) => match times::from(selection, selection.window.trace.start)
        {
            Ok(from) => {
                let dur = units::duration(selection.window.trace_dur());
                anyhow!("--at lies outside the trace, which lasts {dur}{from}")
            }
            Err(error) => error,
        },
        None => error,
    }
}
