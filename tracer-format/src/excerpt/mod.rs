//! Cuts the recorder's endless stream of rows into *excerpts*: time ranges that can be read without
//! the rest. Parts, incidents, the flight recorder's blocks and the live stream are all excerpts.
//!
//! The recorder defines each task, stack and frame only once. A [`Catalog`] keeps those rows for as
//! long as they may be referred to again, and an [`Excerpt`] copies each in front of its first use
//! in one excerpt. A [`Slice`] also clips the runs and waits at the excerpt's edges. This folder
//! reads no clock and does no I/O.

mod catalog;
mod definitions;
mod open_rows;
mod slice;

pub use catalog::Catalog;
pub use definitions::{Excerpt, define_tasks};
pub use open_rows::OpenRowTracker;
pub(crate) use open_rows::request_key;
pub use slice::{Cut, Slice, Sliced};
