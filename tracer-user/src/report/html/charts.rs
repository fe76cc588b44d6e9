//! The section of charts over time. It adds titles, tooltips and times of day to
//! [`Charts`], and passes each chart to `plot` to be drawn.

use anyhow::Result;
use maud::{Markup, html};

use super::plot::Plot;
use super::times::Times;
use crate::units;
use tracer_analysis::Selection;
use tracer_analysis::charts::{CallChart, Charts, LoadChart, Measure, SlowestCall, Spike};
use tracer_format::text::escape_controls;
use tracer_format::text::short::shorten;

/// `page.css` has this many colours, as the classes `s0` to `s7`.
pub const MAX_SERIES: usize = 8;

/// Returns `None` if there is nothing to chart.
pub fn section(selection: &Selection) -> Result<Option<Markup>> {
    let Some(charts) = &Charts::read(selection, MAX_SERIES)? else { return Ok(None) };
    let layout = Layout { charts, times: Times::new(selection, &charts.steps)? };
    let axis = layout.times.axis(&charts.gaps);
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
    times: Times<'a>,
}

impl Layout<'_> {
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
            let mut lines = vec![self.times.describe_step(step)];
            if let Some(peak) = chart.peaks.get(step).filter(|peak| peak.threads > 0.0) {
                let time = self.times.when(peak.time.start);
                lines.push(format!("{:.3} at its worst, at {time}", peak.threads));
            }
            for (name, layer) in series_names(self.charts).zip(&chart.layers) {
                if layer[step] > 0.0 {
                    lines.push(format!("{:.3} {name}", layer[step]));
                }
            }
            lines
        };
        let label =
            |spike: &Spike| self.times.label(spike, spike.cause.as_deref().unwrap_or_default());
        Plot {
            title: title.into(),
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
                self.times.when(call.ts),
                shorten(&call.function),
                if call.is_lower_bound { "at least " } else { "" },
                units::duration(call.dur),
                call.call_id
            )],
            None => vec![self.times.describe_step(step)],
        };
        let millis = |call: &Option<SlowestCall>| call.as_ref().map_or(0, |it| it.dur) as f64 / 1e6;
        let label = |spike: &Spike| {
            self.times.label(spike, &shorten(spike.cause.as_deref().unwrap_or_default()))
        };
        Plot {
            title: "Slowest probed call".into(),
            unit: "milliseconds",
            layers: Vec::new(),
            peaks: chart.slowest.iter().map(millis).collect(),
            tooltips: chart.slowest.iter().enumerate().map(tooltip).collect(),
            labels: chart.spikes.iter().map(label).collect(),
        }
    }
}
