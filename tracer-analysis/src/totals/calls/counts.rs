//! Adds the events that were counted during calls to each function's row.

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::chosen::{Indexes, chosen, key};
use super::stats::CallStats;
use crate::Selection;
use tracer_format::schema::{CallCounter, Name};
use tracer_format::sort::sorted;

/// Fills in the `counters` of each row, by merging `calls` and `call_counters` in the order of
/// their call ids.
pub fn count_calls(selection: &Selection, rows: &mut [CallStats]) -> Result<()> {
    let table = || selection.trace.rows::<CallCounter>(None);
    let mut events = Vec::<Name>::new();
    let mut event_indexes = FxHashMap::default();
    for row in table() {
        event_indexes.entry(row?.event).or_insert_with_key(|event| {
            events.push(event.clone());
            events.len() - 1
        });
    }
    if events.is_empty() {
        return Ok(());
    }
    let indexes: Indexes = (rows.iter().enumerate())
        .map(|(index, row)| ((row.function.clone(), row.module.clone()), index))
        .collect();
    let mut calls = sorted(|| {
        chosen(selection).map(|it| it.map(|(call, _)| (call.call_id, indexes.get(&key(&call)))))
    })?;
    let mut counts = sorted(|| {
        table().map(|row| row.map(|row| (row.call_id, event_indexes.get(&row.event), row.value)))
    })?;
    while let Some((call_id, index)) = calls.next()? {
        while let Some((id, event, value)) = counts.next_if(|count| count.0 <= call_id)? {
            if let (true, Some(&index), Some(&event)) = (id == call_id, index, event) {
                let mean = rows[index].counters.entry(events[event].clone()).or_default();
                mean.calls += u64::from(value.is_some());
                mean.sum += i128::from(value.unwrap_or(0));
            }
        }
    }
    Ok(())
}
