//! Prints rows: as a text table or HTML for people, and as JSON or CSV for programs.
//!
//! A [`Table`] is a list of columns, each of which turns a row into a [`Cell`]. JSON and CSV do not
//! use it: they come from the `Serialize` implementation of the rows. Every format escapes text from
//! a trace. This module must not know what any row means.

mod cell;
mod columns;
mod html;
mod json;
mod structured;
mod terminal;

pub use self::cell::Cell;
pub use self::columns::{Builder, Table};
pub use self::json::{json, write_json_document};
pub use self::structured::{Format, RowWriter, write_rows, write_rows_like};
