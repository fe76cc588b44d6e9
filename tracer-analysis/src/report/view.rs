//! The result that every view returns.

use serde::{Serialize, Serializer};

/// The rows of one view, within the limit that was asked for. It serializes as a list of them.
///
/// Each row is made when it is needed, so a long view takes no more memory than its totals.
pub struct View<'a, R, C = ()> {
    /// The number of rows before the limit was applied.
    pub total: usize,
    /// A row with this view's keys and no values, from which a view without rows gets its columns.
    pub blank: R,
    /// Facts about all the rows, including those beyond the limit, that decide a table's columns.
    pub columns: C,
    len: usize,
    row: Box<dyn Fn(usize) -> R + 'a>,
}

impl<'a, R: Default> View<'a, R> {
    /// Keeps the first `limit` items, each of which becomes a row.
    pub(super) fn new<T: 'a>(
        mut items: Vec<T>,
        limit: Option<usize>,
        row: impl Fn(&T) -> R + 'a,
    ) -> Self {
        let total = items.len();
        items.truncate(limit.unwrap_or(total));
        let len = items.len();
        let row = Box::new(move |index: usize| row(&items[index]));
        Self { total, blank: R::default(), columns: (), len, row }
    }

    /// Does the same for items that are not in order of importance. `ranks` has each item's rank,
    /// and the items that rank below `limit` are kept.
    pub(super) fn ranked<T: 'a>(
        mut items: Vec<T>,
        ranks: Vec<usize>,
        limit: Option<usize>,
        row: impl Fn(&T) -> R + 'a,
    ) -> Self {
        let total = items.len();
        let mut ranks = ranks.into_iter();
        let limit = limit.unwrap_or(total);
        items.retain(|_| ranks.next().is_none_or(|rank| rank < limit));
        Self { total, ..Self::new(items, None, row) }
    }

    pub(super) fn with_columns<C>(self, columns: C) -> View<'a, R, C> {
        let Self { total, blank, len, row, .. } = self;
        View { total, blank, columns, len, row }
    }
}

impl<R, C> View<'_, R, C> {
    pub fn rows(&self) -> impl ExactSizeIterator<Item = R> {
        (0..self.len).map(|index| (self.row)(index))
    }
}

impl<R: Serialize, C> Serialize for View<'_, R, C> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.collect_seq(self.rows())
    }
}
