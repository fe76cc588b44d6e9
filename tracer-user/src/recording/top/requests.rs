//! The level of `top` whose rows are requests.

use std::cmp::Ordering;

use anyhow::Result;

use super::rows::{Row, Sort};
use crate::report::{calls::percentile, requests};
use crate::table::{Cell, Table};
use crate::units;
use tracer_analysis::Selection;
use tracer_analysis::report::{CallerRow, RequestRow, Requests};

/// The details have no room for more callers or callees.
const MAX_LINES: usize = 7;

pub struct RequestDetails {
    pub row: RequestRow,
    /// The row's place in `report --by request`.
    rank: usize,
    /// A line for each caller of the row's service, and one for each that it calls.
    pub callers: Vec<String>,
    pub callees: Vec<String>,
}

pub fn read(selection: &Selection) -> Result<Vec<RequestDetails>> {
    let all = Requests::read(selection)?;
    let edges = Vec::from_iter(all.by_caller(None)?.rows());
    let line = |edge: &CallerRow, other: &str| {
        let p99 = edge.figures.least_p99.map_or("-".into(), units::duration);
        format!("{:>7}  p99 {p99:>6}  {other}", units::count(edge.figures.count))
    };
    let view = all.by_request(None);
    let rows = view.rows().enumerate().map(|(rank, row)| {
        let to = edges.iter().filter(|edge| edge.callee == row.service);
        let from = edges.iter().filter(|edge| edge.caller == row.service);
        let callers = to.take(MAX_LINES).map(|edge| line(edge, &edge.caller)).collect();
        let callees = from.take(MAX_LINES).map(|edge| line(edge, &edge.callee)).collect();
        RequestDetails { row, rank, callers, callees }
    });
    Ok(rows.collect())
}

impl RequestDetails {
    /// Orders names ascending and figures descending. Any other column keeps the report's order.
    pub fn compare(&self, other: &Self, sort: Sort) -> Ordering {
        let [own, others] = [self, other].map(|it| &it.row.figures);
        let first = match sort {
            Sort::Rate => others.count.cmp(&own.count),
            Sort::Failed => others.failed.cmp(&own.failed),
            Sort::P99 => others.least_p99.cmp(&own.least_p99),
            Sort::Name => self.row.name.cmp(&other.row.name),
            Sort::Cpu | Sort::Runq | Sort::Throttled => Ordering::Equal,
        };
        first.then(self.rank.cmp(&other.rank))
    }
}

/// `heading` marks the heading of the column that the rows are sorted by.
pub fn table<'a>(rows: &'a [&Row], heading: impl Fn(Sort, &str) -> String) -> Table<'a> {
    let column = |cell: fn(&RequestRow) -> Option<Cell>| {
        move |row: &&Row| row.request.as_ref().and_then(|it| cell(&it.row))
    };
    Table::of(rows)
        .show(&heading(Sort::Name, "REQUEST"), column(|it| Some(requests::label(it))))
        .show("SIDE", column(|it| Some(Cell::text(it.side))))
        .show("SERVICE", column(|it| Some(Cell::text(&it.service))))
        .show(&heading(Sort::Cpu, "TOTAL"), column(|it| Some(Cell::Dur(it.figures.total_dur))))
        .show(&heading(Sort::Rate, "PER S"), column(|it| requests::rate(&it.figures)))
        .show(&heading(Sort::Failed, "FAILED"), column(|it| Some(Cell::Count(it.figures.failed))))
        .show("P50", column(|it| percentile(it.figures.p50, it.figures.least_p50)))
        .show(
            &heading(Sort::P99, "P99"),
            column(|it| percentile(it.figures.p99, it.figures.least_p99)),
        )
        .show("MAX", column(|it| percentile(it.figures.max, it.figures.least_max)))
        .done()
}
