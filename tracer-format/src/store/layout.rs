//! The names in a trace, and the order in which its tables appear.

use std::ffi::OsStr;
use std::fmt;
use std::ops::Range;

use crate::schema::{Nanos, OpenCall, OpenWait, TABLES, Table, TableInfo, WholeWait};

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
    is_hidden
        || [SeriesMember::Part, SeriesMember::Incident]
            .iter()
            .any(|it| !it.among(&[name]).is_empty())
}

/// Those of any trace, and those that parts and unfinished traces add.
pub fn all_tables() -> impl DoubleEndedIterator<Item = &'static TableInfo> {
    TABLES.iter().copied().chain([WholeWait::INFO, OpenWait::INFO, OpenCall::INFO])
}

/// Whether it is a table of what was still open at a flush.
pub fn is_open_table(name: &str) -> bool {
    [OpenWait::INFO.name, OpenCall::INFO.name].contains(&name)
}

/// The footer key of the checksum of all that precedes the footer.
pub const BODY_CHECKSUM_KEY: &str = "tracer.crc32";
/// The footer key of where each row group ends in the file, with the checksum of all before that.
pub const GROUP_CHECKSUMS_KEY: &str = "tracer.group_crc32s";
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

/// The first `ts` and the last `ts + dur` of some rows.
pub type Span = (Nanos, Nanos);

/// The span of the rows of both.
pub fn widen(one: Span, other: Span) -> Span {
    (one.0.min(other.0), one.1.max(other.1))
}

/// Whether one of the rows may share an instant with the window.
pub fn touches((start, end): Span, window: &Range<Nanos>) -> bool {
    start <= window.end && end >= window.start
}

/// The name of a table's file. The checksum and the span are here so that they need no entry in the
/// manifest, which would grow with the trace and lag behind its files.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FileName {
    pub sequence: u64,
    checksum: u32,
    /// The span, widened to whole milliseconds and in those.
    millis: Option<(u64, u64)>,
}

const MILLI: u64 = 1_000_000;

impl FileName {
    /// It has no checksum until it is [`Self::signed`].
    pub fn new(sequence: u64, span: Option<Span>) -> Self {
        let widen = |(start, end): Span| {
            Some((u64::try_from(start).ok()? / MILLI, u64::try_from(end).ok()?.div_ceil(MILLI)))
        };
        Self { sequence, checksum: 0, millis: span.and_then(widen) }
    }

    /// The checksum also covers where the file belongs, so one that was moved there fails it.
    pub fn signed(self, trace_id: &str, table: &str, footer: &[u8]) -> Self {
        let mut hasher = crc32fast::Hasher::new();
        hasher.update(format!("{trace_id}/{table}/{}{}", self.sequence, self.suffix()).as_bytes());
        hasher.update(footer);
        Self { checksum: hasher.finalize(), ..self }
    }

    pub fn parse(name: &str) -> Option<Self> {
        let mut parts = name.strip_suffix(".parquet")?.split('-');
        let mut number = |radix| u64::from_str_radix(parts.next()?, radix).ok();
        let (sequence, checksum) = (number(10)?, number(16)? as u32);
        let parsed = Self { sequence, checksum, millis: number(10).zip(number(10)) };
        (parsed.to_string() == name).then_some(parsed)
    }

    pub fn span(&self) -> Option<Span> {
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
