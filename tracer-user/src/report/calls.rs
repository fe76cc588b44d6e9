//! `--by call`: a table, and the distribution of each function's calls.

use std::io::Write;

use anyhow::Result;
use serde_json::{Value, json};

use super::views::file_name;
use crate::table::{Builder, Cell, Table};
use crate::{output, units};
use tracer_analysis::{CallStats, Loss, Selection, SlowCall, Window};
use tracer_format::schema::{Name, Nanos};
use tracer_format::text::escape_controls;

/// How many functions get a histogram, unless `-n` says.
const DETAILED: usize = 3;
const BAR: u64 = 40;

const RECURSION: &str = "
A call inside a call of the same function is NESTED. TOTAL and its parts count such time at each
level; OUTERMOST counts it once.
";

pub fn table<'a>(
    rows: &'a [CallStats],
    title: &str,
    window: &Window,
) -> Builder<'a, CallStats<'a>> {
    let has_namesake =
        |row: &CallStats| rows.iter().filter(|r| r.function == row.function).count() > 1;
    let (recursive, start) = (rows.iter().any(is_recursive), window.trace.start);
    Table::of(rows)
        .both("function", title, |row| Cell::text(&row.function))
        .data("module", |row| Cell::text(&row.module))
        .show("MODULE", move |row| has_namesake(row).then(|| file_name(&row.module)))
        .sparse()
        .both("calls", "CALLS", |row| Cell::Count(row.calls))
        .both("unfinished", "NO END", |row| Cell::Count(row.unfinished))
        .sparse()
        .show("NESTED", |row| Cell::Count(row.nested))
        .sparse()
        .show("P50", |row| at_least(row.without_end.p50, row.percentiles.p50))
        .show("P99", |row| at_least(row.without_end.p99, row.percentiles.p99))
        .show("MAX", |row| row.slowest_of_all().first().map(|call| time(call)))
        .show("OUTERMOST", move |row| {
            row.min_known_outermost().filter(|_| recursive).map(Cell::Dur)
        })
        .sparse()
        .show("TOTAL", |row| row.min_known_total().map(Cell::Dur))
        .data("p50_dur", |row| row.percentiles.p50.map(Cell::Dur))
        .data("p99_dur", |row| row.percentiles.p99.map(Cell::Dur))
        .data("max_dur", |row| row.slowest.first().map(|call| Cell::Dur(call.dur)))
        .data("total_dur", |row| row.total.map(Cell::Dur))
        .both("cpu_dur", "ON CPU", |row| row.cpu.map(Cell::Dur))
        .both("off_cpu_dur", "OFF CPU", |row| row.off_cpu.map(Cell::Dur))
        .show("UNKNOWN", |row| Cell::Dur(row.unknown.saturating_add(row.without_end.total)))
        .sparse()
        .data("unknown_dur", |row| Cell::Dur(row.unknown))
        .data("slowest_call_id", |row| row.slowest.first().map(|call| Cell::Int(call.call_id.0)))
        .data("exact_percentiles", |row| Cell::Bool(!row.percentiles.approximate))
        .data("nested", |row| Cell::Count(row.nested))
        .data("outermost_dur", |row| row.outermost().map(Cell::Dur))
        .data("ended", |row| {
            Cell::Object(
                row.ended.iter().map(|(how, &n)| (how.as_str().into(), n.into())).collect(),
            )
        })
        .data("histogram", |row| {
            let bucket = |(from, to, calls)| json!({"from": from, "to": to, "calls": calls});
            Cell::Array(row.histogram().map(bucket).collect())
        })
        .data("slowest", move |row| {
            let calls = row.slowest.iter().map(|call| {
                json!({
                    "call_id": call.call_id.0,
                    "start": call.ts.saturating_sub(start),
                    "dur": call.dur,
                    "cpu_dur": call.cpu,
                    "pid": call.task.pid,
                    "tid": call.task.tid,
                })
            });
            Cell::Array(calls.collect())
        })
}

fn is_recursive(row: &CallStats) -> bool {
    row.nested > 0 || row.min_known_outermost() != row.min_known_total()
}

fn at_least(raised: Option<Nanos>, timed: Option<Nanos>) -> Option<Cell> {
    raised.map(|dur| Cell::Figure(format!(">={}", units::duration(dur)))).or(timed.map(Cell::Dur))
}

fn time(call: &SlowCall) -> Cell {
    match call.at_least {
        true => Cell::Figure(format!("at least {}", units::duration(call.dur))),
        false => Cell::Dur(call.dur),
    }
}

/// The figures that count the calls without an end. They come last, so CSV keeps its columns' places.
pub fn with_unfinished<'a>(
    table: Builder<'a, CallStats<'a>>,
    window: &Window,
) -> Builder<'a, CallStats<'a>> {
    let start = window.trace.start;
    table
        .data("least_p50_dur", |row| row.without_end.p50.or(row.percentiles.p50).map(Cell::Dur))
        .data("least_p99_dur", |row| row.without_end.p99.or(row.percentiles.p99).map(Cell::Dur))
        .data("least_max_dur", |row| row.slowest_of_all().first().map(|call| Cell::Dur(call.dur)))
        .data("least_total_dur", |row| row.min_known_total().map(Cell::Dur))
        .data("slowest_unfinished", move |row| {
            let calls = row.without_end.slowest.iter().map(|call| {
                json!({
                    "call_id": call.call_id.0,
                    "start": call.ts.saturating_sub(start),
                    "seen_dur": call.dur,
                    "pid": call.task.pid,
                    "tid": call.task.tid,
                })
            });
            Cell::Array(calls.collect())
        })
}

