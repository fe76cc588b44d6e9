//! The tables and notes that several sections of the page use.

use maud::{Markup, html};

use crate::table::Table;
use crate::units;
use tracer_format::text::escape_controls;

#[derive(Clone, Copy, PartialEq)]
pub enum Width {
    /// The table takes the whole width of the page.
    Whole,
    /// The table may stand beside another one.
    Half,
}

pub fn note(text: &str) -> Markup {
    html! { p.note { (escape_controls(text)) } }
}

/// Renders a table, or nothing if it has no rows. If rows are left out, its heading says how many
/// there are.
pub fn table(mut table: Table, width: Width) -> Markup {
    let shown = table.shown().count();
    let rows = table.rows();
    if shown < rows {
        table.subtitle(&format!(" ({shown} of {})", units::count(rows as u64)));
    }
    html! {
        @if rows > 0 {
            div.table.whole[width == Width::Whole] { (table) }
        }
    }
}

/// Renders the first `max_rows` rows of a table.
pub fn top_rows(mut all: Table, max_rows: usize, width: Width) -> Markup {
    all.limit(max_rows);
    table(all, width)
}
