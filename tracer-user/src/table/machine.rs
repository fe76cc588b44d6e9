//! JSON and CSV.

use std::io::{self, Write};

use serde_json::Value;

use super::{Cell, Column, Format, Table, json};
use tracer_format::text::escape_csv_cell;

fn value(cell: Cell) -> Value {
    match cell {
        Cell::Null => Value::Null,
        Cell::Bool(value) => value.into(),
        Cell::Int(value) | Cell::Dur(value) => value.into(),
        Cell::Count(value) | Cell::Size(value) => value.into(),
        Cell::Share(part, whole) => (part as f64 / whole as f64).into(),
        Cell::Text(value) | Cell::Function(value) | Cell::Figure(value) => value.into(),
        Cell::Ratio(value) => value.into(),
        Cell::Object(value) => value.into(),
        Cell::Array(value) => value.into(),
        Cell::List(value) => value.into(),
    }
}

fn csv_field(cell: Cell) -> String {
    match value(cell) {
        Value::Null => String::new(),
        Value::String(text) => escape_csv_cell(&text),
        other => json(&other),
    }
}

impl Table<'_> {
    fn keyed(&self) -> impl Iterator<Item = (&'static str, &Column<'_>)> {
        self.columns.iter().filter_map(|column| Some((column.key?, column)))
    }

    /// As text, one without rows is nothing at all.
    pub fn write(&self, format: Format, out: &mut dyn Write, width: usize) -> io::Result<()> {
        match format {
            Format::Table if self.rows() == 0 => Ok(()),
            Format::Table => self.write_text(out, 0, width),
            Format::Json => self.write_json(out).and_then(|()| writeln!(out)),
            Format::Csv => self.write_csv(out),
        }
    }

    /// An array with one object on each line, and no newline after it.
    pub fn write_json(&self, out: &mut dyn Write) -> io::Result<()> {
        let mut stream = Stream::new(Format::Json);
        stream.write(self, out)?;
        stream.finish(out)
    }

    pub fn write_csv(&self, out: &mut dyn Write) -> io::Result<()> {
        Stream::new(Format::Csv).write(self, out)
    }
}

/// Prints tables with the same columns as one, in JSON or else in CSV.
pub struct Stream {
    format: Format,
    begun: bool,
}

impl Stream {
    pub fn new(format: Format) -> Self {
        Self { format, begun: false }
    }

    pub fn write(&mut self, table: &Table, out: &mut dyn Write) -> io::Result<()> {
        if self.format == Format::Json { self.json(table, out) } else { self.csv(table, out) }
    }

    pub fn finish(self, out: &mut dyn Write) -> io::Result<()> {
        match self.format {
            Format::Json => out.write_all(if self.begun { b"\n]" } else { b"[]" }),
            _ => Ok(()),
        }
    }

    fn json(&mut self, table: &Table, out: &mut dyn Write) -> io::Result<()> {
        for row in table.shown() {
            out.write_all(if std::mem::replace(&mut self.begun, true) { b",\n" } else { b"[\n" })?;
            for (index, (key, column)) in table.keyed().enumerate() {
                let before = if index == 0 { "  {" } else { ", " };
                write!(out, "{before}\"{key}\": {}", json(&value((column.cell)(row))))?;
            }
            out.write_all(b"}")?;
        }
        Ok(())
    }

    fn csv(&mut self, table: &Table, out: &mut dyn Write) -> io::Result<()> {
        if !std::mem::replace(&mut self.begun, true) {
            csv_line(table.keyed().map(|(key, _)| key.to_owned()), out)?;
        }
        table.shown().try_for_each(|row| {
            csv_line(table.keyed().map(|(_, column)| csv_field((column.cell)(row))), out)
        })
    }
}

/// Through memory, since the crate flushes what it writes to and hides a closed pipe's error.
fn csv_line(fields: impl Iterator<Item = String>, out: &mut dyn Write) -> io::Result<()> {
    let mut line = csv::WriterBuilder::new().buffer_capacity(256).from_writer(Vec::new());
    line.write_record(fields)?;
    line.flush()?;
    out.write_all(line.get_ref())
}
