//! JSON and CSV.

use std::io::{self, Write};

use serde_json::Value;

use super::{Cell, Column, Table};
use crate::text::{inert, is_active};

/// JSON that is safe on a terminal: serde escapes only the controls that JSON forbids.
pub fn json(value: &Value) -> String {
    let text = value.to_string();
    if !text.contains(is_active) {
        return text;
    }
    let escape = |c| if is_active(c) { format!("\\u{:04x}", u32::from(c)) } else { c.into() };
    text.chars().map(escape).collect()
}

fn value(cell: Cell) -> Value {
    match cell {
        Cell::Null => Value::Null,
        Cell::Bool(value) => value.into(),
        Cell::Int(value) | Cell::Dur(value) => value.into(),
        Cell::Count(value) | Cell::Size(value) => value.into(),
        Cell::Share(part, whole) => (part as f64 / whole as f64).into(),
        Cell::Text(value) | Cell::Figure(value) => value.into(),
        Cell::Ratio(value) => value.into(),
        Cell::Object(value) => value.into(),
        Cell::Array(value) => value.into(),
        Cell::List(value) => value.into(),
    }
}

fn csv_field(cell: Cell) -> String {
    match value(cell) {
        Value::Null => String::new(),
        Value::String(text) => {
            // Quoting carries a newline; nothing in CSV carries an escape sequence safely.
            let text = text.split('\n').map(inert).collect::<Vec<_>>().join("\n");
            let formula = text.trim_start().starts_with(['=', '+', '-', '@']);
            if formula { format!("'{text}") } else { text }
        }
        other => json(&other),
    }
}

impl Table<'_> {
    fn keyed(&self) -> impl Iterator<Item = (&'static str, &Column<'_>)> {
        self.columns.iter().filter_map(|column| Some((column.key?, column)))
    }

    /// An array with one object on each line, and no newline after it.
    pub fn write_json(&self, out: &mut dyn Write) -> io::Result<()> {
        let mut empty = true;
        for row in self.shown() {
            out.write_all(if std::mem::take(&mut empty) { b"[\n" } else { b",\n" })?;
            for (index, (key, column)) in self.keyed().enumerate() {
                let before = if index == 0 { "  {" } else { ", " };
                write!(out, "{before}\"{key}\": {}", json(&value((column.cell)(row))))?;
            }
            out.write_all(b"}")?;
        }
        out.write_all(if empty { b"[]" } else { b"\n]" })
    }

    pub fn write_csv(&self, out: &mut dyn Write) -> io::Result<()> {
        // The crate's own conversion hides a closed pipe behind `ErrorKind::Other`.
        let to_io = |error: csv::Error| match error.into_kind() {
            csv::ErrorKind::Io(error) => error,
            other => io::Error::other(format!("{other:?}")),
        };
        let mut csv = csv::Writer::from_writer(out);
        csv.write_record(self.keyed().map(|(key, _)| key)).map_err(to_io)?;
        for row in self.shown() {
            let fields = self.keyed().map(|(_, column)| csv_field((column.cell)(row)));
            csv.write_record(fields).map_err(to_io)?;
        }
        csv.flush()
    }
}
