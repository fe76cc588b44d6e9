//! Writes `Serialize` rows as a JSON array or as CSV, one row at a time.
//!
//! A row is a struct, which may flatten others. Its keys are the CSV columns, so every row of one
//! output must have the same keys. A list or an object in a CSV cell is written as JSON.

use std::io::{self, Write};

use serde::Serialize;

use super::json::{self, Layout};
use tracer_format::text::escape_csv_cell;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Format {
    /// For people
    Table,
    /// Exact, with durations in nanoseconds
    Json,
    /// The same as JSON, with a header line
    Csv,
}

/// Writes all rows as JSON with a final newline, or else as CSV.
pub fn write_rows<'a, R: Serialize + Default + 'a>(
    format: Format,
    rows: impl IntoIterator<Item = &'a R>,
    out: &mut dyn Write,
) -> io::Result<()> {
    write_rows_like(&R::default(), format, rows, out)
}

/// Does the same for a type of row whose keys vary between results. `blank` has this result's keys.
pub fn write_rows_like(
    blank: &impl Serialize,
    format: Format,
    rows: impl IntoIterator<Item: Serialize>,
    out: &mut dyn Write,
) -> io::Result<()> {
    let mut writer = RowWriter::begin(format, blank, out)?;
    rows.into_iter().try_for_each(|row| writer.write(&row, out))?;
    writer.finish(out)?;
    if format == Format::Json { writeln!(out) } else { Ok(()) }
}

/// Writes rows as they are found, as JSON or else as CSV, and keeps none of them.
pub struct RowWriter {
    is_json: bool,
    has_rows: bool,
}

impl RowWriter {
    /// The CSV header comes from the keys of `blank`, so that it is there when no row follows.
    pub fn begin(format: Format, blank: &impl Serialize, out: &mut dyn Write) -> io::Result<Self> {
        let is_json = format == Format::Json;
        if is_json {
            out.write_all(b"[")?;
        } else {
            write_csv_line(blank, |key, _| key, out)?;
        }
        Ok(Self { is_json, has_rows: false })
    }

    pub fn write(&mut self, row: &impl Serialize, out: &mut dyn Write) -> io::Result<()> {
        if !self.is_json {
            return write_csv_line(row, |_, value| value, out);
        }
        let is_first = !std::mem::replace(&mut self.has_rows, true);
        out.write_all(if is_first { b"\n  " } else { b",\n  " })?;
        json::write(row, Layout::Row, out)
    }

    /// Closes the JSON array, with no newline after it.
    pub fn finish(self, out: &mut dyn Write) -> io::Result<()> {
        match (self.is_json, self.has_rows) {
            (true, true) => out.write_all(b"\n]"),
            (true, false) => out.write_all(b"]"),
            (false, _) => Ok(()),
        }
    }
}

/// `choose` is given each field's key and value, both as JSON, and returns the one to write.
fn write_csv_line(
    row: &impl Serialize,
    choose: for<'a> fn(&'a str, &'a str) -> &'a str,
    out: &mut dyn Write,
) -> io::Result<()> {
    // The line goes through memory, since the `csv` crate flushes whatever it writes to and hides
    // the error of a closed pipe.
    let mut line = csv::WriterBuilder::new().buffer_capacity(256).from_writer(Vec::new());
    let fields = json::to_string(row, Layout::Fields)?;
    for (key, value) in fields.split('\n').filter_map(|field| field.split_once('\t')) {
        match choose(key, value) {
            "null" => line.write_field("")?,
            text if text.starts_with('"') => {
                line.write_field(escape_csv_cell(&serde_json::from_str::<String>(text)?))?
            }
            other => line.write_field(other)?,
        }
    }
    line.write_record(None::<&[u8]>)?;
    line.flush()?;
    out.write_all(line.get_ref())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::table::json::write_json_document;

    #[derive(Default, Serialize)]
    struct Row {
        name: &'static str,
        #[serde(flatten)]
        rest: Rest,
    }

    #[derive(Default, Serialize)]
    struct Rest {
        dur: Option<i64>,
        words: Vec<&'static str>,
    }

    fn rows() -> Vec<Row> {
        let row = |name, dur, words| Row { name, rest: Rest { dur, words } };
        vec![
            row("=1+1", Some(-1_500_001), vec!["a\t", "\u{9b}"]),
            row("a,\"b\"\n\x1b[0m\u{202e}", None, vec![]),
            row("null", Some(0), vec!["名前"]),
        ]
    }

    fn written(format: Format, rows: &[Row]) -> String {
        let mut out = Vec::new();
        write_rows(format, rows, &mut out).unwrap();
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn json_has_a_row_on_each_line_and_no_control_characters() {
        let expected = r#"[
  {"name": "=1+1", "dur": -1500001, "words": ["a\t","\u009b"]},
  {"name": "a,\"b\"\n\u001b[0m\u202e", "dur": null, "words": []},
  {"name": "null", "dur": 0, "words": ["名前"]}
]
"#;
        assert_eq!(written(Format::Json, &rows()), expected);
        assert_eq!(written(Format::Json, &[]), "[]\n");
    }

    #[test]
    fn csv_is_quoted_holds_no_formula_and_always_has_a_header() {
        let expected = r#"name,dur,words
'=1+1,-1500001,"[""a\t"",""\u009b""]"
"a,""b""
\x1b[0m\u{202e}",,[]
null,0,"[""名前""]"
"#;
        assert_eq!(written(Format::Csv, &rows()), expected);
        assert_eq!(written(Format::Csv, &[]), "name,dur,words\n");
    }

    #[test]
    fn a_document_has_a_key_on_each_line_and_its_arrays_hold_rows() {
        let document = serde_json::json!({"a": {"b": [1, 2]}, "c": [], "d": [{"e": [], "f": 1}]});
        let mut out = Vec::new();
        write_json_document(&document, &mut out).unwrap();
        let expected =
            "{\"a\": {\"b\":[1,2]},\n\"c\": [],\n\"d\": [\n  {\"e\": [], \"f\": 1}\n]}\n";
        assert_eq!(String::from_utf8(out).unwrap(), expected);
    }
}
