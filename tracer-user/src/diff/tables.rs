//! The rows of a comparison, for people and for programs.

use std::io::{self, Write};

use super::headline::headline;
use super::{Comparison, Input};
use crate::table::{Cell, Table};
use crate::{output, units};
use tracer_analysis::diff::{Doubt, Kind, Measure, Row, Subject, Verdict};
use tracer_format::schema::Nanos;
use tracer_format::text::escape_controls;

/// How many rows of each kind the overview has.
const OVERVIEW_ROWS: usize = 5;
const KINDS: [Kind; 6] =
    [Kind::Total, Kind::Path, Kind::Function, Kind::Reason, Kind::Container, Kind::Call];
/// Names up to this long leave the sections' columns in line.
const NAME_WIDTH: usize = 40;

pub fn overview(
    comparison: &Comparison,
    limit: Option<usize>,
    out: &mut dyn Write,
) -> io::Result<()> {
    for (role, input) in ["before", "after"].into_iter().zip(&comparison.inputs) {
        writeln!(out, "{role:6}  {}", escape_controls(&describe(input)))?;
    }
    headline(comparison).iter().try_for_each(|line| writeln!(out, "{}", escape_controls(line)))?;
    let limit = limit.unwrap_or(OVERVIEW_ROWS);
    for kind in KINDS {
        let rows = Vec::from_iter(comparison.rows.iter().filter(|row| row.subject.kind == kind));
        if rows.is_empty() {
            continue;
        }
        let mut table = table(&rows, kind);
        if kind != Kind::Total && limit < rows.len() {
            table.limit(limit);
            table.subtitle(&format!(" ({limit} of {})", units::count(rows.len() as u64)));
        }
        writeln!(out)?;
        let width = output::terminal_width().unwrap_or(usize::MAX);
        table.write_text(out, NAME_WIDTH.min(width / 3), width)?;
    }
    writeln!(
        out,
        "\nNOISE is sampling error, and {}% for what differs from run to run (--noise).",
        comparison.noise
    )
}

fn describe(input: &Input) -> String {
    let side = &input.side;
    let samples = side.profile.as_ref().map(|profile| profile.all.count);
    let samples = samples.map(|count| format!(", {}", units::quantity(count, "sample", "samples")));
    let is_whole = side.losses.iter().all(|loss| loss.was_asked_for());
    format!(
        "{}: {}{}; {}",
        input.name(),
        units::duration(side.dur),
        samples.unwrap_or_default(),
        if is_whole { "nothing lost" } else { "it has gaps" }
    )
}

pub fn table<'a>(rows: &'a [&'a Row], kind: Kind) -> Table<'a> {
    let (heading, counted) = match kind {
        Kind::Total => ("IN ALL", "SAMPLES"),
        Kind::Path => ("CRITICAL PATH", "WAITS"),
        Kind::Function => ("FUNCTION", "SAMPLES"),
        Kind::Reason => ("WAIT REASON", "WAITS"),
        Kind::Container => ("CONTAINER", "WAITS"),
        Kind::Call => ("CALL", "CALLS"),
    };
    let count = |side: usize| move |row: &&Row| row.counts.map(|counts| Cell::Count(counts[side]));
    Table::of(rows)
        .data("by", |row| Cell::text(kind_name(row.subject.kind)))
        .data("name", |row| row.subject.name.as_ref().map(Cell::text))
        .data("measure", |row| Cell::text(measure_name(row.subject.measure)))
        .show(heading, |row| Cell::Text(row_name(&row.subject)))
        .both("before_dur", " BEFORE", |row| Cell::Dur(row.before))
        .both("after_dur", "  AFTER", |row| Cell::Dur(row.after))
        .data("change_dur", |row| Cell::Dur(row.change()))
        .show("  CHANGE", |row| Cell::Figure(signed(row.change())))
        .show("       %", |row| percent(row).map(Cell::Figure))
        .data("noise_dur", |row| row.margin.map(Cell::Dur))
        .show("   NOISE", |row| {
            row.margin.map(|it| Cell::Figure(format!("±{}", units::duration(it))))
        })
        .data("verdict", |row| Cell::text(verdict_name(row.verdict)))
        .data("doubt", |row| doubt_name(row.verdict).map(Cell::text))
        .show("VERDICT", |row| Cell::Text(verdict(row)))
        .data("before_count", count(0))
        .data("after_count", count(1))
        .show(counted, |row| {
            row.counts.map(|counts| Cell::Text(counts.map(units::count).join(" → ")))
        })
        .sparse()
        .done()
}

/// As in `CPU time` and `p99 of handle`.
pub fn label(metric: &Subject) -> String {
    match (&metric.name, metric.measure) {
        (Some(name), measure) => format!("{} of {name}", measure_name(measure)),
        (None, Measure::Wall) => "wall time".into(),
        (None, _) => "CPU time".into(),
    }
}

pub fn signed(change: Nanos) -> String {
    format!("{}{}", if change > 0 { "+" } else { "" }, units::duration(change))
}

pub fn percent(row: &Row) -> Option<String> {
    let percent = 100.0 * row.change() as f64 / row.before as f64;
    let decimals = usize::from(percent.abs() < 1000.0);
    (row.before > 0).then(|| format!("{percent:+.decimals$}%"))
}

/// The measure comes first where names are long, since they are cut at their end.
fn row_name(subject: &Subject) -> String {
    let (name, measure) = (subject.name.as_deref(), measure_name(subject.measure));
    match (subject.kind, subject.measure) {
        (Kind::Total, _) => label(subject),
        (Kind::Reason | Kind::Path, _) => name.unwrap_or_default().into(),
        (Kind::Container, _) => format!("{measure:9} {}", name.unwrap_or("[no container]")),
        _ => format!("{measure:5} {}", name.unwrap_or_default()),
    }
}

pub fn verdict(row: &Row) -> String {
    let doubt = doubt_name(row.verdict).map(|doubt| format!(" ({})", doubt.replace('_', " ")));
    format!("{}{}", verdict_name(row.verdict), doubt.unwrap_or_default())
}

fn verdict_name(verdict: Verdict) -> &'static str {
    match verdict {
        Verdict::More => "more",
        Verdict::Less => "less",
        Verdict::Noise => "noise",
        Verdict::Unknown(_) => "unknown",
    }
}

fn doubt_name(verdict: Verdict) -> Option<&'static str> {
    let Verdict::Unknown(doubt) = verdict else { return None };
    Some(match doubt {
        Doubt::Gaps => "gaps",
        Doubt::Stacks => "stacks",
        Doubt::Length => "length",
        Doubt::Settings => "settings",
        Doubt::Unfinished => "unfinished",
        Doubt::TooFew => "too_few",
    })
}

fn kind_name(kind: Kind) -> &'static str {
    match kind {
        Kind::Total => "total",
        Kind::Path => "path",
        Kind::Function => "function",
        Kind::Reason => "reason",
        Kind::Container => "container",
        Kind::Call => "call",
    }
}

fn measure_name(measure: Measure) -> &'static str {
    match measure {
        Measure::Cpu => "cpu",
        Measure::Wall => "wall",
        Measure::Own => "self",
        Measure::P50 => "p50",
        Measure::P99 => "p99",
        Measure::Total => "total",
        Measure::Blocked => "blocked",
        Measure::Runq => "runq",
        Measure::Throttled => "throttled",
    }
}
