//! What was counted during calls.

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::{CallStats, Indexes, chosen, key};
use crate::Selection;
use tracer_format::schema::{CallCounter, Name};
use tracer_format::sort::sorted;

/// One event, over the calls that have a count of it.
#[derive(Clone, Copy, Default)]
pub struct Mean {
    pub calls: u64,
    sum: i128,
}

impl Mean {
    pub fn value(&self) -> Option<f64> {
        (self.calls > 0).then(|| self.sum as f64 / self.calls as f64)
    }
}

/// Fills in the rows' `counters`, by joining the two tables in the order of their ids.
pub fn count_calls(selection: &Selection, rows: &mut [CallStats]) -> Result<()> {
    let table = || selection.trace.rows::<CallCounter>(None);
    let (mut events, mut numbers) = (Vec::<Name>::new(), FxHashMap::default());
    for row in table() {
        numbers.entry(row?.event).or_insert_with_key(|event| {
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
        table().map(|row| row.map(|row| (row.call_id, numbers.get(&row.event), row.value)))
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
