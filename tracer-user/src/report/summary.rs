//! Prints the report without `--by`: one screen with what a person wants to know first.

use std::io::Write;

use anyhow::Result;

use super::findings::{self, Context};
use super::unusual::Unusual;
use super::{
    async_waits, binaries, calls, counters, events, functions, overview, requests, usage, waits,
};
use crate::select::why_empty;
use crate::table::{self, Format, Table};
use crate::{output, units};
use tracer_analysis::report::{self, Summary};
use tracer_analysis::{Loss, Selection};
use tracer_format::schema::Class;
use tracer_format::text::escape_controls;

const SCREEN_LINES: usize = 29;
const SCREEN_WIDTH: usize = 100;
/// The first column of every section is at least this wide, so that the sections line up.
const FIRST_COLUMN_WIDTH: usize = 34;
const MAX_SECTION_ROWS: usize = 8;
const MAX_REQUEST_ROWS: usize = 5;
const MAX_IDLE_ROWS: usize = 3;
const MORE: &str = "More: tracer neighbors; tracer report --by container|process|thread|tree|function|call|wait|...";
const MORE_WITH_REQUESTS: &str =
    "More: tracer neighbors; tracer report --by request|caller|container|process|function|wait|...";
const MORE_WITH_TASKS: &str = "More: tracer neighbors; tracer report --by async|request|container|process|function|binary|...";
const MORE_WITH_BINARY: &str = "More: tracer neighbors; tracer report --by binary|container|process|thread|function|call|wait|...";

/// The tables of the summary, each with the name of its section.
pub type Sections<'a> = Vec<(&'static str, Table<'a>)>;

/// Prints the summary. If it is empty, returns the reason.
pub fn write(
    selection: &Selection,
    losses: &[Loss],
    format: Format,
    limit: Option<usize>,
    out: &mut dyn Write,
) -> Result<Option<String>> {
    // A text table is limited as it is laid out, since its heading says how many rows it has in all.
    let (summary, unusual) = read(selection, losses, limit.filter(|_| format == Format::Json))?;
    let is_narrowed = !selection.filter.is_empty() || !selection.window.is_whole_trace();
    if format == Format::Json {
        table::write_json_document(&summary, out)?;
    } else if !summary.is_empty() || !is_narrowed {
        let mut head = overview::lines(selection, &summary);
        let findings = findings::lines(&Context { selection, summary: &summary })?;
        head.extend((!findings.is_empty()).then(String::new));
        head.extend(findings);
        head.extend(request_lines(&summary, limit)?);
        let slowest = summary.slowest_request.as_ref();
        let explained = unusual.as_ref().and_then(|unusual| unusual.request_id);
        let slowest = slowest.filter(|row| row.figures.slowest_request_id != explained);
        head.extend(
            slowest.and_then(|row| requests::slowest(selection, row)).into_iter().flatten(),
        );
        let foot = Vec::from_iter(summary.stack_flaws.iter().map(binaries::summary_line));
        let mut sections = sections(&summary);
        sections.retain(|(_, table)| table.rows() > 0);
        match limit {
            Some(limit) => sections.iter_mut().for_each(|(_, table)| table.limit(limit)),
            None => fit_to_screen(&mut sections, head.len() + foot.len()),
        }
        let more = match (foot.is_empty(), summary.requests.is_empty()) {
            _ if !summary.async_waits.is_empty() => MORE_WITH_TASKS,
            (false, _) => MORE_WITH_BINARY,
            (true, false) => MORE_WITH_REQUESTS,
            (true, true) => MORE,
        };
        write_screen(&head, sections, &foot, more, out)?;
    }
    Ok(summary.is_empty().then(|| why_empty(selection, Class::Sched)))
}

/// Returns the table of requests, and any failures that it hides.
fn request_lines(summary: &Summary, limit: Option<usize>) -> Result<Vec<String>> {
    let (mut text, shown) = (Vec::new(), limit.unwrap_or(MAX_REQUEST_ROWS));
    if !summary.requests.is_empty() {
        let mut table = requests::section(&summary.requests);
        table.limit(shown);
        write_section(&mut table, &mut text)?;
    }
    let failures = requests::failures(&summary.requests, shown);
    Ok(String::from_utf8(text)?.lines().map(String::from).chain(failures).collect())
}

