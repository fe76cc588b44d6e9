//! Checks what can be told from single rows: their durations, and the ids that they define and use.

use std::any::Any;

use anyhow::Result;

use super::ids::Ids;
use super::source::Source;
use super::tiling::Tiling;
use super::verdict::{Rule, Verdict};
use crate::schema::{AsyncWait, Key, Run, Sink, Table, TableInfo, Wait};

/// The meaning of a column's integers, which decides how they are checked.
#[derive(Clone, Copy)]
enum Meaning {
    Start,
    Duration,
    Defines(Key),
    /// The position of its set in [`Ids`].
    Uses(usize),
    Other,
}

/// Checks all rows of `source`. As a [`Sink`] it is passed each table, and uses only its type.
pub struct FirstPass<'a, S> {
    pub source: &'a S,
    pub ids: Ids,
    pub tiling: Tiling,
    pub verdict: Verdict,
}

impl<S: Source> Sink for FirstPass<'_, S> {
    fn accept<T: Table>(&mut self, _: &[T]) -> Result<()> {
        let meanings = meanings(T::INFO, &mut self.ids);
        self.source.each(|row: T| {
            self.check_integers(&row, &meanings);
            self.check_by_type(&row);
        })
    }
}

fn meanings(table: &'static TableInfo, ids: &mut Ids) -> Vec<Meaning> {
    let mut meanings = Vec::from_iter(table.columns.iter().map(|column| match column.name {
        "ts" => Meaning::Start,
        name if name == "dur" || name.ends_with("_dur") => Meaning::Duration,
        _ => Meaning::Other,
    }));
    table.defined_keys().for_each(|(at, key)| meanings[at] = Meaning::Defines(key));
    for (at, key) in table.foreign_keys() {
        let name = format!("{}.{}", table.name, table.columns[at].name);
        meanings[at] = Meaning::Uses(ids.add_foreign_key(name, key));
    }
    meanings
}

impl<S> FirstPass<'_, S> {
    fn check_integers<T: Table>(&mut self, row: &T, meanings: &[Meaning]) {
        // Every table declares `ts` before its durations.
        let mut ts = 0;
        row.each_integer(|at, number| match meanings[at] {
            Meaning::Start => ts = number,
            Meaning::Duration if number < 0 || ts.checked_add(number).is_none() => {
                let table = T::INFO.name;
                let column = T::INFO.columns[at].name;
                let describe = || format!("{table}: {column} is {number} at ts {ts}");
                self.verdict.violate(Rule::Durations, describe);
            }
            Meaning::Defines(key) => self.ids.define(key, number, &mut self.verdict),
            Meaning::Uses(set) => self.ids.note_use(set, number),
            Meaning::Duration | Meaning::Other => {}
        });
    }

    #[inline]
    fn check_by_type(&mut self, row: &dyn Any) {
        if let Some(&Run { ts, dur, irq_dur, steal_dur, reclaim_dur, .. }) = row.downcast_ref() {
            self.verdict.runs += 1;
            let parts = [irq_dur, steal_dur, reclaim_dur].into_iter().flatten();
            let taken = parts.fold(0, i64::saturating_add);
            if (0..taken).contains(&dur) {
                self.verdict.violate(Rule::Durations, || {
                    format!("runs: its parts add up to {taken} but dur is {dur} at ts {ts}")
                });
            }
        } else if let Some(&Wait { ts, dur, runq_dur, throttled_dur, .. }) = row.downcast_ref() {
            self.verdict.waits += 1;
            let runnable = runq_dur.unwrap_or(0).saturating_add(throttled_dur.unwrap_or(0));
            if (0..runnable).contains(&dur) {
                self.verdict.violate(Rule::Durations, || {
                    format!(
                        "waits: runq_dur + throttled_dur is {runnable} but dur is {dur} at ts {ts}"
                    )
                });
            }
        } else if let Some(&AsyncWait { ts, dur, runq_dur: Some(queued), .. }) = row.downcast_ref()
        {
            if (0..queued).contains(&dur) {
                self.verdict.violate(Rule::Durations, || {
                    format!("async_waits: runq_dur is {queued} but dur is {dur} at ts {ts}")
                });
            }
        } else if let Some(gap) = row.downcast_ref() {
            self.tiling.add_gap(gap);
        } else if let Some(task) = row.downcast_ref() {
            self.tiling.add_task(task);
        }
    }
}
