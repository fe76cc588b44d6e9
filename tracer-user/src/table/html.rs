//! Renders a table as HTML, with the same columns and cells as on a terminal.

use maud::{Markup, Render, html};

use super::cell::render;
use super::columns::Table;
use tracer_format::text::escape_controls;

impl Render for Table<'_> {
    fn render(&self) -> Markup {
        let layouts: Vec<_> = self.columns.iter().filter_map(|it| self.lay_out(it)).collect();
        html! {
            table {
                tr {
                    @for layout in &layouts {
                        th class=[layout.is_text.then_some("name")] {
                            (escape_controls(layout.heading))
                        }
                    }
                }
                @for row in self.shown() {
                    tr {
                        @for layout in &layouts {
                            td class=[layout.is_text.then_some("name")] {
                                (render(&(layout.column.cell)(row)))
                            }
                        }
                    }
                }
            }
        }
    }
}
