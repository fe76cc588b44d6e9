//! The text tables of requests, and of who calls whom.

use std::io::Write;

use anyhow::Result;

use super::calls::percentile;
use crate::table::{Builder, Cell, Table};
use crate::{rows, shell, units};
use tracer_analysis::Selection;
use tracer_analysis::report::{CallerRow, Figures, RequestRow, Requests};
use tracer_format::schema::{Protocol, Side};
use tracer_format::text::escape_controls;

/// The number of callers below the table of requests, unless `-n` gives another.
const DEFAULT_CALLERS: usize = 10;

pub fn name(row: &RequestRow) -> &str {
    row.name.as_deref().unwrap_or("[unnamed]")
}

/// Says why a row's times need care, if they do.
fn remark(row: &RequestRow) -> Option<&'static str> {
    [
        (row.open_ended, "open-ended"),
        (row.long_poll, "long poll?"),
        (row.may_hang, "hang or poll?"),
        (row.protocol == Protocol::Unknown.as_str(), "turns"),
    ]
    .into_iter()
    .find_map(|(holds, remark)| holds.then_some(remark))
}

/// Returns the name with its remark. The remark comes first, since a long name is cut at its end.
pub fn label(row: &RequestRow) -> Cell {
    let remark = remark(row).map(|remark| format!("[{remark}] "));
    Cell::Text(remark.unwrap_or_default() + name(row))
}

/// Begins a table with the columns that say whose requests a row has.
fn identity<'a>(rows: &'a [RequestRow], title: &str) -> Builder<'a, RequestRow> {
    Table::of(rows)
        .show(title, label)
        .show("SIDE", |row| Cell::text(row.side))
        .show("SERVICE", |row| Cell::text(&row.service))
}

pub fn rate(figures: &Figures) -> Option<Cell> {
    figures.rate.map(|rate| match rate < 100.0 {
        true => Cell::Figure(format!("{rate:.*}", if rate < 1.0 { 2 } else { 1 })),
        false => Cell::Count(rate.round() as u64),
    })
}

fn counts<'a, R>(table: Builder<'a, R>, of: fn(&R) -> &Figures) -> Builder<'a, R> {
    table
        .show("COUNT", move |row| Cell::Count(of(row).count))
        .show("PER S", move |row| rate(of(row)))
        .show("FAILED", move |row| Cell::Count(of(row).failed))
}

fn latencies<'a, R>(table: Builder<'a, R>, of: fn(&R) -> &Figures) -> Builder<'a, R> {
    table
        .show("P50", move |row| percentile(of(row).p50, of(row).least_p50))
        .show("P99", move |row| percentile(of(row).p99, of(row).least_p99))
        .show("MAX", move |row| percentile(of(row).max, of(row).least_max))
}

/// Returns the summary's table, which has fewer columns.
pub fn section(rows: &[RequestRow]) -> Table<'_> {
    let table = identity(rows, "REQUESTS");
    latencies(counts(table, |row| &row.figures), |row| &row.figures).done()
}

pub fn table(rows: &[RequestRow]) -> Table<'_> {
    let table = counts(identity(rows, "REQUEST"), |row| &row.figures)
        .show("NO ANSWER", |row| Cell::Count(row.figures.unanswered))
        .sparse();
    latencies(table, |row| &row.figures)
        .show("QUEUE P99", |row| row.queue_p99.map(Cell::Dur))
        .sparse()
        .show("SLOWEST ID", |row| row.figures.slowest_request_id.map(Cell::Int))
        .done()
}

pub fn callers(rows: &[CallerRow]) -> Table<'_> {
    let table = Table::of(rows)
        .show("CALLER", |row| Cell::text(&row.caller))
        .show("CALLEE", |row| Cell::text(&row.callee))
        .show("PROTOCOL", |row| Cell::text(row.protocol));
    latencies(counts(table, |row| &row.figures), |row| &row.figures).done()
}

/// Explains the remarks that these rows have.
pub fn legend(rows: &[RequestRow]) -> Vec<&'static str> {
    let has = |word| rows.iter().any(|row| remark(row) == Some(word));
    [
        (has("turns"), "[turns] are of an encrypted or custom protocol, timed from each message to its reply."),
        (has("open-ended"), "[open-ended] requests ask to wait for news, so their length is no delay."),
        (has("long poll?"), "[long poll?] is slow by habit, with no work seen for it. It may wait for news, or just sleep."),
        (has("hang or poll?"), "[hang or poll?] has had no answer, and no work was seen for it. It hangs, or waits for news."),
    ]
    .into_iter()
    .filter_map(|(holds, text)| holds.then_some(text))
    .collect()
}

/// Names the row with the most failures, among rows that a table has no room for. A failure can be
/// quick, and so rank low.
pub fn failures(rows: &[RequestRow], shown: usize) -> Option<String> {
    let (shown, hidden) = rows.split_at_checked(shown)?;
    // A client's failures are no news if its server's row has as many.
    let is_echo = |row: &RequestRow| {
        let is_like = |it: &RequestRow| it.name == row.name && it.side != row.side;
        shown.iter().any(|it| is_like(it) && it.figures.failed >= row.figures.failed)
    };
    let failing = || hidden.iter().filter(|row| row.figures.failed > 0 && !is_echo(row));
    let row = failing().rev().max_by_key(|row| row.figures.failed)?;
    let [failed, count] = [row.figures.failed, row.figures.count].map(units::count);
    let place = if row.side == Side::Server.as_str() { "at" } else { "from" };
    let more = match failing().count() as u64 - 1 {
        0 => String::new(),
        rows => format!(", and some of {}", units::quantity(rows, "other row", "other rows")),
    };
    Some(format!(
        "Not shown: {failed} of {count} {} failed {place} {}{more}.",
        name(row),
        row.service
    ))
}

/// Returns the command that explains a request. It has the request's id, since a name comes from the
/// network and should not be pasted into a shell.
pub fn command(selection: &Selection, id: i64) -> String {
    format!("tracer explain {} --request {id}", shell::path(selection.trace.path()))
}

/// Describes a row's slowest request, and gives the command that explains it.
pub fn slowest(selection: &Selection, row: &RequestRow) -> Option<[String; 2]> {
    let Figures { max, least_max, slowest_request_id, .. } = row.figures;
    let how = if max == least_max { "took" } else { "had no answer after" };
    let doubt = if row.may_hang { ": a hang, or a long poll" } else { "" };
    let dur = units::duration(least_max?);
    Some([
        format!("Slowest: {} {how} {dur} at {}{doubt}.", name(row), row.service),
        format!("`{}` shows why.", command(selection, slowest_request_id?)),
    ])
}

/// Prints what follows the table of requests: its legend, who calls whom, and the next command.
pub fn write_details(
    selection: &Selection,
    requests: &Requests,
    shown: &[RequestRow],
    limit: Option<usize>,
    out: &mut dyn Write,
) -> Result<()> {
    legend(shown).iter().try_for_each(|line| writeln!(out, "{line}"))?;
    let view = requests.by_caller(limit.or(Some(DEFAULT_CALLERS)))?;
    writeln!(out)?;
    rows::print_table(&callers(&Vec::from_iter(view.rows())).out_of(view.total), out)?;
    if let Some(lines) = requests.slowest().and_then(|row| slowest(selection, &row)) {
        writeln!(out)?;
        lines.iter().try_for_each(|line| writeln!(out, "{}", escape_controls(line)))?;
    }
    Ok(())
}
