//! The types that a column can have.

use super::keys::Key;

/// How a word from a later version is shown.
pub const UNRECOGNIZED: &str = "unrecognized";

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
    /// A 64-bit id.
    Id(Key),
    Word(&'static WordSet),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    One,
    List,
    Map,
}

/// The fixed words that a column can hold: an enum, stored as strings.
#[derive(Debug)]
pub struct WordSet {
    pub name: &'static str,
    pub doc: &'static str,
    /// Each word and its meaning.
    pub words: &'static [(&'static str, &'static str)],
}
