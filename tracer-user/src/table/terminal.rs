//! Aligned columns for people.

use std::io::{self, Write};

use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use super::{Cell, Column, Table};
use crate::units;
use tracer_format::text::escape_controls;
use tracer_format::text::short::shorten;

const GUTTER: &str = "  ";
/// Names are not cut shorter than a whole thread name.
const MIN_TEXT_WIDTH: usize = 15;
/// A pipe has no width, but whoever reads the log has.
const MAX_WIDTH: usize = 200;

pub(super) struct Layout<'a> {
    pub(super) column: &'a Column<'a>,
    pub heading: &'a str,
    width: usize,
    pub is_text: bool,
}

pub(super) fn render(cell: &Cell) -> String {
    match cell {
        Cell::Null | Cell::Share(_, 0) => "-".into(),
        Cell::Bool(value) => if *value { "yes" } else { "no" }.into(),
        Cell::Int(value) => value.to_string(),
        Cell::Count(value) => units::count(*value),
        Cell::Dur(value) => units::duration(*value),
        Cell::Size(value) => units::size(*value),
        Cell::Share(part, whole) => format!("{:.1}%", 100.0 * *part as f64 / *whole as f64),
        Cell::Text(text) | Cell::Function(text) | Cell::Figure(text) => {
            escape_controls(text).into()
        }
        Cell::Ratio(value) => format!("{value:.2}"),
        Cell::Object(value) => super::json(&value.clone().into()),
        Cell::Array(value) => super::json(&value.clone().into()),
        Cell::List(words) => escape_controls(&words.join(" ")).into(),
    }
}

fn render_within(cell: &Cell, width: usize) -> String {
    match cell {
        Cell::Function(name) if name.width() > width => escape_controls(&shorten(name)).into(),
        _ => render(cell),
    }
}

fn cut(text: String, width: usize) -> String {
    if text.width() <= width {
        return text;
    }
    let mut used = 0;
    let fits = |character: &char| {
        used += character.width().unwrap_or(0);
        used < width
    };
    text.chars().take_while(fits).chain(['…']).collect()
}

impl Table<'_> {
    /// Pads the first column to `lead` if there is room, or cuts the longest names until lines fit in `width`.
    pub fn write_text(&self, out: &mut dyn Write, lead: usize, width: usize) -> io::Result<()> {
        let width = width.min(MAX_WIDTH);
        let mut layouts: Vec<_> = self.columns.iter().filter_map(|c| self.lay_out(c)).collect();
        for layout in &mut layouts {
            layout.width = if layout.column.uncut { 0 } else { layout.width.min(width) };
        }
        let needed: usize = layouts.iter().map(|layout| layout.width + GUTTER.len()).sum();
        let spare = width.saturating_sub(needed.saturating_sub(GUTTER.len()));
        if let Some(first) = layouts.first_mut() {
            first.width = lead.clamp(first.width, first.width + spare);
        }
        for _ in width..needed.saturating_sub(GUTTER.len()) {
            let names = layouts.iter_mut().filter(|l| l.is_text && l.width > MIN_TEXT_WIDTH);
            let Some(widest) = names.max_by_key(|layout| layout.width) else { break };
            widest.width -= 1;
        }

        write_line(out, &layouts, |layout| layout.heading.to_owned())?;
        (self.shown()).try_for_each(|row| {
            write_line(out, &layouts, |layout| {
                render_within(&(layout.column.cell)(row), layout.width)
            })
        })
    }

    pub(super) fn lay_out<'a>(&self, column: &'a Column<'a>) -> Option<Layout<'a>> {
        let heading = column.heading.as_deref()?;
        let mut layout = Layout { column, heading, width: heading.width(), is_text: false };
        let mut wanted = !column.sparse;
        for cell in self.shown().map(&column.cell) {
            wanted |= !matches!(cell, Cell::Null | Cell::Count(0) | Cell::Dur(0));
            layout.is_text |= matches!(cell, Cell::Text(_) | Cell::Function(_) | Cell::List(_));
            layout.width = layout.width.max(render(&cell).width());
        }
        wanted.then_some(layout)
    }
}

fn write_line(
    out: &mut dyn Write,
    layouts: &[Layout],
    text: impl Fn(&Layout) -> String,
) -> io::Result<()> {
    let mut line = String::new();
    for layout in layouts {
        let text = if layout.column.uncut { text(layout) } else { cut(text(layout), layout.width) };
        let padding = " ".repeat(layout.width.saturating_sub(text.width()));
        let [left, right] = if layout.is_text { [text, padding] } else { [padding, text] };
        line.extend([&left, &right, GUTTER]);
    }
    writeln!(out, "{}", line.trim_end())
}
