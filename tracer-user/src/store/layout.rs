//! The names in a trace, and the order in which its tables appear.

use std::fmt;

use crate::schema::{TABLES, TableInfo};

pub const MANIFEST: &str = "manifest.json";
pub const VIEWS: &str = "views.sql";
/// Holds an inode and enough blocks for the manifest of a failed recording.
pub const RESERVE: &str = ".reserve";
/// A file that is not yet whole. Globs, pandas and Spark all pass over a leading dot.
pub const PARTIAL: &str = ".partial";

/// The footer key of the checksum of all that precedes the footer.
pub const BODY_CHECKSUM_KEY: &str = "tracer.crc32";
/// The footer key of each row group's first `ts` and last `ts + dur`.
pub const SPANS_KEY: &str = "tracer.spans";

/// The tables, each after those whose ids it uses.
pub fn publication_order() -> Vec<&'static TableInfo> {
    fn depth(table: &TableInfo) -> usize {
        TABLES
            .iter()
            .filter(|other| table.uses(other))
            .map(|other| depth(other) + 1)
            .max()
            .unwrap_or(0)
    }
    let mut tables = TABLES.to_vec();
    tables.sort_by_key(|table| depth(table));
    tables
}

/// The name of a table's file. The checksum is here so that it needs no entry in the manifest,
/// which would grow with the trace and lag behind its files.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FileName {
    pub sequence: u64,
    pub checksum: u32,
}

impl FileName {
    /// The checksum also covers where the file belongs, so one that was moved there fails it.
    pub fn new(trace_id: &str, table: &str, sequence: u64, footer: &[u8]) -> Self {
        let mut hasher = crc32fast::Hasher::new();
        hasher.update(format!("{trace_id}/{table}/{sequence}").as_bytes());
        hasher.update(footer);
        Self { sequence, checksum: hasher.finalize() }
    }

    pub fn parse(name: &str) -> Option<Self> {
        let (sequence, checksum) = name.strip_suffix(".parquet")?.split_once('-')?;
        let parsed = Self {
            sequence: sequence.parse().ok()?,
            checksum: u32::from_str_radix(checksum, 16).ok()?,
        };
        (parsed.to_string() == name).then_some(parsed)
    }
}

impl fmt::Display for FileName {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{:010}-{:08x}.parquet", self.sequence, self.checksum)
    }
}