/// Computes the summary, while another thread looks for what stands out.
pub fn read<'a>(
    selection: &'a Selection,
    losses: &[Loss],
    limit: Option<usize>,
) -> Result<(Summary, Option<Unusual<'a>>)> {
    let (mut summary, unusual) = Unusual::during(selection, |unusual| {
        Ok((report::summary(selection, losses, limit)?, unusual()?))
    })?;
    summary.headline = unusual.as_ref().map(Unusual::headline);
    summary.findings = findings::find(&Context { selection, summary: &summary }, unusual.as_ref())?;
    Ok((summary, unusual))
}

/// Returns the tables in the order in which they are shown. Some may be empty.
pub fn sections(summary: &Summary) -> Sections<'_> {
    let (delayed, idle) = summary.blocked.split_at(summary.delayed_rows);
    let mut sections = vec![
        ("cpu", usage::cpu_section(&summary.cpu, summary.trace.dur)),
        ("runq", usage::runq_section(&summary.runq)),
    ];
    let blocked_index = if summary.blocking_leads { 0 } else { sections.len() };
    sections.insert(blocked_index, ("blocked", waits::blocked_section(delayed)));
    sections.push(("async", async_waits::section(&summary.async_waits)));
    sections.push(("counters", counters::section(&summary.counters, &summary.counter_columns)));
    let several_events = !summary.more_functions.is_empty();
    for rows in [&summary.functions].into_iter().chain(&summary.more_functions) {
        sections.push(("functions", functions::section(rows, several_events)));
    }
    sections.extend([
        ("calls", calls::table(&summary.calls, &summary.call_columns, "PROBED CALLS")),
        ("marks", calls::marks(&summary.marks, "MARKS")),
        ("tracepoints", events::table(&summary.tracepoints, "TRACEPOINTS")),
        ("idle", waits::idle_section(idle)),
    ]);
    sections
}

/// Shares the screen's lines among the tables, one row at a time. Each table gets at least one row.
fn fit_to_screen(tables: &mut Sections, head_lines: usize) {
    // The idle waits are dropped if they would leave every other table with a single row.
    let is_full = head_lines + 4 * tables.len() + 2 > SCREEN_LINES;
    if is_full && tables.iter().any(|(name, _)| *name == "blocked") {
        tables.retain(|(name, _)| *name != "idle");
    }
    // Each section takes two lines besides its rows, and so does the closing hint.
    let mut spare = SCREEN_LINES.saturating_sub(head_lines + 2 * (tables.len() + 1));
    for rows in 1..=MAX_SECTION_ROWS {
        for (name, table) in tables.iter_mut().filter(|(_, table)| table.rows() >= rows) {
            if (spare > 0 && (rows <= MAX_IDLE_ROWS || *name != "idle")) || rows == 1 {
                table.limit(rows);
                spare = spare.saturating_sub(1);
            }
        }
    }
}

fn write_screen(
    head: &[String],
    mut tables: Sections,
    foot: &[String],
    more: &str,
    out: &mut dyn Write,
) -> Result<()> {
    head.iter().try_for_each(|line| writeln!(out, "{}", escape_controls(line)))?;
    tables.iter_mut().try_for_each(|(_, table)| write_section(table, out))?;
    if !tables.is_empty() {
        writeln!(out)?;
        foot.iter().try_for_each(|line| writeln!(out, "{}", escape_controls(line)))?;
        writeln!(out, "{more}")?;
    }
    Ok(())
}

fn write_section(table: &mut Table, out: &mut dyn Write) -> Result<()> {
    let shown = table.shown().count();
    let rows = table.rows();
    if shown < rows {
        table.subtitle(&format!(" ({shown} of {})", units::count(rows as u64)));
    }
    writeln!(out)?;
    let width = output::terminal_width().unwrap_or(SCREEN_WIDTH).min(SCREEN_WIDTH);
    Ok(table.write_text(out, FIRST_COLUMN_WIDTH, width)?)
}
