//! The section that lists every incident of a directory, below an axis that shows when each fired.

use anyhow::Result;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use maud::{Markup, html};

use super::axis;
use super::blocks::note;
use super::plot::{HALF_CHAR_WIDTH, centred_text, pixels, tick_line};
use crate::incident;
use crate::report::unusual::Unusual;
use tracer_analysis::Selection;
use tracer_analysis::charts::IncidentList;
use tracer_format::schema::Incident;
use tracer_format::text::escape_controls;

const WIDTH: f64 = 1100.0;
const HEIGHT: f64 = 50.0;
const MAX_TICKS: usize = 10;
/// A bar is labelled with its time only if the previous label is at least this far to the left.
const LABEL_WIDTH: f64 = 90.0;
/// A bar has at least this share of the full height, so that the shortest incident is visible.
const MIN_BAR_SHARE: f64 = 0.2;

struct Description {
    /// What fired the trigger.
    summary: String,
    /// What `tracer explain` says about the incident.
    explanation: String,
}

/// Returns `None` unless the trace is in a directory with other incidents.
pub fn section(selection: &Selection) -> Result<Option<Markup>> {
    let Some(list) = IncidentList::read(selection, describe)? else { return Ok(None) };
    let zone = TimeZone::system();
    let timeline = timeline(&list, &zone)?;
    Ok(Some(html! {
        section #incidents {
            h2 { "Incidents" }
            (timeline)
            table {
                @for entry in &list.entries {
                    tr {
                        td { (entry.number) }
                        td { (zone.to_datetime(entry.time).strftime("%b %-d %H:%M:%S").to_string()) }
                        td.name {
                            (escape_controls(&entry.description.summary)) ". "
                            (escape_controls(&entry.description.explanation)) "\n"
                            code { "tracer explain " (escape_controls(&entry.path)) }
                        }
                    }
                }
            }
            @if let Some(number) = list.selected {
                (note(&format!("The rest of this page is of incident {number}, the newest.")))
            }
            @for error in &list.errors { (note(&format!("One cannot be read: {error}"))) }
        }
    }))
}

fn describe(selection: &Selection, incident: &Incident) -> Result<Description> {
    let sentences = Unusual::find(selection)?.map(|it| it.path.sentences).unwrap_or_default();
    // If a thread fired the trigger, the first sentence would only repeat the summary.
    let repeated = usize::from(incident.cause().is_some_and(|trigger| trigger.tid.is_some()));
    let explanation = sentences.get(repeated..).unwrap_or_default().join(" ");
    Ok(Description { summary: incident::summary(incident), explanation })
}

/// Draws a bar for each incident. Its height shows how long the call or wait took that fired it.
fn timeline(list: &IncidentList<Description>, zone: &TimeZone) -> Result<Markup> {
    let margin = (list.end.duration_since(list.start) / 16).max(SignedDuration::from_millis(100));
    let start = list.start.saturating_sub(margin)?;
    let end = list.end.saturating_add(margin)?;
    let x = |time: Timestamp| {
        WIDTH * time.duration_since(start).div_duration_f64(end.duration_since(start))
    };
    let longest = list.entries.iter().map(|entry| entry.dur).max().unwrap_or(0).max(1);
    let mut last_label_x = f64::MIN;
    let bars = list.entries.iter().map(|entry| {
        let height = HEIGHT * (entry.dur as f64 / longest as f64).max(MIN_BAR_SHARE);
        let (x, y) = (x(entry.time), HEIGHT - height);
        let is_labelled = x - last_label_x >= LABEL_WIDTH;
        if is_labelled {
            last_label_x = x;
        }
        html! {
            rect.incident x=(pixels(x - 2.0)) y=(pixels(y)) width="4" height=(pixels(height)) {
                title { (entry.number) ": " (escape_controls(&entry.description.summary)) }
            }
            @if is_labelled {
                @let label = format!("{}: {}", entry.number, axis::time_of_day(entry.time, zone));
                (centred_text("spike", x, y - 5.0, &label))
            }
        }
    });
    Ok(html! {
        svg viewBox={ "0 -20 " (WIDTH) " " (HEIGHT + 40.0) } role="img" aria-label="Incidents" {
            path.rule d={ "M0 " (HEIGHT) "h" (WIDTH) } {}
            @for (time, label) in axis::ticks(start..end, MAX_TICKS, zone) {
                @let half = HALF_CHAR_WIDTH * label.len() as f64;
                (tick_line(x(time), HEIGHT))
                (centred_text("tick", x(time).clamp(half, WIDTH - half), HEIGHT + 15.0, &label))
            }
            @for bar in bars { (bar) }
        }
    })
}
