//! The charts of load and latency over time.

use std::io::Write;
use std::ops::Range;

use anyhow::Result;
use jiff::tz::TimeZone;

use super::axis;
use super::plot::{Frame, Plot};
use crate::table::escape;
use crate::units;
use tracer_analysis::{Measure, Places, Selection, Series, Steps, TimeSeries, WallClock};
use tracer_format::schema::{Call, Class, Gap, GapReason, Nanos};
use tracer_format::text::escape_controls;
use tracer_format::text::short::shorten;

const STEPS: usize = 100;
/// The style sheet has as many colours.
const SERIES: usize = 8;
const TICKS: usize = 6;
const MAX_SPIKES: usize = 4;
/// A spike is this many times as high as the median step, and its label needs this many steps.
const SPIKE_FACTOR: f64 = 4.0;
const LABEL_STEPS: usize = 15;
const LABEL_CHARS: usize = 14;
const MIN_SHARE_OF_HIGHEST: f64 = 0.125;
/// In threads. Less is no spike, however quiet the rest.
const MIN_LOAD_SPIKE: f64 = 0.5;
const MIN_CALL_SPIKE_MS: f64 = 1.0;

const LOADS: [(Measure, &str, &str); 4] = [
    (Measure::Cpu, "CPU", "CPUs busy"),
    (Measure::Runq, "Run-queue delay", "threads waiting for a CPU"),
    (Measure::Throttled, "Throttling", "threads held by a quota"),
    (Measure::Blocked, "Blocked", "threads stopped, or waiting for a lock, a disk or a page"),
];

struct Charts<'a> {
    selection: &'a Selection,
    places: Places,
    found: TimeSeries,
    clock: WallClock,
    zone: TimeZone,
}

pub fn write(selection: &Selection, out: &mut dyn Write) -> Result<()> {
    let Selection { trace, window, .. } = selection;
    let places = Places::read(trace)?;
    let found = tracer_analysis::over_time(
        selection,
        &places,
        window.start()..window.end(),
        STEPS,
        SERIES,
    )?;
    if found.series.is_empty() {
        return Ok(());
    }
    let charts = Charts {
        selection,
        places,
        found,
        clock: WallClock::read(trace)?,
        zone: TimeZone::system(),
    };
    let frame = Frame { ticks: charts.ticks(), gaps: gaps(selection, &charts.found.steps)? };
    write!(out, "<section id=time><h2>Over time</h2><ul class=legend>")?;
    for (index, series) in charts.found.series.iter().enumerate() {
        write!(out, "<li><i class=s{index}></i>{}", escape(name(series)))?;
    }
    if charts.found.peak(0, Measure::Cpu).is_some() {
        write!(out, "<li><i class=peak></i>the worst second of each step")?;
    }
    if frame.gaps.contains(&true) {
        write!(out, "<li><i class=gap></i>gap: the figures are too low")?;
    }
    writeln!(out, "</ul><div class=\"grid charts\">")?;
    charts.calls()?.iter().try_for_each(|plot| plot.write(&frame, out))?;
    for (measure, title, unit) in LOADS {
        let plot = Plot { title, unit, ..charts.load(measure)? };
        let is_seen = (0..frame.gaps.len()).any(|step| plot.height(step) >= 0.01);
        if is_seen || matches!(measure, Measure::Cpu | Measure::Runq) {
            plot.write(&frame, out)?;
        }
    }
    Ok(writeln!(out, "</div></section>")?)
}

fn name(series: &Series) -> &str {
    series.name.as_deref().unwrap_or("[others]")
}

/// For each step, whether switches or wakeups were lost in it.
fn gaps(selection: &Selection, steps: &Steps) -> Result<Vec<bool>> {
    let mut lost = vec![false; steps.count()];
    for gap in selection.rows::<Gap>() {
        let Gap { ts, dur, class, reason, .. } = gap?;
        if matches!(class, Class::Sched | Class::Wakeups) && reason != GapReason::Filtered {
            steps.touching(&(ts..ts.saturating_add(dur.max(1)))).for_each(|step| lost[step] = true);
        }
    }
    Ok(lost)
}

/// The highest steps that stand out, far enough apart to be labelled.
fn spikes(plot: &Plot, min: f64) -> Vec<usize> {
    let mut steps = Vec::from_iter(0..plot.tips.len());
    steps.sort_by(|&a, &b| plot.height(b).total_cmp(&plot.height(a)));
    let min = min.max(SPIKE_FACTOR * plot.height(steps[steps.len() / 2]));
    let min = min.max(plot.height(steps[0]) * MIN_SHARE_OF_HIGHEST);
    let mut spikes = Vec::<usize>::new();
    // The rest of a wide spike is not another.
    let is_apart = |one: usize, other: usize| {
        one.abs_diff(other) >= LABEL_STEPS
            && (one.min(other)..one.max(other)).any(|step| plot.height(step) < min)
    };
    for step in steps.into_iter().take_while(|&step| plot.height(step) >= min) {
        if spikes.len() < MAX_SPIKES && spikes.iter().all(|&spike| is_apart(spike, step)) {
            spikes.push(step);
        }
    }
    spikes
}