/// Adds the mean of each counted event.
pub fn with_counters<'a>(
    mut table: Builder<'a, CallStats<'a>>,
    rows: &'a [CallStats],
    window: &Window,
) -> Table<'a> {
    let events: std::collections::BTreeSet<&Name> =
        rows.iter().flat_map(|row| row.counters.keys()).collect();
    for event in events {
        table = table.show(&format!("{}/call", escape_controls(event)), move |row| {
            Some(match row.counters.get(event)?.value()? {
                mean if event.ends_with("-clock") => Cell::Dur(mean.round() as i64),
                mean if mean < 100.0 => Cell::Ratio(mean),
                mean => Cell::Count(mean.round() as u64),
            })
        });
    }
    let by_event = |row: &CallStats, counted: bool| {
        let pairs = row.counters.iter().map(|(event, mean)| {
            (event.to_string(), if counted { mean.calls.into() } else { Value::from(mean.value()) })
        });
        (!row.counters.is_empty()).then(|| Cell::Object(pairs.collect()))
    };
    let table = table
        .data("counters_per_call", move |row| by_event(row, false))
        .data("counted_calls", move |row| by_event(row, true));
    with_unfinished(table, window).done()
}

/// What follows the table, for people.
pub fn write_details(
    rows: &[CallStats],
    limit: Option<usize>,
    window: &Window,
    out: &mut dyn Write,
) -> Result<()> {
    if rows.iter().any(is_recursive) {
        out.write_all(RECURSION.as_bytes())?;
    }
    let width = output::terminal_width().unwrap_or(usize::MAX);
    for row in rows.iter().take(limit.unwrap_or(DETAILED)) {
        let ended =
            row.ended.iter().map(|(how, &n)| format!("{} {}", units::count(n), how.as_str()));
        let (function, module) = (escape_controls(&row.function), escape_controls(&row.module));
        writeln!(out, "\n{function} in {module}, ended: {}", Vec::from_iter(ended).join(", "))?;
        let (slowest, start) = (row.slowest_of_all(), window.trace.start);
        if let Some(doubt) = doubt(row, window) {
            writeln!(out, "{doubt}")?;
        }
        if !row.slowest.is_empty() {
            histogram(&Vec::from_iter(row.histogram())).write_text(out, 12, width)?;
        }
        if slowest.is_empty() {
            continue;
        }
        (Table::of(&slowest).show("SLOWEST ID", |call| Cell::Int(call.call_id.0)))
            .show("TIME", |call| time(call))
            .show("ON CPU", |call| call.cpu.map(Cell::Dur))
            .show("START", |call| Cell::Dur(call.ts.saturating_sub(start)))
            .show("TID", |call| call.task.tid.map(Cell::int))
            .show("COMM", |call| Cell::text(&call.task.comm))
            .show("CONTAINER", |call| call.task.container_label().map(Cell::text))
            .sparse()
            .done()
            .write_text(out, 12, width)?;
    }
    if limit.is_none() && rows.len() > DETAILED {
        writeln!(out, "\n(histograms of the first {DETAILED}; -n ROWS shows one for each row)")?;
    }
    Ok(())
}

/// Said of a call that may have been the slowest, though nothing shows how long it lasted.
pub fn doubt(row: &CallStats, window: &Window) -> Option<String> {
    let longest = row.slowest_of_all().first().map_or(0, |call| call.dur);
    let ts = row
        .without_end
        .first_in_doubt
        .filter(|&ts| window.trace.end.saturating_sub(ts) > longest)?;
    Some(format!(
        "A call of {} that began at {} was not seen to end; the trace cannot tell if it hung or was abandoned.",
        escape_controls(&row.function),
        units::duration(ts.saturating_sub(window.trace.start)),
    ))
}

fn histogram(buckets: &[(i64, i64, u64)]) -> Table<'_> {
    let most = buckets.iter().map(|bucket| bucket.2).max().unwrap_or(0).max(1);
    Table::of(buckets)
        .show("FROM", |bucket| Cell::Dur(bucket.0))
        .show("TO", |bucket| Cell::Dur(bucket.1))
        .show("CALLS", |bucket| Cell::Count(bucket.2))
        .show("", move |bucket| Cell::Text("#".repeat((bucket.2 * BAR).div_ceil(most) as usize)))
        .done()
}

/// What `--min-duration` did to the figures.
pub fn left_out(selection: &Selection, losses: &[Loss]) -> Option<String> {
    let calls = losses.iter().find_map(Loss::short_calls).filter(|&calls| calls > 0)?;
    let threshold = selection.min_duration().map(|dur| format!(" {}", units::duration(dur)));
    // A gap says neither whose calls they were nor exactly when.
    let narrowed = !(selection.filter.is_empty() && selection.window.is_whole_trace());
    Some(format!(
        "{}{} shorter than --min-duration{} left out; counts, totals and percentiles are of the rest",
        if narrowed { "up to " } else { "" },
        units::quantity(calls, "call", "calls"),
        threshold.unwrap_or_default() + if calls == 1 { " was" } else { " were" },
    ))
}
