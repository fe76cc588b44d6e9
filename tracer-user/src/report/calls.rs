//! The text tables of probes: the latency of calls, each function's histogram, and marks.

use std::io::Write;

use anyhow::Result;

use super::labels::file_name;
use crate::table::{Cell, Table};
use crate::{output, units};
use tracer_analysis::report::{Bucket, CallColumns, CallRow, MarkRow, SlowCallRow, View};
use tracer_analysis::{Loss, Selection};
use tracer_format::schema::Nanos;
use tracer_format::text::escape_controls;

/// The number of functions that get a histogram, unless `-n` gives another.
const DEFAULT_HISTOGRAMS: usize = 3;
const MAX_BAR_WIDTH: u64 = 40;
const DETAILS_FIRST_COLUMN_WIDTH: usize = 12;

const RECURSION: &str = "
A call inside a call of the same function is NESTED. TOTAL and its parts count such time at each
level; OUTERMOST counts it once.
";

pub fn table<'a>(rows: &'a [CallRow], columns: &'a CallColumns, title: &str) -> Table<'a> {
    let mut table = Table::of(rows)
        .show(title, |row| Cell::text(&row.function))
        .show("MODULE", |row| row.is_name_shared.then(|| Cell::text(file_name(&row.module))))
        .sparse()
        .show("CALLS", |row| Cell::Count(row.calls))
        .show("NO END", |row| Cell::Count(row.unfinished))
        .sparse()
        .show("NESTED", |row| Cell::Count(row.nested))
        .sparse()
        .show("P50", |row| percentile(row.p50_dur, row.least_p50_dur))
        .show("P99", |row| percentile(row.p99_dur, row.least_p99_dur))
        .show("MAX", |row| row.slowest_of_all.first().map(latency))
        .show("OUTERMOST", |row| {
            row.least_outermost_dur.filter(|_| columns.has_recursion).map(Cell::Dur)
        })
        .sparse()
        .show("TOTAL", |row| row.least_total_dur.map(Cell::Dur))
        .show("ON CPU", |row| row.cpu_dur.map(Cell::Dur))
        .show("OFF CPU", |row| row.off_cpu_dur.map(Cell::Dur))
        .show("UNKNOWN", |row| Cell::Dur(row.unknown_dur.saturating_add(row.unfinished_dur)))
        .sparse();
    for event in &columns.events {
        table = table.show(&format!("{}/call", escape_controls(event)), move |row| {
            let means = row.counters.as_ref()?.counters_per_call.as_ref()?;
            Some(match (*means.get(event)?)? {
                mean if event.ends_with("-clock") => Cell::Dur(mean.round() as i64),
                mean if mean < 100.0 => Cell::Ratio(mean),
                mean => Cell::Count(mean.round() as u64),
            })
        });
    }
    table.done()
}

/// Shows the lower bound instead of the percentile if unfinished calls or requests raise it.
pub fn percentile(finished: Option<Nanos>, lower_bound: Option<Nanos>) -> Option<Cell> {
    match lower_bound.filter(|_| lower_bound != finished) {
        Some(dur) => Some(Cell::Figure(format!(">={}", units::duration(dur)))),
        None => finished.map(Cell::Dur),
    }
}

fn latency(call: &SlowCallRow) -> Cell {
    match call.at_least {
        true => Cell::Figure(format!("at least {}", units::duration(call.dur))),
        false => Cell::Dur(call.dur),
    }
}

/// Prints what follows the table: the histogram and the slowest calls of the first functions.
pub fn write_details(
    view: &View<CallRow, CallColumns>,
    limit: Option<usize>,
    out: &mut dyn Write,
) -> Result<()> {
    if view.columns.has_recursion {
        out.write_all(RECURSION.as_bytes())?;
    }
    let width = output::terminal_width().unwrap_or(usize::MAX);
    for row in view.rows().take(limit.unwrap_or(DEFAULT_HISTOGRAMS)) {
        let ended =
            row.ended.iter().map(|(how, &n)| format!("{} {}", units::count(n), how.as_str()));
        let function = escape_controls(&row.function);
        let module = escape_controls(&row.module);
        writeln!(out, "\n{function} in {module}, ended: {}", Vec::from_iter(ended).join(", "))?;
        if let Some(note) = unfinished_note(&row) {
            writeln!(out, "{note}")?;
        }
        for table in [histogram(&row.histogram), slowest(&row.slowest_of_all)] {
            if table.rows() > 0 {
                table.write_text(out, DETAILS_FIRST_COLUMN_WIDTH, width)?;
            }
        }
    }
    if limit.is_none() && view.total > DEFAULT_HISTOGRAMS {
        writeln!(
            out,
            "\n(histograms of the first {DEFAULT_HISTOGRAMS}; -n ROWS shows one for each row)"
        )?;
    }
    Ok(())
}

/// Describes a call that may have been the slowest, though the trace does not show its length.
pub fn unfinished_note(row: &CallRow) -> Option<String> {
    Some(format!(
        "A call of {} that began at {} was not seen to end; the trace cannot tell if it hung or was abandoned.",
        escape_controls(&row.function),
        units::duration(row.unresolved_start?),
    ))
}

fn histogram(buckets: &[Bucket]) -> Table<'_> {
    let max_calls = buckets.iter().map(|bucket| bucket.calls).max().unwrap_or(0).max(1);
    Table::of(buckets)
        .show("FROM", |bucket| Cell::Dur(bucket.from))
        .show("TO", |bucket| Cell::Dur(bucket.to))
        .show("CALLS", |bucket| Cell::Count(bucket.calls))
        .show("", move |bucket| {
            Cell::Text("#".repeat((bucket.calls * MAX_BAR_WIDTH).div_ceil(max_calls) as usize))
        })
        .done()
}

fn slowest(calls: &[SlowCallRow]) -> Table<'_> {
    Table::of(calls)
        .show("SLOWEST ID", |call| Cell::Int(call.call_id))
        .show("TIME", latency)
        .show("ON CPU", |call| call.cpu_dur.map(Cell::Dur))
        .show("START", |call| Cell::Dur(call.start))
        .show("TID", |call| call.tid.map(Cell::int))
        .show("COMM", |call| Cell::text(&call.comm))
        .show("CONTAINER", |call| call.container.as_ref().map(Cell::text))
        .sparse()
        .done()
}

pub fn marks<'a>(rows: &'a [MarkRow], title: &str) -> Table<'a> {
    Table::of(rows)
        .show(title, |row| Cell::text(&row.text))
        .show("COUNT", |row| Cell::Count(row.marks))
        .show("FIRST", |row| Cell::Dur(row.first))
        .show("LAST", |row| Cell::Dur(row.last))
        .done()
}

/// Says how many calls `--min-duration` left out of the figures, if it left out any.
pub fn left_out(selection: &Selection, losses: &[Loss]) -> Option<String> {
    let calls = losses.iter().find_map(Loss::short_calls).filter(|&calls| calls > 0)?;
    let threshold = selection.min_duration().map(|dur| format!(" {}", units::duration(dur)));
    // A gap does not record which task's calls were left out, or exactly when.
    let narrowed = !(selection.filter.is_empty() && selection.window.is_whole_trace());
    Some(format!(
        "{}{} shorter than --min-duration{} left out; counts, totals and percentiles are of the rest",
        if narrowed { "up to " } else { "" },
        units::quantity(calls, "call", "calls"),
        threshold.unwrap_or_default() + if calls == 1 { " was" } else { " were" },
    ))
}
