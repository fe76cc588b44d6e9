//! What a declaration says about a table, for code that treats all tables alike.

use super::{Cells, Cursor};

/// How a word from a later version is shown.
pub const UNRECOGNIZED: &str = "unrecognized";

/// A row type.
pub trait Table: Clone + 'static {
    const INFO: &'static TableInfo;

    /// Appends `rows` to `columns`, which are those of [`Self::INFO`].
    fn split(rows: &[Self], columns: &mut [Cells]);

    /// Takes the next row. `None` if a column has run out or holds a value out of range.
    fn join(columns: &mut [Cursor]) -> Option<Self>;
}

/// Takes rows of any table.
pub trait Sink {
    fn accept<T: Table>(&mut self, rows: &[T]) -> anyhow::Result<()>;
}

/// Gives rows of any table.
pub trait Supply {
    fn supply<T: Table>(&mut self) -> anyhow::Result<Vec<T>>;
}

#[derive(Debug)]
pub struct TableInfo {
    pub name: &'static str,
    pub doc: &'static str,
    pub columns: &'static [ColumnInfo],
}

impl TableInfo {
    pub fn position(&self, column: &str) -> Option<usize> {
        self.columns.iter().position(|info| info.name == column)
    }

    /// Whether this table holds ids that `other`, a different table, defines.
    pub fn uses(&self, other: &TableInfo) -> bool {
        self.name != other.name
            && self.columns.iter().any(
                |column| matches!(column.kind.scalar, Scalar::Id(table) if table == other.name),
            )
    }
}

#[derive(Debug)]
#[cfg_attr(not(test), expect(dead_code, reason = "a test generates the reference page from it"))]
pub struct ColumnInfo {
    pub name: &'static str,
    pub doc: &'static str,
    pub kind: Kind,
    pub pattern: Pattern,
}

/// A column's type.
#[derive(Clone, Copy, Debug)]
pub struct Kind {
    pub scalar: Scalar,
    pub shape: Shape,
    pub nullable: bool,
}

impl Kind {
    pub const fn of(scalar: Scalar) -> Self {
        Self { scalar, shape: Shape::One, nullable: false }
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Scalar {
    Bool,
    Int32,
    Int64,
    Double,
    Text,
    /// A 64-bit id, with the table that defines it.
    Id(&'static str),
    Word(&'static WordSet),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    One,
    List,
    Map,
}

/// How a column's integers behave from row to row. It guides the encoding and never changes a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pattern {
    /// Values may come again. The default.
    Repeating,
    /// Each is close to the one before.
    Rising,
}

#[derive(Debug)]
#[cfg_attr(not(test), expect(dead_code, reason = "a test generates the reference page from it"))]
pub struct WordSet {
    pub name: &'static str,
    pub doc: &'static str,
    /// Each word and its meaning.
    pub words: &'static [(&'static str, &'static str)],
}
