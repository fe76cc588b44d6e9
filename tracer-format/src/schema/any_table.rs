//! One table's rows behind a trait object, so that all tables can be handled in a loop.

use std::any::Any;
use std::ops::Range;

use super::{Class, Classes, Nanos, Referenced, Table, TableInfo, TimeRule};

/// The counts that a gap reports if some rows of one table and one class are dropped.
pub struct Loss {
    pub table: &'static str,
    pub class: Class,
    pub rows: u64,
    pub records: u64,
}

/// The rows of one table, whatever their type.
pub(super) trait AnyTable: Any {
    fn info(&self) -> &'static TableInfo;
    fn count(&self) -> usize;
    fn clear(&mut self);
    fn clip(&mut self, time: &Range<Nanos>);
    fn keep_classes(&mut self, classes: Classes);
    fn keep_ids(&mut self, column: usize, keep: &mut dyn FnMut(i64) -> bool);
    fn add_references_to(&self, referenced: &mut Referenced);
    fn losses(&self) -> Vec<Loss>;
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

    fn losses(&self) -> Vec<Loss> {
        let mut losses = Vec::<Loss>::new();
        for (class, records) in self.iter().filter_map(T::as_loss) {
            match losses.iter_mut().find(|loss| loss.class == class) {
                Some(loss) => (loss.rows, loss.records) = (loss.rows + 1, loss.records + records),
                None => losses.push(Loss { table: T::INFO.name, class, rows: 1, records }),
            }
        }
        losses
    }
}

/// Leaves what belongs to `time` of each row.
pub fn clip_all<T: Table>(rows: &mut Vec<T>, time: &Range<Nanos>) {
    *rows = std::mem::take(rows).into_iter().filter_map(|row| row.clip(time)).collect();
}
