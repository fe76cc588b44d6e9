//! The sections of the page that are mostly tables. A section with nothing to show is `None`.

use std::ops::Range;

use anyhow::Result;
use maud::{Markup, html};

use super::blocks::{Width, note, table, top_rows};
use crate::explain::{PathText, other_stalls};
use crate::report::calls;
use crate::report::summary::Sections;
use crate::report::unusual::Unusual;
use crate::{neighbors, units};
use tracer_analysis::{CallStats, Selection, Unit, explain};
use tracer_format::schema::Nanos;
use tracer_format::text::escape_controls;

/// Renders the tables of the terminal's summary, except for calls, which have their own section.
pub fn summary(mut tables: Sections, max_rows: usize) -> Option<Markup> {
    tables.retain(|(key, table)| *key != "calls" && table.rows() > 0);
    if tables.is_empty() {
        return None;
    }
    let width = |key| if matches!(key, "cpu" | "runq") { Width::Half } else { Width::Whole };
    Some(html! {
        section #summary {
            h2 { "Summary" }
            div.grid.wide {
                @for (key, table) in tables { (top_rows(table, max_rows, width(key))) }
            }
        }
    })
}

pub fn calls(selection: &Selection, max_rows: usize) -> Result<Option<Markup>> {
    let mut rows = tracer_analysis::calls(selection)?;
    if rows.is_empty() {
        return Ok(None);
    }
    tracer_analysis::count_calls(selection, &mut rows)?;
    let window = &selection.window;
    let table = calls::with_counters(calls::table(&rows, "FUNCTION", window), &rows, window);
    let shown = || rows.iter().take(max_rows);
    Ok(Some(html! {
        section #calls {
            h2 { "Probed calls" }
            (top_rows(table, max_rows, Width::Whole))
            @for text in shown().filter_map(|row| calls::doubt(row, window)) { (note(&text)) }
            div.grid {
                @for row in shown().filter(|row| !row.slowest.is_empty()) { (histogram(row)) }
            }
        }
    }))
}

fn histogram(row: &CallStats) -> Markup {
    let max_calls = row.histogram().map(|(.., calls)| calls).max().unwrap_or(0).max(1);
    html! {
        figure {
            figcaption { (escape_controls(&row.function)) }
            div.bars {
                @for (from, to, calls) in row.histogram() {
                    span { (units::duration(from)) " – " (units::duration(to)) }
                    i style={ "width:" ((100 * calls).div_ceil(max_calls)) "%" } {}
                    span { (units::count(calls)) }
                }
            }
        }
    }
}

pub fn unusual(Unusual { path, findings, .. }: &Unusual, max_rows: usize) -> Markup {
    html! {
        section #unusual {
            h2 { "What stood out" }
            (critical_path(path))
            (table(other_stalls(findings, max_rows), Width::Whole))
        }
    }
}

/// Renders the critical path of the slowest call of any function. `explained` is the time range
/// that the section on what stood out covers; a call with exactly that range is not explained
/// again.
pub fn slowest_call(
    selection: &Selection,
    explained: Option<Range<Nanos>>,
) -> Result<Option<Markup>> {
    let Some(path) = explain::slowest_call(selection, explained)? else { return Ok(None) };
    let path = PathText::new(selection, path)?;
    Ok(Some(html! {
        section #slowest {
            h2 { "The slowest call" }
            (critical_path(&path))
        }
    }))
}

fn critical_path(path: &PathText) -> Markup {
    html! {
        p { (escape_controls(&path.sentences.join(" "))) }
        (table(path.table(None), Width::Whole))
        @for advice in &path.advice { (note(advice)) }
    }
}

pub fn neighbors(selection: &Selection, max_rows: usize) -> Result<Option<Markup>> {
    let mut found = tracer_analysis::neighbors(selection, Unit::Container)?;
    found.charges.retain(|charge| charge.dur > 0);
    if found.charges.is_empty() {
        return Ok(None);
    }
    Ok(Some(html! {
        section #neighbors {
            h2 { "Neighbors" }
            (top_rows(neighbors::victims(&found.victims), max_rows, Width::Whole))
            (top_rows(neighbors::charges(&found), max_rows, Width::Whole))
            @for text in neighbors::doubts(&found, selection) { (note(&text)) }
        }
    }))
}
