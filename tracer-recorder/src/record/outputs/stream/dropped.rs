//! Counts the rows that were dropped from the stream, until they can be reported as a gap.

use std::collections::BTreeMap;
use std::ops::Range;

use tracer_format::schema::{Class, Gap, GapReason, Nanos, Rows};

#[derive(Default)]
struct Tally {
    records: u64,
    /// The count of dropped rows, by table.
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

    /// Counts the rows as dropped, and returns how many they are. Tasks, stacks and frames are not
    /// lost: they are sent with the next row that names them.
    pub fn add(&mut self, rows: &Rows, time: Range<Nanos>) -> u64 {
        self.cover(time);
        let mut all = 0;
        for loss in rows.losses() {
            self.count(loss.class, loss.table, loss.rows, loss.records);
            all += loss.rows;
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

    /// Returns a gap for each class, with how many rows of each table it stands for.
    pub fn into_gaps(self) -> impl Iterator<Item = (Gap, BTreeMap<&'static str, u64>)> {
        let Range { start: ts, end } = self.time.unwrap_or_default();
        self.classes.into_iter().map(move |(class, Tally { records, rows })| {
            let reason = GapReason::PoolFull;
            let lost = Some(records as i64);
            (Gap { ts, dur: end - ts, cpu: None, class, reason, lost }, rows)
        })
    }
}
