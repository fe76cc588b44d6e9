//! Writes one Parquet file: its schema, its row groups and its footer.

use std::fs::File;
use std::io::{self, Write};
use std::sync::Arc;

use anyhow::Result;
use parquet::errors::ParquetError;
use parquet::file::metadata::KeyValue;
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;
use parquet::schema::types::ColumnDescPtr;

use super::group::{Encoded, TRACE_ID};
use crate::schema::{ColumnInfo, Scalar, Shape, TableInfo};
use crate::store::layout::{BODY_CHECKSUM_KEY, GROUP_CHECKSUMS_KEY, SPANS_KEY, Span, span_union};

pub(crate) struct ParquetFile {
    writer: SerializedFileWriter<Checksummed>,
    /// The time span of each row group, if the table has times.
    spans: Vec<Span>,
    /// The offset at which each row group ends, and the checksum of all the bytes before it.
    group_ends: Vec<(u64, u32)>,
}

impl ParquetFile {
    pub(crate) fn new(file: File, info: &'static TableInfo) -> Result<Self> {
        let fields: String = [&TRACE_ID].into_iter().chain(info.columns).map(field).collect();
        let schema = parse_message_type(&format!("message {} {{ {fields} }}", info.name))?;
        let properties = WriterProperties::builder().set_offset_index_disabled(true).build();
        let sink = Checksummed { file, body: crc32fast::Hasher::new(), footer: None };
        Ok(Self {
            writer: SerializedFileWriter::new(sink, Arc::new(schema), Arc::new(properties))
                .map_err(cause)?,
            spans: Vec::new(),
            group_ends: Vec::new(),
        })
    }

    pub(crate) fn bytes(&self) -> u64 {
        self.writer.bytes_written() as u64
    }

    pub(crate) fn groups(&self) -> usize {
        self.writer.flushed_row_groups().len()
    }

    pub(crate) fn descriptors(&self) -> Vec<ColumnDescPtr> {
        self.writer.schema_descr().columns().to_vec()
    }

    /// Returns the time span of all the rows in the file.
    pub(crate) fn span(&self) -> Option<Span> {
        self.spans.iter().copied().reduce(span_union)
    }

    pub(crate) fn append(&mut self, Encoded { chunks, span }: Encoded) -> Result<()> {
        let mut group = self.writer.next_row_group().map_err(cause)?;
        for (bytes, chunk) in chunks {
            group.append_column(&bytes, chunk).map_err(cause)?;
        }
        group.close().map_err(cause)?;
        self.spans.extend(span);
        let checksum = self.checksum()?;
        self.group_ends.push((self.bytes(), checksum));
        Ok(())
    }

    /// Returns the checksum of all the bytes that have been written so far.
    fn checksum(&mut self) -> Result<u32> {
        self.writer.flush()?;
        Ok(self.writer.inner_mut().body.clone().finalize())
    }

    /// Returns the file's size and its footer.
    pub(crate) fn close(mut self) -> Result<(u64, Vec<u8>)> {
        let mut keys = vec![(BODY_CHECKSUM_KEY, format!("{:08x}", self.checksum()?))];
        if !self.spans.is_empty() {
            keys.push((SPANS_KEY, serde_json::to_string(&self.spans)?));
        }
        if self.spans.len() > 1 {
            keys.push((GROUP_CHECKSUMS_KEY, serde_json::to_string(&self.group_ends)?));
        }
        for (key, value) in keys {
            self.writer.append_key_value_metadata(KeyValue::new(key.into(), value));
        }
        self.writer.inner_mut().footer = Some(Vec::new());
        self.writer.finish().map_err(cause)?;
        Ok((self.bytes(), self.writer.inner_mut().footer.take().unwrap_or_default()))
    }
}

/// Unwraps an I/O error, so that it reads "No space left on device" and not "External: No space
/// left on device".
fn cause(error: ParquetError) -> anyhow::Error {
    match error {
        // `is_disk_full` recognizes the error by its type, so the type must survive.
        ParquetError::External(inner) => {
            inner.downcast::<io::Error>().map_or_else(anyhow::Error::from_boxed, |it| (*it).into())
        }
        other => other.into(),
    }
}

/// Returns the column's declaration in the syntax of Parquet schemas.
pub(crate) fn field(column: &ColumnInfo) -> String {
    let (physical, logical) = match column.kind.scalar {
        Scalar::Bool => ("boolean", ""),
        Scalar::Int32 => ("int32", ""),
        Scalar::Int64 | Scalar::Id(_) => ("int64", ""),
        Scalar::Double => ("double", ""),
        Scalar::Text | Scalar::Word(_) => ("binary", "(STRING)"),
    };
    let leaf = |name| format!("{physical} {name} {logical};");
    let name = column.name;
    let repetition = if column.kind.nullable { "optional" } else { "required" };
    match column.kind.shape {
        Shape::One => format!("{repetition} {}", leaf(name)),
        Shape::List => format!(
            "{repetition} group {name} (LIST) {{ repeated group list {{ required {} }} }}",
            leaf("element")
        ),
        Shape::Map => {
            let key = leaf("key");
            let value = leaf("value");
            format!(
                "{repetition} group {name} (MAP) {{ repeated group key_value {{ required {key} required {value} }} }}"
            )
        }
    }
}

/// Computes the checksum of the body on its way to the file, and keeps a copy of the footer.
struct Checksummed {
    file: File,
    body: crc32fast::Hasher,
    footer: Option<Vec<u8>>,
}

impl Write for Checksummed {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write_all(bytes)?;
        match &mut self.footer {
            Some(footer) => footer.extend_from_slice(bytes),
            None => self.body.update(bytes),
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
