//! Draws one chart of steps in SVG.

use std::io::{self, Write};

use crate::table::escape;

/// The plot, the room to its left for numbers, and the room above it for the labels of spikes.
const WIDTH: f64 = 500.0;
const HEIGHT: f64 = 110.0;
const LEFT: f64 = 40.0;
const ABOVE: f64 = 30.0;

/// What all charts share.
pub struct Frame {
    /// Each is at a share of the width.
    pub ticks: Vec<(f64, String)>,
    /// For each step, whether records were lost in it.
    pub gaps: Vec<bool>,
}

/// Each vector has a value for each step, or none.
#[derive(Default)]
pub struct Plot {
    pub title: &'static str,
    pub unit: &'static str,
    /// From the bottom up, in the colours of the legend.
    pub layers: Vec<Vec<f64>>,
    /// Drawn behind the layers.
    pub peaks: Vec<f64>,
    pub tips: Vec<String>,
    /// The steps that stand out, each with two short lines.
    pub spikes: Vec<(usize, [String; 2])>,
}

/// The least of 1, 2 and 5 times a power of ten that is no less than `value`, to within rounding.
fn round_up(value: f64) -> f64 {
    let power = 10f64.powf(value.log10().floor());
    let mut round = [1.0, 2.0, 5.0].into_iter().map(|digit| digit * power);
    round.find(|&round| round * 1.001 >= value).unwrap_or(10.0 * power)
}

impl Plot {
    /// How high it reaches at a step.
    pub fn height(&self, step: usize) -> f64 {
        let sum: f64 = self.layers.iter().map(|layer| layer[step]).sum();
        sum.max(self.peaks.get(step).copied().unwrap_or(0.0))
    }

    pub fn write(&self, frame: &Frame, out: &mut dyn Write) -> io::Result<()> {
        let (Self { title, unit, .. }, steps) = (self, frame.gaps.len());
        let top = round_up((0..steps).map(|step| self.height(step)).fold(0.01, f64::max));
        let x = |step: usize| LEFT + WIDTH * step as f64 / steps as f64;
        let y = |value: f64| HEIGHT * (1.0 - value / top);

        write!(out, "<figure><figcaption>{title} <small>{unit}</small></figcaption>")?;
        let (width, height) = (LEFT + WIDTH + 2.0, ABOVE + HEIGHT + 20.0);
        writeln!(
            out,
            r#"<svg viewBox="0 -{ABOVE} {width} {height}" role=img aria-label="{title}">"#
        )?;
        for level in [0.0, top / 2.0, top] {
            let (y, label, right) = (y(level), level as f32, LEFT - 6.0);
            write!(out, r#"<path class=rule d="M{LEFT} {y}h{WIDTH}"/>"#)?;
            writeln!(out, r#"<text x="{right}" y="{y}" dy="3" text-anchor="end">{label}</text>"#)?;
        }
        for (share, label) in &frame.ticks {
            let x = LEFT + WIDTH * share;
            write!(out, r#"<path class=rule d="M{x:.1} 0V{}"/>"#, HEIGHT + 4.0)?;
            text(out, "tick", x, HEIGHT + 15.0, label)?;
        }
        let mut area = |class: &str, floors: &[f64], values: &[f64]| {
            write!(out, r#"<path class={class} d="M{LEFT} {HEIGHT}"#)?;
            for (step, (floor, value)) in floors.iter().zip(values).enumerate() {
                write!(out, "V{:.1}H{:.1}", y(floor + value), x(step + 1))?;
            }
            for (step, floor) in floors.iter().enumerate().rev() {
                write!(out, "V{:.1}H{:.1}", y(*floor), x(step))?;
            }
            writeln!(out, r#"Z"/>"#)
        };
        let mut floors = vec![0.0; steps];
        if !self.peaks.is_empty() {
            area("peak", &floors, &self.peaks)?;
        }
        for (index, layer) in self.layers.iter().enumerate() {
            area(&format!("s{index}"), &floors, layer)?;
            floors.iter_mut().zip(layer).for_each(|(floor, value)| *floor += value);
        }
        for (step, [when, who]) in &self.spikes {
            let (x, y) = ((x(*step) + x(step + 1)) / 2.0, y(self.height(*step)));
            text(out, "spike", x, y - 16.0, when)?;
            text(out, "cause", x, y - 4.0, who)?;
        }
        for (step, (&gap, tip)) in frame.gaps.iter().zip(&self.tips).enumerate() {
            let (class, x, width) = (if gap { "step gap" } else { "step" }, x(step), x(1) - LEFT);
            let tip = Vec::from_iter(tip.lines().map(escape)).join("\n");
            write!(
                out,
                r#"<rect class="{class}" x="{x:.1}" width="{width:.1}" height="{HEIGHT}">"#
            )?;
            write!(out, "<title>{tip}</title></rect>")?;
        }
        writeln!(out, "</svg></figure>")
    }
}

/// It is centred on `x`, unless that would take it past an edge.
fn text(out: &mut dyn Write, class: &str, x: f64, y: f64, text: &str) -> io::Result<()> {
    let half = (3.2 * text.chars().count() as f64).min(WIDTH / 2.0);
    // The numbers to the left of the plot do not reach below it.
    let left = if y > HEIGHT { 0.0 } else { LEFT };
    let (x, text) = (x.clamp(left + half, LEFT + WIDTH - half), escape(text));
    writeln!(out, r#"<text class={class} x="{x:.1}" y="{y:.1}" text-anchor="middle">{text}</text>"#)
}
