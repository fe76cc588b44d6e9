//! The names of the files and directories in a trace, and the order in which its tables are
//! published.

use std::ffi::OsStr;
use std::fmt;
use std::ops::Range;

use crate::schema::{
    AsyncOpenWait, Nanos, OpenCall, OpenRequest, OpenWait, TABLES, Table, TableInfo, WholeWait,
};

pub(crate) const MANIFEST: &str = "manifest.json";
pub(crate) const VIEWS: &str = "views.sql";
/// This file reserves an inode and enough blocks for the last manifest, so that a recording can be
/// marked as failed even on a full disk.
pub(crate) const RESERVE: &str = ".reserve";
/// A file has this name while it is being written. Globs, pandas and Spark all skip a name with a
/// leading dot.
pub(crate) const PARTIAL: &str = ".partial";

/// The socket on which a live recorder accepts the commands of `tracer ctl`.
pub(crate) const SOCKET: &str = ".ctl";

/// The two kinds of traces in a series, which is the directory of a long recording.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SeriesMember {
    Part,
    Incident,
}

impl SeriesMember {
    fn prefix(self) -> &'static str {
        ["part-", "incident-"][self as usize]
    }

    pub fn name(self, number: u64) -> String {
        format!("{}{number}", self.prefix())
    }

    /// Returns the numbers of the members of this kind among `names`, sorted.
    pub(super) fn numbers_in(self, names: &[impl AsRef<OsStr>]) -> Vec<u64> {
        let number = |name: &OsStr| {
            let number: u32 = name.to_str()?.strip_prefix(self.prefix())?.parse().ok()?;
            (*name == *self.name(number.into())).then_some(number.into())
        };
        let mut numbers = Vec::from_iter(names.iter().filter_map(|name| number(name.as_ref())));
        numbers.sort_unstable();
        numbers
    }
}

/// A member's name has this prefix while the member is being written.
pub(crate) const DRAFT: &str = ".new-";
/// A member's name has this prefix while the member waits to be removed.
pub(crate) const TRASH: &str = ".old-";

/// Returns whether `name` is that of a part or an incident, including a draft and one in the trash.
pub(crate) fn is_member(name: &OsStr) -> bool {
    let is_hidden =
        [DRAFT, TRASH].iter().any(|it| name.as_encoded_bytes().starts_with(it.as_bytes()));
    is_hidden
        || [SeriesMember::Part, SeriesMember::Incident]
            .iter()
            .any(|it| !it.numbers_in(&[name]).is_empty())
}

/// Returns the tables of every trace, and then those that only parts and unfinished traces have.
pub(crate) fn all_tables() -> impl DoubleEndedIterator<Item = &'static TableInfo> {
    TABLES.iter().copied().chain([
        WholeWait::INFO,
        OpenWait::INFO,
        OpenCall::INFO,
        OpenRequest::INFO,
        AsyncOpenWait::INFO,
    ])
}

/// Returns whether the table holds the waits, calls or requests that were still open at a flush.
pub(crate) fn is_open_table(name: &str) -> bool {
    [OpenWait::INFO.name, AsyncOpenWait::INFO.name].contains(&name) || is_open_whole_table(name)
}

/// Returns whether the table holds open rows that are never split among parts. Each of those gets
/// its row in the part in which it ends.
pub(crate) fn is_open_whole_table(name: &str) -> bool {
    [OpenCall::INFO.name, OpenRequest::INFO.name].contains(&name)
}

/// This footer key holds the checksum of all the bytes before the footer.
pub(crate) const BODY_CHECKSUM_KEY: &str = "tracer.crc32";
/// This footer key lists where each row group ends in the file, with the checksum of all the bytes
/// up to there.
pub(crate) const GROUP_CHECKSUMS_KEY: &str = "tracer.group_crc32s";
/// This footer key lists each row group's first `ts` and last `ts + dur`.
pub(crate) const SPANS_KEY: &str = "tracer.spans";

/// Returns the tables in the order in which they are published: each comes after the tables whose
/// ids it uses. In a part, `whole_waits` comes before `waits`, which holds the clipped pieces of
/// the same waits.
pub(crate) fn publication_order(of_part: bool) -> Vec<&'static TableInfo> {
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

/// The first `ts` and the last `ts + dur` of some rows.
pub(crate) type Span = (Nanos, Nanos);

/// Returns the smallest span that contains both.
pub(crate) fn span_union(one: Span, other: Span) -> Span {
    (one.0.min(other.0), one.1.max(other.1))
}

/// Returns whether a row within the span may share an instant with the window.
pub(crate) fn touches((start, end): Span, window: &Range<Nanos>) -> bool {
    start <= window.end && end >= window.start
}

/// The name of a table's file. The checksum and the span are here so that they need no entry in the
/// manifest, which would grow with the trace and lag behind its files.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct FileName {
    pub sequence: u64,
    checksum: u32,
    /// The span in milliseconds, rounded outward.
    millis: Option<(u64, u64)>,
}

const MILLI: u64 = 1_000_000;

impl FileName {
    /// Returns a name whose checksum is still to be set by [`Self::with_checksum`].
    pub(crate) fn new(sequence: u64, span: Option<Span>) -> Self {
        let to_millis = |(start, end): Span| {
            Some((u64::try_from(start).ok()? / MILLI, u64::try_from(end).ok()?.div_ceil(MILLI)))
        };
        Self { sequence, checksum: 0, millis: span.and_then(to_millis) }
    }

    /// Sets the checksum. Besides the footer it covers the trace, the table and the rest of the
    /// name, so a file that was moved here from elsewhere fails it.
    pub(crate) fn with_checksum(self, trace_id: &str, table: &str, footer: &[u8]) -> Self {
        let mut hasher = crc32fast::Hasher::new();
        hasher.update(format!("{trace_id}/{table}/{}{}", self.sequence, self.suffix()).as_bytes());
        hasher.update(footer);
        Self { checksum: hasher.finalize(), ..self }
    }

    /// Returns whether the checksum in this name is that of this trace, table and footer.
    pub(crate) fn checksum_matches(self, trace_id: &str, table: &str, footer: &[u8]) -> bool {
        self.checksum == self.with_checksum(trace_id, table, footer).checksum
    }

    pub(crate) fn parse(name: &str) -> Option<Self> {
        let mut parts = name.strip_suffix(".parquet")?.split('-');
        let mut number = |radix| u64::from_str_radix(parts.next()?, radix).ok();
        let sequence = number(10)?;
        let checksum = number(16)? as u32;
        let parsed = Self { sequence, checksum, millis: number(10).zip(number(10)) };
        (parsed.to_string() == name).then_some(parsed)
    }

    pub(crate) fn span(&self) -> Option<Span> {
        let nanos = |millis: u64| millis.saturating_mul(MILLI).try_into().unwrap_or(Nanos::MAX);
        self.millis.map(|(start, end)| (nanos(start), nanos(end)))
    }

    fn suffix(&self) -> String {
        self.millis.map(|(start, end)| format!("-{start}-{end}")).unwrap_or_default()
    }
}

impl fmt::Display for FileName {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{:010}-{:08x}{}.parquet", self.sequence, self.checksum, self.suffix())
    }
}
