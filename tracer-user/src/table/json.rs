//! Writes any `Serialize` value as JSON that is safe on a terminal, with one row on each line.

use std::io::{self, Write};

use serde::Serialize;
use serde_json::ser::Formatter;

use tracer_format::text::{escape_json_controls, needs_escaping};

/// The white space of one object or array, which also decides that of the values inside it.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Layout {
    /// An object with one key on each line. An array directly inside it holds rows.
    Document,
    /// An array with one row on each line.
    Rows,
    /// An object on one line, with a space after each colon and comma.
    Row,
    /// An object as lines of `"key"<TAB>value`, without braces. JSON escapes both separators inside
    /// strings, so the CSV writer can split this text into its fields.
    Fields,
    /// No white space.
    Compact,
}

pub(super) fn write(
    value: &(impl Serialize + ?Sized),
    layout: Layout,
    out: &mut dyn Write,
) -> io::Result<()> {
    let formatter = LayoutFormatter { outermost: layout, open: Vec::new(), is_empty: true };
    Ok(value.serialize(&mut serde_json::Serializer::with_formatter(out, formatter))?)
}

pub(super) fn to_string(value: &(impl Serialize + ?Sized), layout: Layout) -> io::Result<String> {
    let mut bytes = Vec::new();
    write(value, layout, &mut bytes)?;
    String::from_utf8(bytes).map_err(io::Error::other)
}

/// Returns the value as JSON without white space.
pub fn json(value: &serde_json::Value) -> String {
    escape_json_controls(value.to_string())
}

/// Writes an object with one key on each line, and each array in it with one row on each line.
pub fn write_json_document(document: &impl Serialize, out: &mut dyn Write) -> io::Result<()> {
    write(document, Layout::Document, out).and_then(|()| writeln!(out))
}

struct LayoutFormatter {
    outermost: Layout,
    /// The layouts of the objects and arrays that have begun and not ended.
    open: Vec<Layout>,
    /// Whether the innermost open array has no element yet.
    is_empty: bool,
}

impl LayoutFormatter {
    fn begin(&mut self, is_array: bool) -> Layout {
        let layout = match self.open.last() {
            None => self.outermost,
            Some(Layout::Document) if is_array => Layout::Rows,
            Some(Layout::Rows) => Layout::Row,
            Some(_) => Layout::Compact,
        };
        self.open.push(layout);
        layout
    }

    fn innermost(&self) -> Layout {
        self.open.last().copied().unwrap_or(Layout::Compact)
    }
}

impl Formatter for LayoutFormatter {
    fn begin_array<W: Write + ?Sized>(&mut self, out: &mut W) -> io::Result<()> {
        self.begin(true);
        self.is_empty = true;
        out.write_all(b"[")
    }

    fn begin_array_value<W: Write + ?Sized>(&mut self, out: &mut W, first: bool) -> io::Result<()> {
        out.write_all(if first { b"" } else { b"," })?;
        out.write_all(if self.innermost() == Layout::Rows { b"\n  " } else { b"" })
    }

    fn end_array_value<W: Write + ?Sized>(&mut self, _: &mut W) -> io::Result<()> {
        self.is_empty = false;
        Ok(())
    }

    fn end_array<W: Write + ?Sized>(&mut self, out: &mut W) -> io::Result<()> {
        let has_rows = self.open.pop() == Some(Layout::Rows) && !self.is_empty;
        out.write_all(if has_rows { b"\n]" } else { b"]" })
    }

    fn begin_object<W: Write + ?Sized>(&mut self, out: &mut W) -> io::Result<()> {
        out.write_all(if self.begin(false) == Layout::Fields { b"" } else { b"{" })
    }

    fn begin_object_key<W: Write + ?Sized>(&mut self, out: &mut W, first: bool) -> io::Result<()> {
        out.write_all(match self.innermost() {
            _ if first => b"",
            Layout::Document => b",\n",
            Layout::Row => b", ",
            Layout::Fields => b"\n",
            Layout::Rows | Layout::Compact => b",",
        })
    }

    fn begin_object_value<W: Write + ?Sized>(&mut self, out: &mut W) -> io::Result<()> {
        out.write_all(match self.innermost() {
            Layout::Document | Layout::Row => b": ",
            Layout::Fields => b"\t",
            Layout::Rows | Layout::Compact => b":",
        })
    }

    fn end_object<W: Write + ?Sized>(&mut self, out: &mut W) -> io::Result<()> {
        out.write_all(if self.open.pop() == Some(Layout::Fields) { b"" } else { b"}" })
    }

    fn write_string_fragment<W: Write + ?Sized>(
        &mut self,
        out: &mut W,
        fragment: &str,
    ) -> io::Result<()> {
        if fragment.contains(needs_escaping) {
            out.write_all(escape_json_controls(fragment.into()).as_bytes())
        } else {
            out.write_all(fragment.as_bytes())
        }
    }
}
