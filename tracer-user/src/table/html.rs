//! Tables for a web page.

use std::io::{self, Write};

use super::Table;
use super::terminal::render;
use tracer_format::text::escape_controls;

/// Text that is only displayed, in an element or in a quoted attribute.
pub fn escape(text: &str) -> String {
    let entities = [('&', "&amp;"), ('<', "&lt;"), ('>', "&gt;"), ('"', "&quot;"), ('\'', "&#39;")];
    entities
        .iter()
        .fold(escape_controls(text).into(), |text, &(mark, entity)| text.replace(mark, entity))
}

impl Table<'_> {
    pub fn write_html(&self, out: &mut dyn Write) -> io::Result<()> {
        let layouts: Vec<_> = self.columns.iter().filter_map(|it| self.lay_out(it)).collect();
        let class = |is_text| if is_text { " class=name" } else { "" };
        write!(out, "<table><tr>")?;
        for layout in &layouts {
            write!(out, "<th{}>{}", class(layout.is_text), escape(layout.heading))?;
        }
        for row in self.shown() {
            write!(out, "\n<tr>")?;
            for layout in &layouts {
                let text = escape(&render(&(layout.column.cell)(row)));
                write!(out, "<td{}>{text}", class(layout.is_text))?;
            }
        }
        writeln!(out, "</table>")
    }
}
