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
use tracer_analysis::neighbors::{Question, Threshold, Unit};
use tracer_analysis::report::{CallRow, Finding, Requests, by_call};
use tracer_analysis::{Selection, explain};
use tracer_format::schema::{Nanos, RequestId};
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
    let view = by_call(selection, Some(max_rows))?;
    if view.total == 0 {
        return Ok(None);
    }
    let rows = Vec::from_iter(view.rows());
    Ok(Some(html! {
        section #calls {
            h2 { "Probed calls" }
            (table(calls::table(&rows, &view.columns, "FUNCTION").out_of(view.total), Width::Whole))
            @for text in rows.iter().filter_map(calls::unfinished_note) { (note(&text)) }
            div.grid {
                @for row in rows.iter().filter(|row| !row.slowest.is_empty()) { (histogram(row)) }
            }
        }
    }))
}

fn histogram(row: &CallRow) -> Markup {
    let max_calls = row.histogram.iter().map(|bucket| bucket.calls).max().unwrap_or(0).max(1);
    html! {
        figure {
            figcaption { (escape_controls(&row.function)) }
            div.bars {
                @for bucket in &row.histogram {
                    span { (units::duration(bucket.from)) " – " (units::duration(bucket.to)) }
                    i style={ "width:" ((100 * bucket.calls).div_ceil(max_calls)) "%" } {}
                    span { (units::count(bucket.calls)) }
                }
            }
        }
    }
}

/// Renders the findings that are no stalls, since those have a section of their own.
pub fn findings(findings: &[Finding]) -> Option<Markup> {
    let findings = Vec::from_iter(findings.iter().filter(|it| it.kind != "stall"));
    (!findings.is_empty()).then(|| {
        html! {
            section #findings {
                h2 { "Findings" }
                @for finding in findings {
                    p { (escape_controls(&finding.text)) " " code { (escape_controls(&finding.command)) } }
                }
            }
        }
    })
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

/// Renders the critical path of the slowest request, unless that is the one already `explained`.
pub fn slowest_request(
    selection: &Selection,
    requests: &Requests,
    explained: Option<i64>,
) -> Result<Option<Markup>> {
    let slowest = requests.slowest().and_then(|row| row.figures.slowest_request_id);
    let Some(id) = slowest.filter(|&id| Some(id) != explained) else { return Ok(None) };
    let answer = explain::explain(selection, &explain::Question::Request(RequestId(id)))?;
    let Some(path) = answer.summary()?.path else { return Ok(None) };
    let path = PathText::new(selection, path)?;
    Ok(Some(html! {
        section #slowest-request {
            h2 { "The slowest request" }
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
    let question = Question {
        unit: Unit::Container,
        threshold: Threshold::Time,
        limit: Some(max_rows),
        with_titles: false,
    };
    let view = tracer_analysis::neighbors::view(selection, &question)?;
    if view.total_charges() == 0 {
        return Ok(None);
    }
    Ok(Some(html! {
        section #neighbors {
            h2 { "Neighbors" }
            (table(neighbors::victims(&view), Width::Whole))
            (table(neighbors::charges(&view), Width::Whole))
            @for text in neighbors::caveats(&view, selection) { (note(&text)) }
        }
    }))
}
