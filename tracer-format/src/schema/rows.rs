//! Operations on the rows of all tables at once, derived from the tables' declarations.

use std::any::Any;
use std::ops::Range;

use super::any_table::{AnyTable, Loss};
use super::{Class, Classes, IdSet, Key, Nanos, Referenced, Rows, Table, TableInfo, TimeRule};

impl Rows {
    pub fn of<T: Table>(&self) -> &[T] {
        let mut tables = self.tables().into_iter().map(|rows| rows as &dyn Any);
        tables.find_map(|rows| rows.downcast_ref::<Vec<T>>()).map_or(&[], Vec::as_slice)
    }

    /// How many rows there are in all tables together.
    pub fn count(&self) -> usize {
        self.tables().iter().map(|rows| rows.count()).sum()
    }

    /// Removes every row. The vectors keep their capacity.
    pub fn clear(&mut self) {
        self.tables_mut().into_iter().for_each(AnyTable::clear);
    }

    /// Clips the tables of stretches to `time`, and leaves the others as they are.
    pub fn clip_stretches(&mut self, time: &Range<Nanos>) {
        let tables = self.tables_mut().into_iter();
        tables.filter(|it| it.info().time == TimeRule::Stretch).for_each(|it| it.clip(time));
    }

    /// Leaves what belongs to `time`, by each table's time rule.
    ///
    /// A row that refers to one that is left out goes too, unless that one is in a dictionary,
    /// from which an [`Excerpt`](crate::excerpt::Excerpt) can supply it.
    pub fn confine(&mut self, time: &Range<Nanos>) {
        self.tables_mut().into_iter().for_each(|rows| rows.clip(time));
        for rows in self.tables().map(AnyTable::info) {
            let defined = rows.defined_keys().filter(|_| rows.time != TimeRule::Dictionary);
            defined.for_each(|(column, key)| self.drop_orphans(rows, column, key));
        }
    }

    /// `key` is defined by that `column` of `home`. Of rows with the same id, the first stays.
    fn drop_orphans(&mut self, home: &TableInfo, column: usize, key: Key) {
        let mut kept = IdSet::default();
        for rows in self.tables_mut().into_iter().filter(|it| it.info().name == home.name) {
            rows.keep_ids(column, &mut |id| kept.insert(id));
        }
        for rows in self.tables_mut() {
            let info = rows.info();
            for (column, _) in info.foreign_keys().filter(|&(_, it)| it == key) {
                if !info.columns[column].kind.nullable {
                    rows.keep_ids(column, &mut |id| kept.contains(id));
                }
            }
        }
    }

    /// Leaves the rows that a recording of only these classes would have.
    pub fn keep_classes(&mut self, classes: Classes) {
        self.tables_mut().into_iter().for_each(|rows| rows.keep_classes(classes));
        if !classes.records(Class::WaitStacks) {
            self.waits.iter_mut().for_each(|wait| wait.stack_id = None);
            self.async_waits.iter_mut().for_each(|wait| wait.stack_id = None);
        }
    }

    /// Returns the losses to report if these rows are dropped, by table and class.
    pub fn losses(&self) -> impl Iterator<Item = Loss> {
        self.tables().into_iter().flat_map(AnyTable::losses)
    }
}

impl Referenced {
    /// Adds the tasks and stacks that these rows refer to.
    pub fn add(&mut self, rows: &Rows) {
        rows.tables().into_iter().for_each(|rows| rows.add_references_to(self));
    }
}
