//! Reconstructs a lost manifest or header from the tables. The header is the one row of `traces`.

use std::sync::Arc;

use anyhow::{Context, Result};

use super::fault::is_out_of_resources;
use super::listing::{Listing, Tables, parquet_files};
use super::location::Location;
use super::rows::RowReader;
use crate::schema::{
    self, Cells, ColumnInfo, Cursor, Kind, Name, Nanos, Pattern, Scalar, Table, TableInfo, Value,
    WholeWait,
};
use crate::store::layout::{FileName, RESERVE, SeriesMember, Span, all_tables, span_union};
use crate::store::manifest::{Description, Manifest, TraceState};
use crate::store::role::Part;

/// A row type that reads only `trace_id`, which every table has but the ordinary row types leave
/// out.
#[derive(Clone)]
struct TraceId(Name);

impl Table for TraceId {
    const INFO: &'static TableInfo = &TableInfo {
        columns: &[ColumnInfo {
            name: "trace_id",
            doc: "",
            kind: Kind::of(Scalar::Text),
            pattern: Pattern::Repeating,
        }],
        ..*schema::Trace::INFO
    };

    fn split(rows: &[Self], columns: &mut [Cells]) {
        Name::put_all(rows.iter().map(|row| &row.0), &mut columns[0]);
    }

    fn join(columns: &mut [Cursor]) -> Option<Self> {
        Name::take(columns.first_mut()?).map(Self)
    }

    fn each_integer(&self, _: impl FnMut(usize, i64)) {}

    fn clip(self, _: &std::ops::Range<Nanos>) -> Option<Self> {
        Some(self)
    }
}

/// Returns a manifest without settings, whose `complete_until` the caller must set. Its id is read
/// from an unverified file. The checksums cover the id, so they confirm it later.
pub(crate) fn manifest(location: &Arc<Location>) -> Result<Manifest> {
    let root = location.open()?;
    let mut manifest = Manifest::new(String::new(), Nanos::MAX, Description::default());
    let unverified = Arc::new(Listing::new(location, TraceId::INFO, &manifest, false)?);
    let id =
        RowReader::<TraceId>::new(Some(&unverified), None).next().context("it has no id")??;
    manifest.trace_id = id.0.to_string();
    for table in all_tables().filter(|table| root.kind(table.name).is_some()) {
        let names = match parquet_files(&root, table.name) {
            Err(error) if is_out_of_resources(&error) => return Err(error),
            names => names.unwrap_or_default(),
        };
        let last = names.iter().filter_map(|name| FileName::parse(name.to_str()?)).next_back();
        // Other names are those of a table that another program wrote.
        if last.is_some() || names.is_empty() {
            let count = last.map_or(1, |last| last.sequence.saturating_add(1));
            manifest.files.insert(table.name.into(), count);
        }
    }
    if root.kind(RESERVE).is_none() {
        manifest.state = TraceState::Unknown;
    }
    if root.kind(WholeWait::INFO.name).is_some() {
        let number = SeriesMember::Part.numbers_in(location.path().file_name().as_slice()).pop();
        manifest.role.part = Some(Part { number: number.unwrap_or(0), ..Part::default() });
    }
    Ok(manifest)
}

/// Returns a header that holds only the time at which the trace's rows begin.
pub(crate) fn header(tables: &Tables, complete_until: Nanos) -> Result<schema::Trace> {
    let unknown = || Name::from(schema::Trace::UNKNOWN);
    Ok(schema::Trace {
        ts: extent(tables)?.map_or(complete_until, |(start, _)| start.min(complete_until)),
        recording_id: unknown(),
        host: unknown(),
        boot_id: None,
        kernel: unknown(),
        arch: unknown(),
        cpus: 0,
        labels: Default::default(),
        tracer_version: unknown(),
    })
}

/// Returns the time span that the rows prove to have been recorded.
pub(crate) fn extent(tables: &Tables) -> Result<Option<Span>> {
    let mut spans = Vec::new();
    for (&name, listing) in tables {
        // Rows of these tables may lie outside the time of their trace.
        if !["clocks", "mappings", "calls", "requests", WholeWait::INFO.name].contains(&name) {
            for index in 0..listing.file_count() {
                spans.extend(listing.open(index, None)?.and_then(|file| file.span()));
            }
        }
    }
    Ok(spans.into_iter().reduce(span_union))
}
