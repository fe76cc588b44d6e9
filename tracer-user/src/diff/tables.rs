//! Lays out the rows of a comparison as text.

use std::io::{self, Write};

use super::headline::headline;
use super::labels::{label, percent, signed, trace_name, verdict};
use crate::table::{Cell, Table};
use crate::{output, units};
use tracer_analysis::Selection;
use tracer_analysis::diff::{Both, Diff, Input, Kind, Row, RowKey};
use tracer_format::text::escape_controls;

/// The number of rows of each kind in the overview.
const OVERVIEW_ROWS: usize = 5;
/// Names up to this long leave the sections' columns in line.
const NAME_WIDTH: usize = 40;

pub fn overview(
    diff: &Diff,
    selections: Both<&Selection>,
    limit: Option<usize>,
    out: &mut dyn Write,
) -> io::Result<()> {
    for (side, role) in ["before", "after"].into_iter().enumerate() {
        let input = describe(selections[side], &diff.inputs[side]);
        writeln!(out, "{role:6}  {}", escape_controls(&input))?;
    }
    headline(diff).iter().try_for_each(|line| writeln!(out, "{}", escape_controls(line)))?;
    let limit = limit.unwrap_or(OVERVIEW_ROWS);
    for rows in diff.rows.chunk_by(|one, other| one.key.kind == other.key.kind) {
        let kind = rows[0].key.kind;
        let mut table = table(rows, kind);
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
        diff.noise
    )
}

fn describe(selection: &Selection, input: &Input) -> String {
    let samples =
        input.samples.map(|count| format!(", {}", units::quantity(count, "sample", "samples")));
    let is_whole = input.losses.iter().all(|loss| loss.was_asked_for());
    format!(
        "{}: {}{}; {}",
        trace_name(selection),
        units::duration(input.dur),
        samples.unwrap_or_default(),
        if is_whole { "nothing lost" } else { "it has gaps" }
    )
}

pub fn table(rows: &[Row], kind: Kind) -> Table<'_> {
    let (heading, counted) = match kind {
        Kind::Total => ("IN ALL", "SAMPLES"),
        Kind::Path => ("CRITICAL PATH", "WAITS"),
        Kind::Function => ("FUNCTION", "SAMPLES"),
        Kind::Reason => ("WAIT REASON", "WAITS"),
        Kind::Container => ("CONTAINER", "WAITS"),
        Kind::Call => ("CALL", "CALLS"),
        Kind::Request => ("REQUEST", "REQUESTS"),
    };
    Table::of(rows)
        .show(heading, |row| Cell::Text(row_name(&row.key)))
        .show(" BEFORE", |row| Cell::Dur(row.before))
        .show("  AFTER", |row| Cell::Dur(row.after))
        .show("  CHANGE", |row| Cell::Figure(signed(row.change())))
        .show("       %", |row| percent(row).map(Cell::Figure))
        .show("   NOISE", |row| {
            row.margin.map(|it| Cell::Figure(format!("±{}", units::duration(it))))
        })
        .show("VERDICT", |row| Cell::Text(verdict(row)))
        .show(counted, |row| {
            row.counts.map(|counts| Cell::Text(counts.map(units::count).join(" → ")))
        })
        .sparse()
        .done()
}

/// Names a row. The measure comes first where names are long, since they are cut at their end.
fn row_name(key: &RowKey) -> String {
    let name = key.name.as_deref();
    let measure = key.measure.as_str();
    match (key.kind, key.measure) {
        (Kind::Total, _) => label(key),
        (Kind::Reason | Kind::Path, _) => name.unwrap_or_default().into(),
        (Kind::Container, _) => format!("{measure:9} {}", name.unwrap_or("[no container]")),
        _ => format!("{measure:5} {}", name.unwrap_or_default()),
    }
}
