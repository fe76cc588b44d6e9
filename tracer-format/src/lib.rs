//! The trace: its tables, its manifest, and how it is written, read, sliced and checked.
//!
//! [`schema`] declares each table once. The recorder hands rows of those tables to [`store`], which
//! writes them as Parquet, and every reader gets the same rows back from it. This crate knows
//! nothing of the kernel, nor of the questions that are asked of a trace, and it builds on any Unix.

pub mod block;
pub mod check;
pub mod excerpt;
#[doc(hidden)]
pub mod fixtures;
pub mod intervals;
pub mod mask;
pub mod pods;
pub mod redact;
pub mod schema;
pub mod sort;
pub mod store;
pub mod text;
mod varint;