fn label(name: &str) -> String {
    let more = (name.chars().count() > LABEL_CHARS).then_some('…');
    name.chars().take(LABEL_CHARS).chain(more).collect()
}

fn threads(dur: Nanos, time: &Range<Nanos>) -> f64 {
    dur as f64 / time.end.saturating_sub(time.start).max(1) as f64
}

impl Charts<'_> {
    fn offset(&self, ts: Nanos) -> String {
        units::duration(ts.saturating_sub(self.selection.window.trace.start))
    }

    /// The time of day, if the trace has clock readings.
    fn when(&self, ts: Nanos) -> String {
        let time = self.clock.time(ts).map(|time| axis::time_of_day(time, &self.zone));
        time.unwrap_or_else(|| self.offset(ts))
    }

    fn tip(&self, step: usize) -> String {
        let Range { start, end } = self.found.steps.time(step);
        format!(
            "{}, {} to {} into the trace",
            self.when(start),
            self.offset(start),
            self.offset(end)
        )
    }

    fn ticks(&self) -> Vec<(f64, String)> {
        let whole = self.found.steps.whole();
        let time = self.clock.time(whole.start).zip(self.clock.time(whole.end));
        let round = time.map(|(start, end)| axis::ticks(start..end, TICKS, &self.zone));
        let placed = round.into_iter().flatten().filter_map(|(time, label)| {
            Some((threads(self.clock.ts(time)?.saturating_sub(whole.start), &whole), label))
        });
        let mut ticks = Vec::from_iter(placed.filter(|(share, _)| (0.0..=1.0).contains(share)));
        // They crowd where the host's clock jumped.
        ticks.dedup_by(|next, kept| next.0 - kept.0 < 0.8 / TICKS as f64);
        if ticks.is_empty() {
            ticks = vec![(0.0, self.offset(whole.start)), (1.0, self.offset(whole.end))];
        }
        ticks
    }

    fn load(&self, measure: Measure) -> Result<Plot> {
        let TimeSeries { steps, series, .. } = &self.found;
        let all = || 0..steps.count();
        let value =
            |series: &Series, step: usize| threads(series.loads[step][measure], &steps.time(step));
        let peak = |step| self.found.peak(step, measure);
        let tip = |step| {
            let peak = peak(step).filter(|(_, dur)| *dur > 0).map(|(time, dur)| {
                format!("\n{:.3} at its worst, at {}", threads(dur, &time), self.when(time.start))
            });
            let parts = series.iter().filter(|series| value(series, step) > 0.0);
            let parts =
                parts.map(|it| format!("\n{:.3} {}", value(it, step), escape_controls(name(it))));
            String::from_iter([self.tip(step)].into_iter().chain(peak).chain(parts))
        };
        let mut plot = Plot {
            layers: series.iter().map(|it| all().map(|step| value(it, step)).collect()).collect(),
            peaks: all().filter_map(peak).map(|(time, dur)| threads(dur, &time)).collect(),
            tips: all().map(tip).collect(),
            ..Plot::default()
        };
        for step in spikes(&plot, MIN_LOAD_SPIKE) {
            // Whoever made a spike may be too small in all to have a series.
            let time = peak(step).map_or(steps.time(step), |(time, _)| time);
            let then = tracer_analysis::over_time(
                self.selection,
                &self.places,
                time.clone(),
                1,
                usize::MAX,
            )?;
            let part = |series: &Series| series.loads[0][measure];
            let whole = then.series.iter().map(part).fold(0, Nanos::saturating_add);
            let most = then.series.iter().find(|series| part(series) > whole / 2);
            plot.spikes.push((
                step,
                [self.when(time.start), most.map(name).map(label).unwrap_or_default()],
            ));
        }
        Ok(plot)
    }

    fn calls(&self) -> Result<Option<Plot>> {
        let slowest = tracer_analysis::slowest_calls(self.selection, &self.found.steps)?;
        let dur = |call: &Call| call.min_known_dur().unwrap_or(0);
        let tip = |(step, call): (usize, &Option<Call>)| match call {
            Some(call) => format!(
                "{}: {} took {}{}, as call {}",
                self.when(call.ts),
                escape_controls(&shorten(&call.function)),
                if call.dur.is_some() { "" } else { "at least " },
                units::duration(dur(call)),
                call.call_id.0
            ),
            None => self.tip(step),
        };
        let mut plot = Plot {
            title: "Slowest probed call",
            unit: "milliseconds",
            peaks: slowest.iter().map(|call| call.as_ref().map_or(0, dur) as f64 / 1e6).collect(),
            tips: slowest.iter().enumerate().map(tip).collect(),
            ..Plot::default()
        };
        plot.spikes =
            Vec::from_iter(spikes(&plot, MIN_CALL_SPIKE_MS).into_iter().filter_map(|step| {
                let call = slowest[step].as_ref()?;
                Some((step, [self.when(call.ts), label(&shorten(&call.function))]))
            }));
        Ok(slowest.iter().any(Option::is_some).then_some(plot))
    }
}
