//! The names in a trace, and the order in which its tables appear.

use std::ffi::OsStr;
use std::fmt;

use crate::schema::{TABLES, Table, TableInfo, WholeWait};

pub const MANIFEST: &str = "manifest.json";
pub const VIEWS: &str = "views.sql";
/// Holds an inode and enough blocks for the manifest of a failed recording.
pub const RESERVE: &str = ".reserve";
/// A file that is not yet whole. Globs, pandas and Spark all pass over a leading dot.
pub const PARTIAL: &str = ".partial";

/// Where a live recorder takes orders.
pub const SOCKET: &str = ".ctl";

/// What a directory that is recorded to for long holds. Each is a whole trace.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Member {
    Part,
    Incident,
}

impl Member {
    fn prefix(self) -> &'static str {
        ["part-", "incident-"][self as usize]
    }

    pub fn name(self, number: u64) -> String {
        format!("{}{number}", self.prefix())
    }

    /// The numbers of those that `names` name, in order.
    pub(super) fn among(self, names: &[impl AsRef<OsStr>]) -> Vec<u64> {
        let number = |name: &OsStr| {
            let number: u32 = name.to_str()?.strip_prefix(self.prefix())?.parse().ok()?;
            (*name == *self.name(number.into())).then_some(number.into())
        };
        let mut numbers = Vec::from_iter(names.iter().filter_map(|name| number(name.as_ref())));
        numbers.sort_unstable();
        numbers
    }
}

/// What a member's name begins with while it is being made, and while it waits to be removed.
pub const DRAFT: &str = ".new-";
pub const TRASH: &str = ".old-";

/// Whether it names a member, also one that is hidden.
pub fn is_member(name: &OsStr) -> bool {
    let is_hidden =
        [DRAFT, TRASH].iter().any(|it| name.as_encoded_bytes().starts_with(it.as_bytes()));
    is_hidden || [Member::Part, Member::Incident].iter().any(|it| !it.among(&[name]).is_empty())
}

/// Those of any trace, and the one that parts add.
pub fn all_tables() -> impl DoubleEndedIterator<Item = &'static TableInfo> {
    TABLES.iter().copied().chain([WholeWait::INFO])
}

/// The footer key of the checksum of all that precedes the footer.
pub const BODY_CHECKSUM_KEY: &str = "tracer.crc32";
/// The footer key of each row group's first `ts` and last `ts + dur`.
pub const SPANS_KEY: &str = "tracer.spans";

/// The tables, each after those whose ids it uses. A whole wait comes before its piece.
pub fn publication_order(of_part: bool) -> Vec<&'static TableInfo> {
    fn depth(table: &TableInfo) -> usize {
        TABLES
            .iter()
            .filter(|other| table.uses(other))
            .map(|other| depth(other) + 1)
            .max()
            .unwrap_or(0)
    }
    let mut tables = Vec::from_iter(of_part.then_some(WholeWait::INFO));
    tables.extend(TABLES);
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
