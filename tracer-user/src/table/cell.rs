//! One value in a table for people, and its text.

use crate::units;
use tracer_format::schema::Nanos;
use tracer_format::text::escape_controls;

pub enum Cell {
    Null,
    /// An id, or another number that is not a quantity.
    Int(i64),
    Count(u64),
    Dur(Nanos),
    Size(u64),
    /// A part and its whole, which are shown as a percentage.
    Share(i64, i64),
    Ratio(f64),
    Text(String),
    /// A function's name, which loses its signature if it does not fit.
    Function(String),
    /// Text that is aligned to the right, like a number.
    Figure(String),
}

impl Cell {
    pub fn text(text: impl AsRef<str>) -> Self {
        Self::Text(text.as_ref().to_owned())
    }

    pub fn function(name: impl AsRef<str>) -> Self {
        Self::Function(name.as_ref().to_owned())
    }

    pub fn int(number: impl Into<i64>) -> Self {
        Self::Int(number.into())
    }
}

impl From<Option<Self>> for Cell {
    fn from(cell: Option<Self>) -> Self {
        cell.unwrap_or(Self::Null)
    }
}

/// Returns the cell's text, with any control characters escaped.
pub(super) fn render(cell: &Cell) -> String {
    match cell {
        Cell::Null | Cell::Share(_, 0) => "-".into(),
        Cell::Int(value) => value.to_string(),
        Cell::Count(value) => units::count(*value),
        Cell::Dur(value) => units::duration(*value),
        Cell::Size(value) => units::size(*value),
        Cell::Share(part, whole) => format!("{:.1}%", 100.0 * *part as f64 / *whole as f64),
        Cell::Ratio(value) => format!("{value:.2}"),
        Cell::Text(text) | Cell::Function(text) | Cell::Figure(text) => {
            escape_controls(text).into()
        }
    }
}
