//! A flame graph in SVG, drawn by inferno.

use std::io::Write;

use anyhow::Result;
use inferno::flamegraph::color::{BasicPalette, Palette};
use inferno::flamegraph::{self, Options, TextTruncateDirection};

use super::{Profile, Time, folded, printable};
use tracer_format::schema::Nanos;

/// The narrowest box is this part of the whole.
const FINEST: i64 = 10_000;

pub fn flamegraph(
    profile: &Profile,
    title: &str,
    notes: &[String],
    out: &mut dyn Write,
) -> Result<()> {
    // Inferno holds its input, so it is given only what is wide enough to draw.
    let nodes = profile.tree(FINEST);
    let mut own: Vec<Nanos> = nodes.iter().map(|node| node.dur).collect();
    let (mut rest, mut path) = (profile.dur(), Vec::new());
    for (index, node) in nodes.iter().enumerate() {
        path.truncate(node.depth);
        *path.last().map_or(&mut rest, |&parent| &mut own[parent]) -= node.dur;
        path.push(index);
    }
    let mut lines = Vec::from_iter((rest > 0).then(|| format!("[others] {rest}")));
    for (index, node) in nodes.iter().enumerate() {
        path.truncate(node.depth);
        path.push(index);
        if own[index] > 0 {
            lines.push(folded::line(path.iter().map(|&step| nodes[step].name), own[index]));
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
