//! Draws one chart in SVG. Its values are constant within each step, so its areas look like stairs.

use maud::{Markup, html};

use tracer_format::text::escape_controls;

/// The size of the plotted area, in the SVG's own units.
const WIDTH: f64 = 500.0;
const HEIGHT: f64 = 110.0;
/// The left margin holds the numbers of the vertical axis.
const LEFT_MARGIN: f64 = 40.0;
/// The top margin holds the labels of spikes.
const TOP_MARGIN: f64 = 30.0;
/// An estimate of half the width of one character of a label.
pub const HALF_CHAR_WIDTH: f64 = 3.2;

/// The horizontal axis, which all charts of a page share.
pub struct TimeAxis {
    /// The position of each tick, as a share of the width, and its label.
    pub ticks: Vec<(f64, String)>,
    /// For each step, whether records were lost in it.
    pub gaps: Vec<bool>,
}

pub struct Plot {
    pub title: String,
    pub unit: &'static str,
    /// For each series, a value for each step. They are stacked from the bottom up, in the colours
    /// of the legend.
    pub layers: Vec<Vec<f64>>,
    /// A value for each step, drawn in grey behind the layers. The list may be empty.
    pub peaks: Vec<f64>,
    /// For each step, the lines of its tooltip.
    pub tooltips: Vec<Vec<String>>,
    pub labels: Vec<SpikeLabel>,
}

/// The two short lines above a step that stands out.
pub struct SpikeLabel {
    pub step: usize,
    pub time: String,
    pub cause: String,
}

/// Converts steps and values to coordinates.
struct Scale {
    steps: usize,
    /// The value at the top edge.
    top: f64,
}

impl Scale {
    /// Returns the left edge of a step.
    fn x(&self, step: usize) -> f64 {
        LEFT_MARGIN + WIDTH * step as f64 / self.steps as f64
    }

    fn y(&self, value: f64) -> f64 {
        HEIGHT * (1.0 - value / self.top)
    }

    /// Draws `values` on top of `floors`. The outline runs right along the top and back along the
    /// floor.
    fn area(&self, class: &str, floors: &[f64], values: &[f64]) -> Markup {
        let stair = |value, edge| format!("V{:.1}H{:.1}", self.y(value), self.x(edge));
        let top = (0..self.steps).map(|step| stair(floors[step] + values[step], step + 1));
        let floor = (0..self.steps).rev().map(|step| stair(floors[step], step));
        let outline = String::from_iter(top.chain(floor));
        html! { path class=(class) d={ "M" (LEFT_MARGIN) " " (HEIGHT) (outline) "Z" } {} }
    }
}

impl Plot {
    pub fn render(&self, axis: &TimeAxis) -> Markup {
        let steps = axis.gaps.len();
        let highest = (0..steps).map(|step| self.height(step)).fold(0.01, f64::max);
        let scale = Scale { steps, top: round_up(highest) };
        let width = LEFT_MARGIN + WIDTH + 2.0;
        let height = TOP_MARGIN + HEIGHT + 20.0;
        let view_box = format!("0 -{TOP_MARGIN} {width} {height}");
        let title = escape_controls(&self.title);
        html! {
            figure {
                figcaption { (title) " " small { (self.unit) } }
                svg viewBox=(view_box) role="img" aria-label=(title) {
                    (grid(&scale, axis))
                    @for area in self.areas(&scale) { (area) }
                    @for SpikeLabel { step, time, cause } in &self.labels {
                        @let x = (scale.x(*step) + scale.x(step + 1)) / 2.0;
                        @let y = scale.y(self.height(*step));
                        (label("spike", x, y - 16.0, time))
                        (label("cause", x, y - 4.0, cause))
                    }
                    @for (step, lines) in self.tooltips.iter().enumerate() {
                        (hover_area(&scale, step, axis.gaps[step], lines))
                    }
                }
            }
        }
    }

    /// Returns the highest value that is drawn in a step.
    fn height(&self, step: usize) -> f64 {
        let sum: f64 = self.layers.iter().map(|layer| layer[step]).sum();
        sum.max(self.peaks.get(step).copied().unwrap_or(0.0))
    }

    fn areas(&self, scale: &Scale) -> Vec<Markup> {
        let (mut areas, mut floors) = (Vec::new(), vec![0.0; scale.steps]);
        if !self.peaks.is_empty() {
            areas.push(scale.area("peak", &floors, &self.peaks));
        }
        let has_values = |(_, layer): &(usize, &Vec<f64>)| layer.iter().any(|&value| value > 0.0);
        for (index, layer) in self.layers.iter().enumerate().filter(has_values) {
            areas.push(scale.area(&format!("s{index}"), &floors, layer));
            floors.iter_mut().zip(layer).for_each(|(floor, value)| *floor += value);
        }
        areas
    }
}

/// Rounds up to 1, 2 or 5 times a power of ten. An excess of 0.1% is taken for a rounding error.
fn round_up(value: f64) -> f64 {
    let power = 10f64.powf(value.log10().floor());
    let mut round = [1.0, 2.0, 5.0].into_iter().map(|digit| digit * power);
    round.find(|&round| round * 1.001 >= value).unwrap_or(10.0 * power)
}

/// Draws the lines and labels of both axes.
fn grid(scale: &Scale, axis: &TimeAxis) -> Markup {
    html! {
        @for value in [0.0, scale.top / 2.0, scale.top] {
            @let y = scale.y(value);
            path.rule d={ "M" (LEFT_MARGIN) " " (y) "h" (WIDTH) } {}
            // As an `f32` the number prints without the rounding error of `round_up`.
            text x=(LEFT_MARGIN - 6.0) y=(y) dy="3" text-anchor="end" { (value as f32) }
        }
        @for (share, time) in &axis.ticks {
            @let x = LEFT_MARGIN + WIDTH * share;
            (tick_line(x, HEIGHT))
            (label("tick", x, HEIGHT + 15.0, time))
        }
    }
}

/// Draws the rectangle that shows a step's tooltip. It is transparent unless the step has a gap.
fn hover_area(scale: &Scale, step: usize, has_gap: bool, lines: &[String]) -> Markup {
    let x = pixels(scale.x(step));
    let width = pixels(scale.x(1) - LEFT_MARGIN);
    let lines = Vec::from_iter(lines.iter().map(|line| escape_controls(line)));
    html! {
        rect.step.gap[has_gap] x=(x) width=(width) height=(HEIGHT) { title { (lines.join("\n")) } }
    }
}

/// Draws text centred on `x`, or as close to that as the edges of the chart allow.
fn label(class: &str, x: f64, y: f64, text: &str) -> Markup {
    let half = (HALF_CHAR_WIDTH * text.chars().count() as f64).min(WIDTH / 2.0);
    // Below the plotted area the left margin has no numbers, so a label may extend into it.
    let left = if y > HEIGHT { 0.0 } else { LEFT_MARGIN };
    centred_text(class, x.clamp(left + half, LEFT_MARGIN + WIDTH - half), y, text)
}

pub fn centred_text(class: &str, x: f64, y: f64, text: &str) -> Markup {
    html! {
        text class=(class) x=(pixels(x)) y=(pixels(y)) text-anchor="middle" {
            (escape_controls(text))
        }
    }
}

/// Draws a vertical line through a chart of the given height, and a little beyond its bottom edge.
pub fn tick_line(x: f64, height: f64) -> Markup {
    html! { path.rule d={ "M" (pixels(x)) " 0V" (height + 4.0) } {} }
}

/// Formats a coordinate with one decimal, which keeps the page small.
pub fn pixels(value: f64) -> String {
    format!("{value:.1}")
}
