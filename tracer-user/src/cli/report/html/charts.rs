//! Stacked charts of load over time, in SVG.

use std::io::Write;

use anyhow::Result;

use crate::analysis::{self, Load, OverTime, Selection, Series};
use crate::cli::table::escape;
use crate::cli::units;
use crate::schema::{Class, Gap, GapReason, Nanos};

const STEPS: usize = 100;
/// The style sheet has as many colours.
const SERIES: usize = 8;
/// The plot, and the room to its left for labels.
const WIDTH: f64 = 500.0;
const HEIGHT: f64 = 130.0;
const LEFT: f64 = 36.0;

struct Chart {
    title: &'static str,
    unit: &'static str,
    part: fn(&Load) -> Nanos,
}

const CHARTS: [Chart; 3] = [
    Chart { title: "CPU", unit: "CPUs busy", part: |load| load.cpu },
    Chart { title: "Run-queue delay", unit: "threads waiting for a CPU", part: |load| load.runq },
    Chart { title: "Throttling", unit: "threads held by a quota", part: |load| load.throttled },
];

pub fn write(selection: &Selection, out: &mut dyn Write) -> Result<()> {
    let found = analysis::over_time(selection, STEPS, SERIES)?;
    if found.series.is_empty() {
        return Ok(());
    }
    let gaps = gaps(selection, &found.edges)?;
    write!(out, "<section id=time><h2>Over time</h2><ul class=legend>")?;
    for (index, series) in found.series.iter().enumerate() {
        write!(out, "<li><i class=s{index}></i>{}", name(series))?;
    }
    if gaps.contains(&true) {
        write!(out, "<li><i class=gap></i>gap: the figures are too low")?;
    }
    writeln!(out, "</ul><div class=grid>")?;
    let throttled = found.series.iter().flat_map(|it| &it.loads).any(|load| load.throttled > 0);
    for chart in &CHARTS[..2 + usize::from(throttled)] {
        chart.write(&found, &gaps, selection.window.trace.start, out)?;
    }
    Ok(writeln!(out, "</div></section>")?)
}

fn name(series: &Series) -> String {
    escape(series.name.as_deref().unwrap_or("[others]"))
}

/// For each step, whether switches or wakeups were lost in it.
fn gaps(selection: &Selection, edges: &[Nanos]) -> Result<Vec<bool>> {
    let mut steps = vec![false; edges.len() - 1];
    for gap in selection.rows::<Gap>() {
        let Gap { ts, dur, class, reason, .. } = gap?;
        if matches!(class, Class::Sched | Class::Wakeups) && reason != GapReason::Filtered {
            for (step, edges) in steps.iter_mut().zip(edges.windows(2)) {
                *step |= ts < edges[1] && ts.saturating_add(dur) >= edges[0];
            }
        }
    }
    Ok(steps)
}

/// The least of 1, 2 and 5 times a power of ten that is no less than `value`, to within rounding.
fn round_up(value: f64) -> f64 {
    let power = 10f64.powf(value.log10().floor());
    let mut round = [1.0, 2.0, 5.0].into_iter().map(|digit| digit * power);
    round.find(|&round| round * 1.001 >= value).unwrap_or(10.0 * power)
}

impl Chart {
    fn write(
        &self,
        found: &OverTime,
        gaps: &[bool],
        origin: Nanos,
        out: &mut dyn Write,
    ) -> Result<()> {
        let OverTime { edges, series } = found;
        let (steps, since) = (gaps.len(), |ts: Nanos| units::duration(ts.saturating_sub(origin)));
        let value = |series: &Series, step: usize| {
            (self.part)(&series.loads[step]) as f64 / (edges[step + 1] - edges[step]).max(1) as f64
        };
        let sum = |step| series.iter().map(|series| value(series, step)).sum::<f64>();
        let top = round_up((0..steps).map(sum).fold(0.01, f64::max));
        let x = |step: usize| LEFT + WIDTH * step as f64 / steps as f64;
        let y = |value: f64| HEIGHT * (1.0 - value / top);

        let Self { title, unit, .. } = self;
        write!(out, "<figure><figcaption>{title} <small>{unit}</small></figcaption>")?;
        let (width, height) = (LEFT + WIDTH + 2.0, HEIGHT + 28.0);
        writeln!(out, r#"<svg viewBox="0 -8 {width} {height}" role=img aria-label="{title}">"#)?;
        for level in [0.0, top / 2.0, top] {
            let (y, label, right) = (y(level), level as f32, LEFT - 6.0);
            write!(out, r#"<path class=rule d="M{LEFT} {y}h{WIDTH}"/>"#)?;
            writeln!(out, r#"<text x="{right}" y="{y}" dy="3" text-anchor="end">{label}</text>"#)?;
        }
        let mut floors = vec![0.0; steps];
        for (index, series) in series.iter().enumerate() {
            write!(out, r#"<path class=s{index} d="M{LEFT} {HEIGHT}"#)?;
            for (step, floor) in floors.iter().enumerate() {
                write!(out, "V{:.1}H{:.1}", y(floor + value(series, step)), x(step + 1))?;
            }
            for (step, floor) in floors.iter_mut().enumerate().rev() {
                write!(out, "V{:.1}H{:.1}", y(*floor), x(step))?;
                *floor += value(series, step);
            }
            writeln!(out, r#"Z"/>"#)?;
        }
        for (quarter, anchor) in ["start", "middle", "middle", "middle", "end"].iter().enumerate() {
            let (step, y) = (steps * quarter / 4, HEIGHT + 15.0);
            let (x, label) = (x(step), since(edges[step]));
            writeln!(out, r#"<text x="{x:.1}" y="{y}" text-anchor="{anchor}">{label}</text>"#)?;
        }
        for (step, &gap) in gaps.iter().enumerate() {
            let (class, x, width) = (if gap { "step gap" } else { "step" }, x(step), x(1) - LEFT);
            write!(
                out,
                r#"<rect class="{class}" x="{x:.1}" width="{width:.1}" height="{HEIGHT}">"#
            )?;
            write!(out, "<title>{} to {}", since(edges[step]), since(edges[step + 1]))?;
            for series in series.iter().filter(|series| value(series, step) > 0.0) {
                write!(out, "\n{:.3} {}", value(series, step), name(series))?;
            }
            write!(out, "</title></rect>")?;
        }
        Ok(writeln!(out, "</svg></figure>")?)
    }
}
