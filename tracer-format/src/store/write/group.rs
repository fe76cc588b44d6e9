//! Encodes one row group, from its cells to the bytes of each column.

use anyhow::{Context, Result};
use bytes::Bytes;
use parquet::column::writer::ColumnCloseResult;
use parquet::schema::types::ColumnDescPtr;

use super::chunk::{Encoder, Leaf};
use crate::schema::{Cells, ColumnInfo, Kind, Nanos, Pattern, Scalar, Shape, TableInfo};
use crate::store::layout::Span;

/// The column that every table begins with.
pub(crate) const TRACE_ID: ColumnInfo = ColumnInfo {
    name: "trace_id",
    doc: "The trace.",
    kind: Kind::of(Scalar::Text),
    pattern: Pattern::Repeating,
};

pub(crate) struct Group {
    pub info: &'static TableInfo,
    pub descriptors: Vec<ColumnDescPtr>,
    pub trace_id: String,
    pub rows: usize,
    pub columns: Vec<Cells>,
}

pub(crate) struct Encoded {
    pub chunks: Vec<(Bytes, ColumnCloseResult)>,
    pub span: Option<Span>,
}

impl Group {
    pub(crate) fn encode(self, encoder: &mut Encoder) -> Result<Encoded> {
        let rows = self.rows;
        let mut ids = Cells::default();
        ids.numbers = vec![ids.intern(&self.trace_id); rows];
        let mut descriptors = self.descriptors.iter().cloned();
        let mut chunks = Vec::new();
        for (info, cells) in
            [(&TRACE_ID, &ids)].into_iter().chain(self.info.columns.iter().zip(&self.columns))
        {
            let mut encode = |numbers: &[i64]| {
                let descriptor = descriptors.next().context("more columns than the schema has")?;
                chunks.push(encoder.encode(descriptor, &Leaf { info, cells, numbers, rows })?);
                anyhow::Ok(())
            };
            if info.kind.shape == Shape::Map {
                for side in 0..2 {
                    encode(&Vec::from_iter(cells.numbers.iter().copied().skip(side).step_by(2)))?;
                }
            } else {
                encode(&cells.numbers)?;
            }
        }
        Ok(Encoded { chunks, span: self.span() })
    }

    /// Returns the time span of the rows. A row whose `dur` is NULL may reach any later time.
    fn span(&self) -> Option<Span> {
        let column = |name| Some(&self.columns.get(self.info.position(name)?)?.numbers);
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
}
