//! The section of requests: their table, who calls whom, and their rate, errors and latency over time.

use anyhow::Result;
use maud::{Markup, html};

use super::blocks::{Width, note, table};
use super::charts::MAX_SERIES;
use super::plot::Plot;
use super::times::Times;
use crate::report::requests;
use crate::units;
use tracer_analysis::Selection;
use tracer_analysis::charts::{RequestCharts, RequestSeries, RequestStep, SlowestRequest, Spike};
use tracer_analysis::report::Requests;
use tracer_format::schema::Nanos;
use tracer_format::text::escape_controls;

/// This many series get a chart of their latency.
const LATENCY_CHARTS: usize = 3;

/// Returns `None` if there are no requests.
pub fn section(selection: &Selection, all: &Requests, max_rows: usize) -> Result<Option<Markup>> {
    let Some(charts) = &RequestCharts::read(selection, all, MAX_SERIES)? else { return Ok(None) };
    let (view, callers) = (all.by_request(Some(max_rows)), all.by_caller(Some(max_rows))?);
    let (rows, edges) = (Vec::from_iter(view.rows()), Vec::from_iter(callers.rows()));
    let slowest = all.slowest().and_then(|row| requests::slowest(selection, &row));

    let layout = Layout { charts, times: Times::new(selection, &charts.steps)? };
    let axis = layout.times.axis(&charts.gaps);
    let mut plots = vec![layout.rate("Rate", |it| it.count), layout.rate("Errors", |it| it.failed)];
    plots.push(layout.slowest());
    plots.extend((0..charts.series.len().min(LATENCY_CHARTS)).map(|index| layout.latency(index)));
    Ok(Some(html! {
        section #requests {
            h2 { "Requests" }
            (table(requests::table(&rows).out_of(view.total), Width::Whole))
            @for text in requests::legend(&rows) { (note(text)) }
            @if let Some(lines) = slowest { p { (escape_controls(&lines.join(" "))) } }
            ul.legend {
                @for (index, series) in charts.series.iter().enumerate() {
                    li { i class={ "s" (index) } {} (escape_controls(name(series))) }
                }
                @if charts.gaps.contains(&true) { li { i.gap {} "gap: requests are missing" } }
            }
            div.grid.charts { @for plot in plots { (plot.render(&axis)) } }
            (table(requests::callers(&edges).out_of(callers.total), Width::Whole))
        }
    }))
}

fn name(series: &RequestSeries) -> &str {
    series.name.as_deref().unwrap_or("[others]")
}

fn millis(dur: Option<Nanos>) -> f64 {
    dur.unwrap_or(0) as f64 / 1e6
}

struct Layout<'a> {
    charts: &'a RequestCharts,
    times: Times<'a>,
}

impl Layout<'_> {
    fn rate(&self, title: &str, count: fn(&RequestStep) -> u64) -> Plot {
        let RequestCharts { steps, series, .. } = self.charts;
        let time = steps.whole();
        let seconds =
            time.end.saturating_sub(time.start).max(1) as f64 / 1e9 / steps.count() as f64;
        let layer =
            |it: &RequestSeries| it.steps.iter().map(|it| count(it) as f64 / seconds).collect();
        let tooltip = |step: usize| {
            let counts = series.iter().map(|it| (count(&it.steps[step]), name(it)));
            let counts =
                counts.filter(|it| it.0 > 0).map(|(n, name)| format!("{} {name}", units::count(n)));
            [self.times.describe_step(step)].into_iter().chain(counts).collect()
        };
        Plot {
            title: title.into(),
            unit: "a second",
            layers: series.iter().map(layer).collect(),
            peaks: Vec::new(),
            tooltips: (0..steps.count()).map(tooltip).collect(),
            labels: Vec::new(),
        }
    }

    fn latency(&self, index: usize) -> Plot {
        let series = &self.charts.series[index];
        // Empty layers come first, so that the median has its series' colour.
        let mut layers = vec![vec![0.0; series.steps.len()]; index];
        layers.push(series.steps.iter().map(|it| millis(it.p50)).collect());
        let tooltip = |(step, it): (usize, &RequestStep)| {
            let times = it.p50.zip(it.p99).map(|(p50, p99)| {
                format!("p50 {}, p99 {}", units::duration(p50), units::duration(p99))
            });
            [self.times.describe_step(step)].into_iter().chain(times).collect()
        };
        Plot {
            title: name(series).into(),
            unit: "milliseconds: p50, and p99 in grey",
            layers,
            peaks: series.steps.iter().map(|it| millis(it.p99)).collect(),
            tooltips: series.steps.iter().enumerate().map(tooltip).collect(),
            labels: Vec::new(),
        }
    }

    fn slowest(&self) -> Plot {
        let RequestCharts { slowest, spikes, .. } = self.charts;
        let tooltip = |(step, request): (usize, &Option<SlowestRequest>)| match request {
            Some(request) => vec![format!(
                "{}: {} took {}{}, as request {}",
                self.times.when(request.ts),
                request.name,
                if request.is_lower_bound { "at least " } else { "" },
                units::duration(request.dur),
                request.request_id
            )],
            None => vec![self.times.describe_step(step)],
        };
        let label =
            |spike: &Spike| self.times.label(spike, spike.cause.as_deref().unwrap_or_default());
        Plot {
            title: "Slowest request".into(),
            unit: "milliseconds",
            layers: Vec::new(),
            peaks: slowest.iter().map(|it| millis(it.as_ref().map(|it| it.dur))).collect(),
            tooltips: slowest.iter().enumerate().map(tooltip).collect(),
            labels: spikes.iter().map(label).collect(),
        }
    }
}
