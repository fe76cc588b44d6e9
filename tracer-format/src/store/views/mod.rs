//! Generates the SQL that defines the DuckDB views over a trace.
//!
//! There are two forms, with the same views. `definitions` makes the `views.sql` that is stored in
//! every trace, which finds its files with globs. `verified` makes the SQL of `tracer query`, which
//! names only the files that the reader has checked. The `.sql` files become part of every trace,
//! comments included.
//!
//! This folder only makes text. It never runs DuckDB, and knows nothing of the writer.

mod definitions;
mod masked;
mod narrowing;
mod places;
mod sql;
mod verified;

#[cfg(test)]
pub(crate) use definitions::QUESTIONS;
pub(crate) use definitions::{views, views_of_parts};
pub use narrowing::narrowing;
pub(crate) use sql::glob_literal;
pub use verified::views_of;
