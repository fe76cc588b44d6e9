//! Writes a profile as a flame graph in SVG, which the `inferno` crate draws.

use std::io::Write;

use anyhow::Result;
use inferno::flamegraph::color::{BasicPalette, Palette};
use inferno::flamegraph::{self, Options, TextTruncateDirection};

use super::folded;
use super::names::printable;
use super::profile::{Profile, Time};
use tracer_format::schema::Nanos;

/// A box narrower than one part in this many of the whole graph is left out.
const RESOLUTION: i64 = 10_000;

/// `notes` are shown as the subtitle.
pub fn flamegraph(
    profile: &Profile,
    title: &str,
    notes: &[String],
    out: &mut dyn Write,
) -> Result<()> {
    // Inferno keeps all its input in memory, so it gets only the stacks that are wide enough to
    // draw.
    let nodes = profile.tree(RESOLUTION);
    // A folded line needs a box's self time, which is its duration less that of its children.
    let mut self_durs: Vec<Nanos> = nodes.iter().map(|node| node.dur).collect();
    let mut rest = profile.dur();
    let mut path = Vec::new();
    for (index, node) in nodes.iter().enumerate() {
        path.truncate(node.depth);
        *path.last().map_or(&mut rest, |&parent| &mut self_durs[parent]) -= node.dur;
        path.push(index);
    }
    let mut lines = Vec::from_iter((rest > 0).then(|| format!("[others] {rest}")));
    for (index, node) in nodes.iter().enumerate() {
        path.truncate(node.depth);
        path.push(index);
        if self_durs[index] > 0 {
            lines.push(folded::line(path.iter().map(|&step| nodes[step].name), self_durs[index]));
        }
    }

    let mut options = Options::default();
    options.title = printable(title).into();
    options.subtitle = (!notes.is_empty()).then(|| printable(&notes.join("; ")).into());
    options.colors = Palette::Basic(match profile.time {
        Time::Cpu => BasicPalette::Hot,
        Time::Wait => BasicPalette::Io,
        Time::Wall => BasicPalette::Aqua,
    });
    (options.count_name, options.min_width, options.deterministic) = ("ns".into(), 0.0, true);
    options.text_truncate_direction = TextTruncateDirection::Right;
    Ok(flamegraph::from_lines(&mut options, lines.iter().map(String::as_str), out)?)
}
