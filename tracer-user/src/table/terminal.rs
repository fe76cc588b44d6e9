//! Prints a table as text in aligned columns.

use std::io::{self, Write};

use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use super::cell::{Cell, render};
use super::columns::{Column, Table};
use tracer_format::text::escape_controls;
use tracer_format::text::short::shorten;

const GUTTER: &str = "  ";
/// Names are not cut shorter than a whole thread name.
const MIN_TEXT_WIDTH: usize = 15;
/// A pipe has no width, but the person who reads the log still needs lines of a limited length.
const MAX_WIDTH: usize = 200;

pub(super) struct Layout<'a> {
    pub(super) column: &'a Column<'a>,
    pub heading: &'a str,
    width: usize,
    pub is_text: bool,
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
    /// Prints lines that fit in `width`, and cuts the longest names if necessary. If there is
    /// space, the first column is padded to `min_first_width`.
    pub fn write_text(
        &self,
        out: &mut dyn Write,
        min_first_width: usize,
        width: usize,
    ) -> io::Result<()> {
        let width = width.min(MAX_WIDTH);
        let mut layouts: Vec<_> = self.columns.iter().filter_map(|c| self.lay_out(c)).collect();
        for layout in &mut layouts {
            layout.width = if layout.column.uncut { 0 } else { layout.width.min(width) };
        }
        let needed: usize = layouts.iter().map(|layout| layout.width + GUTTER.len()).sum();
        let spare = width.saturating_sub(needed.saturating_sub(GUTTER.len()));
        if let Some(first) = layouts.first_mut() {
            first.width = min_first_width.clamp(first.width, first.width + spare);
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

    /// Measures a column. Returns `None` for a sparse column that has nothing to show.
    pub(super) fn lay_out<'a>(&self, column: &'a Column<'a>) -> Option<Layout<'a>> {
        let heading = column.heading.as_str();
        let mut layout = Layout { column, heading, width: heading.width(), is_text: false };
        let mut wanted = !column.sparse;
        for cell in self.shown().map(&column.cell) {
            wanted |= !matches!(cell, Cell::Null | Cell::Count(0) | Cell::Dur(0));
            layout.is_text |= matches!(cell, Cell::Text(_) | Cell::Function(_));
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

#[cfg(test)]
mod tests {
    use super::*;

    fn printed(table: Table, width: usize) -> String {
        let mut out = Vec::new();
        table.write_text(&mut out, 0, width).unwrap();
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn a_table_is_escaped_aligned_and_cut_to_its_width() {
        let rows =
            [("=1+1", Some(1_500_001)), ("a,\"b\"\n\x1b[0m\u{202e}", None), ("名前", Some(0))];
        let table = (Table::of(&rows).show("NAME", |row| Cell::text(row.0)))
            .show("TIME", |row| row.1.map(Cell::Dur))
            .show("LOST", |_| Cell::Count(0))
            .sparse();
        assert_eq!(
            printed(table.done(), 24),
            concat!(
                "NAME                TIME\n",
                "=1+1              1.50ms\n",
                "a,\"b\"\\n\\x1b[0m\\…       -\n",
                "名前                   0\n",
            )
        );
    }

    #[test]
    fn rows_fit_a_log_and_a_long_function_loses_its_signature_first() {
        let long = format!("void app::draw<{}>(int)", "std::pair<int, int>, ".repeat(30));
        let rows = [long.as_str(), "app::fit(int)"];
        let table = Table::of(&rows).show("FUNCTION", Cell::function).show("TEXT", Cell::text);
        let text = printed(table.done(), usize::MAX);
        assert_eq!(text.lines().map(|line| line.chars().count()).max(), Some(200));
        let firsts = Vec::from_iter(text.lines().filter_map(|line| line.split(' ').next()));
        assert_eq!(firsts, ["FUNCTION", "app::draw", "app::fit(int)"]);
    }
}
