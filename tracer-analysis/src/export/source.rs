//! The input of an export: a selection whose rows are read with reports of progress.

use anyhow::Result;

use crate::Selection;
use tracer_format::schema::{Nanos, Table};

const ROWS_PER_PROGRESS_REPORT: u64 = 1 << 14;

pub struct Source<'a> {
    pub selection: &'a Selection,
    /// This function is called with the name of the table being read, and the number of rows so
    /// far.
    pub progress: &'a dyn Fn(&'static str, u64),
}

impl Source<'_> {
    /// Returns the rows of [`Selection::rows`], and reports progress as they are read.
    pub(super) fn rows<T: Table>(&self) -> impl Iterator<Item = Result<T>> {
        self.selection.rows().zip(0u64..).map(|(row, count)| {
            if count.is_multiple_of(ROWS_PER_PROGRESS_REPORT) {
                (self.progress)(T::INFO.name, count);
            }
            row
        })
    }

    /// Returns the start and duration of the part of a row that lies in the window, or `None` if
    /// the row lies outside it. An instant in the window has the duration 0.
    pub(super) fn clip(&self, ts: Nanos, dur: Nanos) -> Option<(Nanos, Nanos)> {
        let window = &self.selection.window;
        let end = ts.saturating_add(dur.max(0));
        window.overlaps(ts, end).then(|| (ts.max(window.bounds.start), window.clip(ts, end)))
    }
}
