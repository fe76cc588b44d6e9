//! What can be done to the rows of all tables at once. It all follows from their declarations.

use std::any::Any;
use std::ops::Range;

use super::{Class, Classes, IdSet, Key, Nanos, Referenced, Rows, Table, TableInfo, TimeRule};

/// The rows of one table, whatever their type.
pub(super) trait AnyTable: Any {
    fn info(&self) -> &'static TableInfo;
    fn count(&self) -> usize;
    fn clear(&mut self);
    fn clip(&mut self, time: &Range<Nanos>);
    fn keep_classes(&mut self, classes: Classes);
    fn keep_ids(&mut self, column: usize, keep: &mut dyn FnMut(i64) -> bool);
    fn add_references_to(&self, referenced: &mut Referenced);
    fn each_loss(&self, visit: &mut dyn FnMut(Class, u64));
}

impl<T: Table> AnyTable for Vec<T> {
    fn info(&self) -> &'static TableInfo {
        T::INFO
    }

    fn count(&self) -> usize {
        self.len()
    }

    fn clear(&mut self) {
        Vec::clear(self);
    }

    fn clip(&mut self, time: &Range<Nanos>) {
        clip_all(self, time);
    }

    fn keep_classes(&mut self, classes: Classes) {
        let is_table_kept = T::INFO.classes.iter().any(|&class| classes.records(class));
        self.retain(|row| match row.as_loss() {
            None | Some((Class::Lifecycle, _)) => true,
            Some((class, _)) => is_table_kept && classes.records(class),
        });
    }

    fn keep_ids(&mut self, column: usize, keep: &mut dyn FnMut(i64) -> bool) {
        self.retain(|row| {
            let mut is_kept = true;
            row.each_integer(|at, id| is_kept &= at != column || keep(id));
            is_kept
        });
    }

    fn add_references_to(&self, referenced: &mut Referenced) {
        if T::INFO.time != TimeRule::Dictionary {
            self.iter().for_each(|row| referenced.add_row(row));
        }
    }

    fn each_loss(&self, visit: &mut dyn FnMut(Class, u64)) {
        self.iter().filter_map(T::as_loss).for_each(|(class, records)| visit(class, records));
    }
}

/// Leaves what belongs to `time` of each row.
pub fn clip_all<T: Table>(rows: &mut Vec<T>, time: &Range<Nanos>) {
    *rows = std::mem::take(rows).into_iter().filter_map(|row| row.clip(time)).collect();
}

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
        }
    }

    /// Calls `visit` with the table, the class and the number of records of each row whose loss
    /// would leave a gap.
    pub fn each_loss(&self, mut visit: impl FnMut(&'static str, Class, u64)) {
        for rows in self.tables() {
            let table = rows.info().name;
            rows.each_loss(&mut |class, records| visit(table, class, records));
        }
    }
}

impl Referenced {
    /// Adds the tasks and stacks that these rows refer to.
    pub fn add(&mut self, rows: &Rows) {
        rows.tables().into_iter().for_each(|rows| rows.add_references_to(self));
    }
}
