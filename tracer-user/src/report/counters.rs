//! The columns that show what was counted.

use rustc_hash::FxHashMap;
use serde_json::{Map, Value};

use super::containers;
use crate::table::{Builder, Cell, Table};
use tracer_analysis::{Counted, Group, Grouping, Totals, Usage};
use tracer_format::text::escape_controls;

const SCALED: &str = "
MEASURED is the share of the time for which the PMU had a slot for the event that ran least.
Below 100%, counts and ratios are estimates; count fewer events to make them exact.
";

type Rows<'a> = &'a [(Group<'a>, Totals)];

pub fn processes<'a>(rows: Rows<'a>, counted: &'a Counted) -> Table<'a> {
    let table = Table::of(rows)
        .data("process_id", |(group, _)| Cell::Int(group.leader.process_id.0))
        .both("pid", "PID", |(group, _)| group.pid.map(Cell::int))
        .both("comm", "COMM", |(group, _)| Cell::text(&group.leader.comm));
    let table = containers::columns(table, |(group, _)| group.leader);
    columns(table, counted, usize::MAX, |(_, totals)| Some(totals)).done()
}

/// For the summary, which has room for only so many totals beside the ratios.
pub fn commands<'a>(rows: Rows<'a>, counted: &'a Counted, label: fn(&Group) -> Cell) -> Table<'a> {
    let table = Table::of(rows)
        .data("comm", |(group, _)| Cell::text(&group.leader.comm))
        .data("pid", |(group, _)| group.pid.map(Cell::int))
        .data("processes", |(group, _)| Cell::Count(group.processes))
        .show("COUNTERS", move |(group, _)| label(group));
    let table = containers::keys(table, |(group, _)| group.leader);
    let ratios = counted.ipc().into_iter().chain(counted.miss_rates()).count();
    columns(table, counted, 4usize.saturating_sub(ratios), |(_, totals)| Some(totals)).done()
}

/// The totals of each group, by the position of its leader.
pub struct ByLeader<'a>(&'a Counted<'a>, FxHashMap<usize, Totals>);

impl<'a> ByLeader<'a> {
    pub fn new(counted: &'a Counted<'a>, grouping: Grouping) -> Self {
        let rows = counted.grouped(grouping).into_iter();
        Self(counted, rows.map(|(group, totals)| (group.position, totals)).collect())
    }

    pub fn add_to(
        &'a self,
        table: Builder<'a, (Group<'a>, Usage)>,
    ) -> Builder<'a, (Group<'a>, Usage)> {
        columns(table, self.0, usize::MAX, |(group, _)| self.1.get(&group.position))
    }

    pub fn legend(&self) -> &'static str {
        legend(self.1.values())
    }
}

pub fn legend<'a>(mut totals: impl Iterator<Item = &'a Totals>) -> &'static str {
    if totals.any(is_scaled) { SCALED } else { "" }
}

fn is_scaled(totals: &Totals) -> bool {
    totals.running_ratio().is_some_and(|ratio| ratio < 1.0)
}

fn columns<'a, R>(
    table: Builder<'a, R>,
    counted: &'a Counted,
    most_totals: usize,
    of: impl Fn(&'a R) -> Option<&'a Totals> + Copy + 'a,
) -> Builder<'a, R> {
    let (events, ipc, miss_rates) = (&counted.events, counted.ipc(), counted.miss_rates());
    let mut table =
        table.both("ipc", "IPC", move |row| of(row)?.ratio(&ipc?).map(Cell::Ratio)).sparse();
    for rate in miss_rates.iter().copied() {
        let heading = escape_controls(&events[rate.above]).replace("-misses", "-miss%");
        table = table.show(&heading, move |row| {
            Some(Cell::Share(of(row)?.value(rate.above)?, of(row)?.value(rate.below)?))
        });
    }
    for (index, event) in events.iter().enumerate().take(most_totals) {
        let cell = if event.ends_with("-clock") { Cell::Dur } else { count };
        table = table.show(&escape_controls(event), move |row| of(row)?.value(index).map(cell));
    }
    let object = move |pairs: Vec<(usize, Value)>| {
        let pairs = pairs.into_iter().map(|(event, value)| (events[event].to_string(), value));
        Cell::Object(pairs.collect::<Map<_, _>>())
    };
    table
        .data("miss_rates", move |row| {
            let totals = of(row)?;
            Some(object(miss_rates.iter().map(|r| (r.above, totals.ratio(r).into())).collect()))
        })
        .data("counters", move |row| {
            let totals = of(row)?;
            let value = |event| Some((event, totals.get(event)?.value().into()));
            Some(object((0..events.len()).filter_map(value).collect()))
        })
        .data("running_ratio", move |row| of(row)?.running_ratio().map(Cell::Ratio))
        .show("MEASURED", move |row| {
            let ratio = of(row).filter(|totals| is_scaled(totals))?.running_ratio()?;
            Some(Cell::Share((ratio * 1000.0) as i64, 1000))
        })
        .sparse()
}

fn count(value: i64) -> Cell {
    Cell::Count(value.unsigned_abs())
}
