//! A table for people: a list of columns over a slice of rows.

use super::cell::Cell;

pub(super) struct Column<'a> {
    pub heading: String,
    /// See [`Builder::sparse`].
    pub sparse: bool,
    /// See [`Builder::uncut`].
    pub uncut: bool,
    /// Makes the cell of the row at an index.
    pub cell: Box<dyn Fn(usize) -> Cell + 'a>,
}

/// Cells are made as they are printed, so a long table takes no more memory than its rows.
pub struct Table<'a> {
    pub(super) columns: Vec<Column<'a>>,
    /// The rank of each row in the slice. A limit shows the rows that rank below it.
    ranks: Vec<usize>,
    total: usize,
    limit: usize,
}

impl<'a> Table<'a> {
    pub fn of<R>(rows: &'a [R]) -> Builder<'a, R> {
        let ranks = (0..rows.len()).collect();
        let total = rows.len();
        Builder { rows, table: Self { columns: Vec::new(), ranks, total, limit: usize::MAX } }
    }

    /// Sets the ranks of rows that are not in order of importance.
    pub fn ranked(self, ranks: Vec<usize>) -> Self {
        Self { ranks, ..self }
    }

    /// Records that the rows are what a limit left of `total` rows.
    pub fn out_of(self, total: usize) -> Self {
        Self { total, ..self }
    }

    pub fn limit(&mut self, limit: usize) {
        self.limit = limit;
    }

    /// Returns the number of rows, including those that are not shown.
    pub fn rows(&self) -> usize {
        self.total
    }

    /// Returns the indexes of the rows that are shown.
    pub fn shown(&self) -> impl Iterator<Item = usize> {
        (0..self.ranks.len()).filter(|&row| self.ranks[row] < self.limit)
    }

    /// Appends text to the first heading.
    pub fn subtitle(&mut self, text: &str) {
        if let Some(first) = self.columns.first_mut() {
            first.heading.push_str(text);
        }
    }
}

pub struct Builder<'a, R> {
    rows: &'a [R],
    table: Table<'a>,
}

impl<'a, R> Builder<'a, R> {
    /// Adds a column.
    pub fn show<C: Into<Cell>>(mut self, heading: &str, cell: impl Fn(&'a R) -> C + 'a) -> Self {
        let rows = self.rows;
        let cell = Box::new(move |row: usize| cell(&rows[row]).into());
        let column = Column { heading: heading.into(), sparse: false, uncut: false, cell };
        self.table.columns.push(column);
        self
    }

    /// Hides the last column if every shown row has NULL or 0 in it.
    pub fn sparse(mut self) -> Self {
        self.table.columns.last_mut().into_iter().for_each(|column| column.sparse = true);
        self
    }

    /// Keeps the last column from being cut to fit, because people copy from it.
    pub fn uncut(mut self) -> Self {
        self.table.columns.last_mut().into_iter().for_each(|column| column.uncut = true);
        self
    }

    pub fn done(self) -> Table<'a> {
        self.table
    }
}
