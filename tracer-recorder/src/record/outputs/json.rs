//! Formats rows as lines of JSON, with their table's columns as keys.

use std::fmt::Write;

use anyhow::Result;
use serde_json::Value;
use tracer_format::schema::{Cells, ColumnInfo, Scalar, Shape, Sink, Table, UNRECOGNIZED};
use tracer_format::text::escape_json_controls;

pub struct Lines {
    pub text: String,
    /// The trace's id, already quoted as JSON.
    trace_id: String,
    /// Further keys for each row, each with a comma before it.
    pub extra: String,
}

impl Lines {
    pub fn new(trace_id: &str) -> Self {
        Self { text: String::new(), trace_id: quoted(trace_id), extra: String::new() }
    }
}

fn quoted(text: &str) -> String {
    escape_json_controls(Value::from(text).to_string())
}

impl Sink for Lines {
    fn accept<T: Table>(&mut self, rows: &[T]) -> Result<()> {
        if rows.is_empty() {
            return Ok(());
        }
        let mut cells = Vec::from_iter(T::INFO.columns.iter().map(|_| Cells::default()));
        T::split(rows, &mut cells);
        let mut columns = Vec::from_iter(T::INFO.columns.iter().zip(&cells).map(Column::new));
        for _ in rows {
            write!(self.text, r#"{{"table":"{}","trace_id":{}"#, T::INFO.name, self.trace_id)?;
            columns.iter_mut().try_for_each(|column| column.write_next(&mut self.text))?;
            self.text.extend([&self.extra, "}\n"]);
        }
        Ok(())
    }
}

struct Column<'a> {
    info: &'a ColumnInfo,
    present: std::slice::Iter<'a, bool>,
    lengths: std::slice::Iter<'a, usize>,
    numbers: std::slice::Iter<'a, i64>,
    /// The column's distinct strings, already quoted as JSON.
    texts: Vec<String>,
}

impl<'a> Column<'a> {
    fn new((info, cells): (&'a ColumnInfo, &'a Cells)) -> Self {
        let texts = cells.texts().iter().map(|text| quoted(text)).collect();
        let Cells { present, lengths, numbers, .. } = cells;
        Self {
            info,
            present: present.iter(),
            lengths: lengths.iter(),
            numbers: numbers.iter(),
            texts,
        }
    }

    fn write_next(&mut self, out: &mut String) -> std::fmt::Result {
        out.extend([",\"", self.info.name, "\":"]);
        if self.present.next() == Some(&false) {
            return out.write_str("null");
        }
        let (open, per_item, close) = match self.info.kind.shape {
            Shape::One => return self.write_scalar(out),
            Shape::List => ('[', 1, ']'),
            Shape::Map => ('{', 2, '}'),
        };
        out.push(open);
        for index in 0..self.lengths.next().map_or(0, |items| items * per_item) {
            out.extend((index > 0).then_some(if index % per_item == 0 { ',' } else { ':' }));
            self.write_scalar(out)?;
        }
        out.write_char(close)
    }

    fn write_scalar(&mut self, out: &mut String) -> std::fmt::Result {
        let number = *self.numbers.next().ok_or(std::fmt::Error)?;
        match self.info.kind.scalar {
            Scalar::Bool => write!(out, "{}", number != 0),
            Scalar::Int32 | Scalar::Int64 | Scalar::Id(_) => write!(out, "{number}"),
            Scalar::Double => write!(out, "{}", Value::from(f64::from_bits(number as u64))),
            Scalar::Text => out.write_str(self.texts.get(number as usize).ok_or(std::fmt::Error)?),
            Scalar::Word(set) => {
                write!(
                    out,
                    "\"{}\"",
                    set.words.get(number as usize).map_or(UNRECOGNIZED, |word| word.0)
                )
            }
        }
    }
}
