//! `--by counter`, and the columns of counted events that other views include.

use std::collections::BTreeMap;

use anyhow::Result;
use rustc_hash::FxHashMap;
use serde::Serialize;

use super::identity::{GroupName, Placement};
use super::view::View;
use crate::totals::{Counts, EventTotals, Ratio};
use crate::{Group, Grouping, Selection};
use tracer_format::schema::Name;

/// The perf counters of one row. Every field is `None` if nothing was counted.
#[derive(Default, Serialize)]
pub struct Counters {
    /// Instructions per cycle.
    pub ipc: Option<f64>,
    /// Misses per access, by the event that counts the misses.
    pub miss_rates: Option<BTreeMap<Name, Option<f64>>>,
    /// The count of each event, scaled for multiplexing.
    pub counters: Option<BTreeMap<Name, Option<i64>>>,
    /// The share of the time for which the event that ran least was on the PMU.
    pub running_ratio: Option<f64>,
}

impl Counters {
    pub fn count(&self, event: &str) -> Option<i64> {
        *self.counters.as_ref()?.get(event)?
    }
}

/// The events of all the rows of a view.
#[derive(Clone)]
pub struct CounterColumns {
    /// The events are in the order in which the recording asked for them.
    pub events: Vec<Name>,
    /// Whether any count is an estimate, because its event had to share the PMU.
    pub is_scaled: bool,
    ipc: Option<Ratio>,
    miss_rates: Vec<Ratio>,
}

impl CounterColumns {
    /// Returns the columns, and the totals of each group with the highest first count first.
    fn read(selection: &Selection, grouping: Grouping) -> Result<(Self, GroupTotals<'_>)> {
        let counts = Counts::read(selection)?;
        let groups = counts.grouped(grouping);
        let mut ratios = groups.iter().filter_map(|(_, totals)| totals.running_ratio());
        let is_scaled = ratios.any(|ratio| ratio < 1.0);
        let ipc = counts.ipc();
        let miss_rates = counts.miss_rates();
        Ok((Self { events: counts.events, is_scaled, ipc, miss_rates }, groups))
    }

    pub fn has_ipc(&self) -> bool {
        self.ipc.is_some()
    }

    /// Returns the event that counts misses and the event that counts accesses, for each miss rate.
    pub fn miss_rates(&self) -> impl ExactSizeIterator<Item = (&Name, &Name)> {
        self.miss_rates.iter().map(|it| (&self.events[it.numerator], &self.events[it.denominator]))
    }

    fn counters(&self, totals: &EventTotals) -> Counters {
        let name = |event: usize| self.events[event].clone();
        let rates = self.miss_rates.iter().map(|it| (name(it.numerator), totals.ratio(it)));
        let count = |event| Some((name(event), totals.get(event)?.value()));
        Counters {
            ipc: self.ipc.and_then(|ipc| totals.ratio(&ipc)),
            miss_rates: Some(rates.collect()),
            counters: Some((0..self.events.len()).filter_map(count).collect()),
            running_ratio: totals.running_ratio(),
        }
    }
}

type GroupTotals<'a> = Vec<(Group<'a>, EventTotals)>;

/// The counters of each group, for a view whose rows come from something else.
pub(super) struct CountersByGroup {
    pub columns: CounterColumns,
    /// The key is the position of the group's leader.
    totals: FxHashMap<usize, EventTotals>,
}

impl CountersByGroup {
    pub fn read(selection: &Selection, grouping: Grouping) -> Result<Self> {
        let (columns, groups) = CounterColumns::read(selection, grouping)?;
        let totals = groups.into_iter().map(|(group, totals)| (group.position, totals)).collect();
        Ok(Self { columns, totals })
    }

    pub fn of(&self, group: &Group) -> Counters {
        self.totals.get(&group.position).map(|it| self.columns.counters(it)).unwrap_or_default()
    }
}

#[derive(Default, Serialize)]
pub struct CounterRow {
    pub process_id: i64,
    pub pid: Option<i32>,
    pub comm: Name,
    #[serde(flatten)]
    pub placement: Placement,
    #[serde(flatten)]
    pub counters: Counters,
}

/// Returns the counts of each process, with the highest count of the first event first.
pub fn by_counter(
    selection: &Selection,
    limit: Option<usize>,
) -> Result<View<'_, CounterRow, CounterColumns>> {
    let (columns, groups) = CounterColumns::read(selection, Grouping::Process)?;
    let events = columns.clone();
    let view = View::new(groups, limit, move |(group, totals)| CounterRow {
        process_id: group.leader.process_id.0,
        pid: group.pid,
        comm: group.leader.comm.clone(),
        placement: Placement::of(group.leader),
        counters: events.counters(totals),
    });
    Ok(view.with_columns(columns))
}

/// A row of the summary: the counts of the processes that share a name and a container.
#[derive(Serialize)]
pub struct CommandCounterRow {
    pub comm: Name,
    pub pid: Option<i32>,
    pub processes: u64,
    #[serde(flatten)]
    pub placement: Placement,
    #[serde(flatten)]
    pub counters: Counters,
    #[serde(skip)]
    pub name: GroupName,
}

pub(super) fn by_command(
    selection: &Selection,
) -> Result<(Vec<CommandCounterRow>, CounterColumns)> {
    let (columns, groups) = CounterColumns::read(selection, Grouping::Command)?;
    let rows = groups.iter().map(|(group, totals)| CommandCounterRow {
        comm: group.leader.comm.clone(),
        pid: group.pid,
        processes: group.processes,
        placement: Placement::of(group.leader),
        counters: columns.counters(totals),
        name: GroupName::of(group),
    });
    Ok((rows.collect(), columns))
}
