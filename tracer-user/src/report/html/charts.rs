//! The section of charts over time. It adds titles, tooltips and times of day to
//! [`Charts`], and passes each chart to `plot` to be drawn.

use std::ops::Range;

use anyhow::Result;
use jiff::tz::TimeZone;
use maud::{Markup, html};

use super::axis;
use super::plot::{Plot, SpikeLabel, TimeAxis};
use crate::units;
use tracer_analysis::charts::{CallChart, Charts, LoadChart, Measure, SlowestCall, Spike};
use tracer_analysis::{Selection, WallClock};
use tracer_format::schema::Nanos;
use tracer_format::text::escape_controls;
use tracer_format::text::short::shorten;

/// `page.css` has this many colours, as the classes `s0` to `s7`.
const MAX_SERIES: usize = 8;
const MAX_TICKS: usize = 6;
const MAX_LABEL_CHARS: usize = 14;

/// Returns `None` if there is nothing to chart.
pub fn section(selection: &Selection) -> Result<Option<Markup>> {
    let Some(charts) = &Charts::read(selection, MAX_SERIES)? else { return Ok(None) };
    let layout = Layout {
        charts,
        trace_start: selection.window.trace.start,
        clock: WallClock::read(&selection.trace)?,
        zone: TimeZone::system(),
    };
    let axis = TimeAxis { ticks: layout.ticks(), gaps: charts.gaps.clone() };
    Ok(Some(html! {
        section #time {
            h2 { "Over time" }
            (legend(charts))
            div.grid.charts {
                @if let Some(calls) = &charts.calls { (layout.calls(calls).render(&axis)) }
                @for load in &charts.loads { (layout.load(load).render(&axis)) }
            }
        }
    }))
}

fn legend(charts: &Charts) -> Markup {
    html! {
        ul.legend {
            @for (index, name) in series_names(charts).enumerate() {
                li { i class={ "s" (index) } {} (escape_controls(name)) }
            }
            @if charts.loads.iter().any(|load| !load.peaks.is_empty()) {
                li { i.peak {} "the worst second of each step" }
            }
            @if charts.gaps.contains(&true) {
                li { i.gap {} "gap: the figures are too low" }
            }
        }
    }
}

fn series_names(charts: &Charts) -> impl Iterator<Item = &str> {
    charts.series.iter().map(|name| name.as_deref().unwrap_or("[others]"))
}

struct Layout<'a> {
    charts: &'a Charts,
    trace_start: Nanos,
    clock: WallClock,
    zone: TimeZone,
}

impl Layout<'_> {
    /// Formats the time since the start of the trace.
    fn offset(&self, ts: Nanos) -> String {
        units::duration(ts.saturating_sub(self.trace_start))
    }

    /// Formats the time of day, or the offset if the trace has no clock readings.
    fn when(&self, ts: Nanos) -> String {
        let time = self.clock.time(ts).map(|time| axis::time_of_day(time, &self.zone));
        time.unwrap_or_else(|| self.offset(ts))
    }

    fn describe_step(&self, step: usize) -> String {
        let Range { start, end } = self.charts.steps.time(step);
        let from = self.offset(start);
        let to = self.offset(end);
        format!("{}, {from} to {to} into the trace", self.when(start))
    }

    /// Returns round times of day, or else the offsets of both ends, for [`TimeAxis::ticks`].
    fn ticks(&self) -> Vec<(f64, String)> {
        let Range { start, end } = self.charts.steps.whole();
        let time = self.clock.time(start).zip(self.clock.time(end));
        let round = time.map(|(from, to)| axis::ticks(from..to, MAX_TICKS, &self.zone));
        let placed = round.into_iter().flatten().filter_map(|(time, label)| {
            let offset = self.clock.ts(time)?.saturating_sub(start);
            Some((offset as f64 / end.saturating_sub(start).max(1) as f64, label))
        });
        let mut ticks = Vec::from_iter(placed.filter(|(share, _)| (0.0..=1.0).contains(share)));
        // Where the host's clock jumped forward, several ticks fall on almost the same place.
        ticks.dedup_by(|next, kept| next.0 - kept.0 < 0.8 / MAX_TICKS as f64);
        if ticks.is_empty() {
            ticks = vec![(0.0, self.offset(start)), (1.0, self.offset(end))];
        }
        ticks
    }

    fn label(&self, spike: &Spike, cause: &str) -> SpikeLabel {
        let ellipsis = (cause.chars().count() > MAX_LABEL_CHARS).then_some('…');
        let cause = cause.chars().take(MAX_LABEL_CHARS).chain(ellipsis).collect();
        SpikeLabel { step: spike.step, time: self.when(spike.ts), cause }
    }

    fn load(&self, chart: &LoadChart) -> Plot {
        let (title, unit) = match chart.measure {
            Measure::Cpu => ("CPU", "CPUs busy"),
            Measure::Runq => ("Run-queue delay", "threads waiting for a CPU"),
            Measure::Throttled => ("Throttling", "threads held by a quota"),
            Measure::Blocked => {
                ("Blocked", "threads stopped, or waiting for a lock, a disk or a page")
            }
        };
        let tooltip = |step: usize| {
            let mut lines = vec![self.describe_step(step)];
            if let Some(peak) = chart.peaks.get(step).filter(|peak| peak.threads > 0.0) {
                let time = self.when(peak.time.start);
                lines.push(format!("{:.3} at its worst, at {time}", peak.threads));
            }
            for (name, layer) in series_names(self.charts).zip(&chart.layers) {
                if layer[step] > 0.0 {
                    lines.push(format!("{:.3} {name}", layer[step]));
                }
            }
            lines
        };
        let label = |spike: &Spike| self.label(spike, spike.cause.as_deref().unwrap_or_default());
        Plot {
            title,
            unit,
            layers: chart.layers.clone(),
            peaks: chart.peaks.iter().map(|peak| peak.threads).collect(),
            tooltips: (0..self.charts.steps.count()).map(tooltip).collect(),
            labels: chart.spikes.iter().map(label).collect(),
        }
    }

    fn calls(&self, chart: &CallChart) -> Plot {
        let tooltip = |(step, call): (usize, &Option<SlowestCall>)| match call {
            Some(call) => vec![format!(
                "{}: {} took {}{}, as call {}",
                self.when(call.ts),
                shorten(&call.function),
                if call.is_lower_bound { "at least " } else { "" },
                units::duration(call.dur),
                call.call_id
            )],
            None => vec![self.describe_step(step)],
        };
        let millis = |call: &Option<SlowestCall>| call.as_ref().map_or(0, |it| it.dur) as f64 / 1e6;
        let label =
            |spike: &Spike| self.label(spike, &shorten(spike.cause.as_deref().unwrap_or_default()));
        Plot {
            title: "Slowest probed call",
            unit: "milliseconds",
            layers: Vec::new(),
            peaks: chart.slowest.iter().map(millis).collect(),
            tooltips: chart.slowest.iter().enumerate().map(tooltip).collect(),
            labels: chart.spikes.iter().map(label).collect(),
        }
    }
}
