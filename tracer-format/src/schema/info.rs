//! Describes each declared table at run time, for code that treats all tables alike.

use std::ops::Range;

use super::{Cells, Class, Cursor, Key, Kind, Nanos, Scalar};

/// A row type.
pub trait Table: Clone + 'static {
    const INFO: &'static TableInfo;

    /// Appends `rows` to `columns`, which are those of [`Self::INFO`].
    fn split(rows: &[Self], columns: &mut [Cells]);

    /// Takes the next row. `None` if a column has run out or holds a value out of range.
    fn join(columns: &mut [Cursor]) -> Option<Self>;

    /// Calls `visit` with each id and each 64-bit integer of the row, and the position of its column.
    fn each_integer(&self, visit: impl FnMut(usize, i64));

    /// The part of the row that belongs to `time`, by its table's [`TimeRule`].
    fn clip(self, time: &Range<Nanos>) -> Option<Self>;

    /// The class of the gap that stands for this row if it is lost, and how many records it counts
    /// there. A row of a dictionary is never lost, since it comes again with the next that needs it.
    fn as_loss(&self) -> Option<(Class, u64)> {
        let class = Self::INFO.classes.first().filter(|_| Self::INFO.time != TimeRule::Dictionary);
        class.map(|&class| (class, 1))
    }
}

/// Accepts rows of any table.
pub trait Sink {
    fn accept<T: Table>(&mut self, rows: &[T]) -> anyhow::Result<()>;
}

/// Provides rows of any table.
pub trait RowSource {
    fn read_rows<T: Table>(&mut self) -> anyhow::Result<Vec<T>>;
}

#[derive(Debug)]
pub struct TableInfo {
    pub name: &'static str,
    pub doc: &'static str,
    /// The classes whose answers need this table.
    pub classes: &'static [Class],
    pub time: TimeRule,
    pub columns: &'static [ColumnInfo],
}

/// How a table's rows lie in time, and so what a part or an incident keeps of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TimeRule {
    /// A row happens at its `ts`.
    Instant,
    /// A row lasts from `ts` for `dur`, and is clipped at the edges.
    Stretch,
    /// A piece of a row would mean nothing, so it is kept or left out whole.
    Whole,
    /// A row holds from its `ts` on.
    Since,
    /// A row describes something that other rows refer to, and is kept wherever they are.
    Dictionary,
}

impl TableInfo {
    pub fn position(&self, column: &str) -> Option<usize> {
        self.columns.iter().position(|info| info.name == column)
    }

    fn ids(&self) -> impl Iterator<Item = (usize, Key)> {
        self.columns.iter().enumerate().filter_map(|(at, column)| match column.kind.scalar {
            Scalar::Id(key) => Some((at, key)),
            _ => None,
        })
    }

    /// The position of each column that defines ids, and their kind.
    pub fn defined_keys(&self) -> impl Iterator<Item = (usize, Key)> {
        self.ids().filter(|&(at, key)| key.home() == (self.name, self.columns[at].name))
    }

    /// The position of each column that refers to ids, and their kind.
    pub fn foreign_keys(&self) -> impl Iterator<Item = (usize, Key)> {
        self.ids().filter(|&(at, key)| key.home() != (self.name, self.columns[at].name))
    }

    /// Whether this table refers to ids that `other`, a different table, defines.
    pub fn uses(&self, other: &TableInfo) -> bool {
        self.name != other.name && self.foreign_keys().any(|(_, key)| key.home().0 == other.name)
    }
}

#[derive(Debug)]
pub struct ColumnInfo {
    pub name: &'static str,
    pub doc: &'static str,
    pub kind: Kind,
    pub pattern: Pattern,
}

/// How a column's integers behave from row to row. It guides the encoding and never changes a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pattern {
    /// Values tend to repeat. This is the default.
    Repeating,
    /// Each value is close to the one before.
    Rising,
}

/// The `ts` and `dur` of the part of a stretch that lies in `time`. An empty stretch lies in it if
/// it begins there.
pub(super) fn inside(ts: Nanos, dur: Nanos, time: &Range<Nanos>) -> Option<(Nanos, Nanos)> {
    let (start, end) = (ts.max(time.start), ts.saturating_add(dur).min(time.end));
    (start < end || time.contains(&ts)).then(|| (start, end.saturating_sub(start)))
}
