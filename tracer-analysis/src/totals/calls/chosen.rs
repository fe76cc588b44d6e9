//! Reads the calls that a selection chooses.

use anyhow::Result;
use rustc_hash::FxHashMap;

use crate::{Selection, Task};
use tracer_format::schema::{Call, Name, Nanos};

/// The index of the result's row for each function and module.
pub type Indexes = FxHashMap<(Name, Name), usize>;

pub fn key(call: &Call) -> (Name, Name) {
    (call.function.clone(), call.module.clone())
}

/// Returns the latest time at which the call is known to have been in progress.
pub fn end(call: &Call) -> Nanos {
    call.ts.saturating_add(call.min_known_dur().unwrap_or(0))
}

pub fn chosen(selection: &Selection) -> impl Iterator<Item = Result<(Call, &Task)>> {
    let Selection { window, tasks, .. } = selection;
    let choose = |call: Call| {
        if !window.overlaps(call.ts, end(&call)) {
            return Ok(None);
        }
        Ok(tasks.chosen(call.task_id)?.map(|position| (call, &tasks.all()[position])))
    };
    selection.rows::<Call>().filter_map(move |call| call.and_then(choose).transpose())
}
