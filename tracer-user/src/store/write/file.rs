//! One Parquet file: its schema, its row groups and its footer.

use std::fs::File;
use std::io::{self, Write};
use std::sync::Arc;

use anyhow::{Context, Result};
use parquet::errors::ParquetError;
use parquet::file::metadata::KeyValue;
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;

use super::chunk::{Encoder, Leaf};
use crate::schema::{Cells, ColumnInfo, Kind, Nanos, Pattern, Scalar, Shape, TableInfo};
use crate::store::layout::{BODY_CHECKSUM_KEY, SPANS_KEY};

/// The column that every table begins with.
const TRACE_ID: ColumnInfo = ColumnInfo {
    name: "trace_id",
    doc: "The trace.",
    kind: Kind::of(Scalar::Text),
    pattern: Pattern::Repeating,
};

pub struct ParquetFile {
    info: &'static TableInfo,
    writer: SerializedFileWriter<Checksummed>,
    spans: Vec<(Nanos, Nanos)>,
}

impl ParquetFile {
    pub fn new(file: File, info: &'static TableInfo) -> Result<Self> {
        let fields: String = [&TRACE_ID].into_iter().chain(info.columns).map(field).collect();
        let schema = parse_message_type(&format!("message {} {{ {fields} }}", info.name))?;
        let properties = WriterProperties::builder().set_offset_index_disabled(true).build();
        let sink = Checksummed { file, body: crc32fast::Hasher::new(), footer: None };
        Ok(Self {
            info,
            writer: SerializedFileWriter::new(sink, Arc::new(schema), Arc::new(properties))?,
            spans: Vec::new(),
        })
    }

    pub fn bytes(&self) -> u64 {
        self.writer.bytes_written() as u64
    }

    pub fn groups(&self) -> usize {
        self.writer.flushed_row_groups().len()
    }

    pub fn write_group(
        &mut self,
        trace_id: &str,
        rows: usize,
        columns: &[Cells],
        encoder: &mut Encoder,
    ) -> Result<()> {
        let mut ids = Cells::default();
        ids.numbers = vec![ids.intern(trace_id); rows];
        let mut descriptors = self.writer.schema_descr().columns().to_vec().into_iter();
        let mut group = self.writer.next_row_group()?;
        for (info, cells) in
            [(&TRACE_ID, &ids)].into_iter().chain(self.info.columns.iter().zip(columns))
        {
            let mut write = |numbers: &[i64]| {
                let descriptor = descriptors.next().context("more columns than the schema has")?;
                let (bytes, chunk) =
                    encoder.encode(descriptor, &Leaf { info, cells, numbers, rows })?;
                group.append_column(&bytes, chunk).map_err(cause)
            };
            if info.kind.shape == Shape::Map {
                for side in 0..2 {
                    write(
                        &cells.numbers.iter().copied().skip(side).step_by(2).collect::<Vec<_>>(),
                    )?;
                }
            } else {
                write(&cells.numbers)?;
            }
        }
        group.close().map_err(cause)?;
        self.spans.extend(span(self.info, columns));
        Ok(())
    }

    /// Returns the file's size and its footer.
    pub fn close(mut self) -> Result<(u64, Vec<u8>)> {
        self.writer.flush()?;
        let sink = self.writer.inner_mut();
        sink.footer = Some(Vec::new());
        let checksum = format!("{:08x}", sink.body.clone().finalize());
        self.writer.append_key_value_metadata(KeyValue::new(BODY_CHECKSUM_KEY.into(), checksum));
        if !self.spans.is_empty() {
            self.writer.append_key_value_metadata(KeyValue::new(
                SPANS_KEY.into(),
                serde_json::to_string(&self.spans)?,
            ));
        }
        self.writer.finish().map_err(cause)?;
        Ok((self.bytes(), self.writer.inner_mut().footer.take().unwrap_or_default()))
    }
}

/// "No space left on device" rather than "External: No space left on device".
fn cause(error: ParquetError) -> anyhow::Error {
    match error {
        ParquetError::External(inner) => anyhow::Error::from_boxed(inner),
        other => other.into(),
    }
}

fn field(column: &ColumnInfo) -> String {
    let (physical, logical) = match column.kind.scalar {
        Scalar::Bool => ("boolean", ""),
        Scalar::Int32 => ("int32", ""),
        Scalar::Int64 | Scalar::Id(_) => ("int64", ""),
        Scalar::Double => ("double", ""),
        Scalar::Text | Scalar::Word(_) => ("binary", "(STRING)"),
    };
    let leaf = |name| format!("{physical} {name} {logical};");
    let (name, repetition) =
        (column.name, if column.kind.nullable { "optional" } else { "required" });
    match column.kind.shape {
        Shape::One => format!("{repetition} {}", leaf(name)),
        Shape::List => format!(
            "{repetition} group {name} (LIST) {{ repeated group list {{ required {} }} }}",
            leaf("element")
        ),
        Shape::Map => {
            let (key, value) = (leaf("key"), leaf("value"));
            format!(
                "{repetition} group {name} (MAP) {{ repeated group key_value {{ required {key} required {value} }} }}"
            )
        }
    }
}

/// The first `ts` and the last `ts + dur`. A row whose `dur` is NULL may reach any later time.
fn span(info: &TableInfo, columns: &[Cells]) -> Option<(Nanos, Nanos)> {
    let column = |name| Some(&columns.get(info.position(name)?)?.numbers);
    let starts = column("ts")?;
    let end = match column("dur") {
        None => *starts.iter().max()?,
        Some(durs) if durs.len() < starts.len() => Nanos::MAX,
        Some(durs) => {
            starts.iter().zip(durs).map(|(ts, dur)| ts.saturating_add(*dur.max(&0))).max()?
        }
    };
    Some((*starts.iter().min()?, end))
}

/// Sums the body on its way to the file, and keeps a copy of the footer.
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
