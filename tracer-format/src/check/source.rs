//! Where a check gets its rows: from a stored trace, or from memory.

use anyhow::Result;

use crate::schema::{Rows, Table};
use crate::store::Trace;

/// Tables that can be read more than once.
pub trait Source {
    fn read<T: Table>(&self) -> impl Iterator<Item = Result<T>>;

    fn each<T: Table>(&self, mut visit: impl FnMut(T)) -> Result<()> {
        self.read().try_for_each(|row| row.map(&mut visit))
    }
}

impl Source for Trace {
    fn read<T: Table>(&self) -> impl Iterator<Item = Result<T>> {
        self.rows(None)
    }
}

impl Source for Rows {
    fn read<T: Table>(&self) -> impl Iterator<Item = Result<T>> {
        self.of::<T>().iter().cloned().map(Ok)
    }
}
