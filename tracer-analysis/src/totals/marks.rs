//! Counts the marks that have the same text.

use std::cmp::Reverse;

use anyhow::Result;
use rustc_hash::FxHashMap;

use crate::Selection;
use tracer_format::schema::{Mark, Name, Nanos};

pub struct MarkCount {
    pub text: Name,
    pub marks: u64,
    pub first: Nanos,
    pub last: Nanos,
}

/// Returns the most frequent text first. A mark that belongs to no task passes every filter.
pub fn marks(selection: &Selection) -> Result<Vec<MarkCount>> {
    let mut texts = FxHashMap::default();
    for mark in selection.rows::<Mark>() {
        let Mark { ts, task_id, text, .. } = mark?;
        if !selection.window.contains(ts)
            || task_id.map(|id| selection.tasks.chosen(id)).transpose()? == Some(None)
        {
            continue;
        }
        let row =
            texts.entry(text.clone()).or_insert(MarkCount { text, marks: 0, first: ts, last: ts });
        (row.marks, row.first, row.last) = (row.marks + 1, row.first.min(ts), row.last.max(ts));
    }
    let mut rows: Vec<_> = texts.into_values().collect();
    rows.sort_by_cached_key(|row| (Reverse(row.marks), row.text.clone()));
    Ok(rows)
}
