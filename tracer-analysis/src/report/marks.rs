//! `--by mark`: how often each static probe was hit.

use anyhow::Result;
use serde::Serialize;

use super::view::View;
use crate::Selection;
use crate::totals::marks;
use tracer_format::schema::{Name, Nanos};

#[derive(Default, Serialize)]
pub struct MarkRow {
    pub text: Name,
    pub marks: u64,
    /// These two times count from the start of the trace.
    pub first: Nanos,
    pub last: Nanos,
}

/// Returns a row for each text, with the most frequent first.
pub fn by_mark(selection: &Selection, limit: Option<usize>) -> Result<View<'_, MarkRow>> {
    let start = selection.window.trace.start;
    Ok(View::new(marks(selection)?, limit, move |count| MarkRow {
        text: count.text.clone(),
        marks: count.marks,
        first: count.first.saturating_sub(start),
        last: count.last.saturating_sub(start),
    }))
}
