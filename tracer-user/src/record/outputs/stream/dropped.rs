//! The rows that a stream lacks, until a gap says so.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::schema::{Class, Gap, GapReason, Nanos, Rows};

#[derive(Default)]
struct Tally {
    records: u64,
    /// By table.
    rows: BTreeMap<&'static str, u64>,
}

#[derive(Default)]
pub struct Dropped {
    time: Option<Range<Nanos>>,
    classes: BTreeMap<Class, Tally>,
}

impl Dropped {
    pub fn is_empty(&self) -> bool {
        self.classes.is_empty()
    }

    /// Returns how many rows that is. Tasks, stacks and frames are not lost: they come with the
    /// next row that names them.
    pub fn add(&mut self, rows: &Rows, time: Range<Nanos>) -> u64 {
        self.cover(time);
        let switches = rows.runs.iter().filter(|run| run.end_state.is_switch());
        let hits = rows.marks.iter().filter(|mark| mark.task_id.is_some()).count();
        let one_each = |class, table, rows| (class, table, rows, rows);
        let tables = [
            (Class::Sched, "runs", rows.runs.len(), switches.count()),
            (Class::Sched, "waits", rows.waits.len(), 0),
            one_each(Class::Throttles, "throttles", rows.throttles.len()),
            one_each(Class::Lifecycle, "forks", rows.forks.len()),
            one_each(Class::Lifecycle, "execs", rows.execs.len()),
            one_each(Class::Lifecycle, "exits", rows.exits.len()),
            one_each(Class::Lifecycle, "marks", rows.marks.len() - hits),
            (Class::WaitStacks, "titles", rows.titles.len(), rows.titles.len()),
            one_each(Class::Mappings, "mappings", rows.mappings.len()),
            one_each(Class::Samples, "samples", rows.samples.len()),
            one_each(Class::Counters, "counters", rows.counters.len()),
            (Class::Calls, "calls", rows.calls.len(), 2 * rows.calls.len()),
            (Class::Calls, "call_counters", rows.call_counters.len(), 0),
            one_each(Class::Calls, "marks", hits),
        ];
        // What the recorder itself has lost is missing from the stream too.
        let gaps =
            rows.gaps.iter().map(|gap| (gap.class, "gaps", 1, gap.lost.unwrap_or(0) as usize));
        let mut all = 0;
        for (class, table, rows, records) in tables.into_iter().chain(gaps).filter(|it| it.2 > 0) {
            self.count(class, table, rows as u64, records as u64);
            all += rows as u64;
        }
        all
    }

    fn cover(&mut self, time: Range<Nanos>) {
        let start = self.time.as_ref().map_or(time.start, |so_far| so_far.start);
        self.time = Some(start..time.end);
    }

    fn count(&mut self, class: Class, table: &'static str, rows: u64, records: u64) {
        let tally = self.classes.entry(class).or_default();
        *tally.rows.entry(table).or_default() += rows;
        tally.records += records;
    }

    pub fn merge(&mut self, later: Self) {
        later.time.into_iter().for_each(|time| self.cover(time));
        for (class, Tally { mut records, rows }) in later.classes {
            for (table, rows) in rows {
                self.count(class, table, rows, std::mem::take(&mut records));
            }
        }
    }

    /// Each with how many rows of which tables it stands for.
    pub fn into_gaps(self) -> impl Iterator<Item = (Gap, BTreeMap<&'static str, u64>)> {
        let Range { start: ts, end } = self.time.unwrap_or_default();
        self.classes.into_iter().map(move |(class, Tally { records, rows })| {
            let (reason, lost) = (GapReason::PoolFull, Some(records as i64));
            (Gap { ts, dur: end - ts, cpu: None, class, reason, lost }, rows)
        })
    }
}
