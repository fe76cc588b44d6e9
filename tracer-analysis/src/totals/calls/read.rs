//! Sums the chosen calls by function.

use std::cmp::Reverse;

use anyhow::Result;

use super::chosen::{Indexes, chosen, key};
use super::recursion;
use super::stats::CallStats;
use crate::Selection;
use crate::totals::distribution::{Distribution, Distributions};

/// Returns a row for each function, with the most time first.
pub fn calls(selection: &Selection) -> Result<Vec<CallStats<'_>>> {
    let mut rows = Vec::<CallStats>::new();
    let mut indexes = Indexes::default();
    let mut durations = Distributions::new();
    let mut any_enclosed = false;
    for chosen in chosen(selection) {
        let (call, task) = chosen?;
        let index = *indexes.entry(key(&call)).or_insert_with_key(|key| {
            let (function, module) = key.clone();
            rows.push(CallStats::new(function, module));
            rows.len() - 1
        });
        rows[index].add(&call, task, &selection.window);
        call.dur.into_iter().for_each(|dur| durations.add(index, dur));
        any_enclosed |= call.depth.is_some_and(|depth| depth > 0);
    }
    for (index, row) in rows.iter_mut().enumerate() {
        row.without_end
            .rank_among(durations.get_mut(&index).unwrap_or(&mut Distribution::default()));
    }
    durations.finish().for_each(|(index, percentiles)| rows[index].percentiles = percentiles);
    if any_enclosed {
        recursion::find(selection, &indexes, &mut rows)?;
    }
    rows.sort_by_cached_key(|row| {
        (Reverse(row.min_known_outermost()), row.function.clone(), row.module.clone())
    });
    Ok(rows)
}
