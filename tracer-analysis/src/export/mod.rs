//! Writes a trace in the formats of other tools. Never privileged.
//!
//! A *timeline* streams rows to Perfetto's protobuf or Chrome's JSON. A *profile* sums them by
//! stack, for pprof, folded stacks and flame graphs.

mod chrome;
mod flame_data;
mod flamegraph;
mod folded;
mod perfetto;
mod pprof;
mod profile;
#[cfg(test)]
mod tests;
mod timeline;

use std::borrow::Cow;

use anyhow::Result;

pub use self::chrome::chrome;
pub use self::flame_data::{FlameData, flame_data};
pub use self::flamegraph::flamegraph;
pub use self::folded::folded;
pub use self::perfetto::perfetto;
pub use self::pprof::pprof;
pub use self::profile::{Profile, ProfileQuery, Reason, Time};
use crate::Selection;
use tracer_format::schema::Table;

/// How many rows are read between two reports of progress.
const STRIDE: u64 = 1 << 14;

pub struct Source<'a> {
    pub selection: &'a Selection,
    /// Is told of each table that is being read, and how many of its rows have been.
    pub progress: &'a dyn Fn(&'static str, u64),
}

impl Source<'_> {
    /// As [`Selection::rows`].
    fn rows<T: Table>(&self) -> impl Iterator<Item = Result<T>> {
        self.selection.rows().zip(0u64..).map(|(row, count)| {
            if count.is_multiple_of(STRIDE) {
                (self.progress)(T::INFO.name, count);
            }
            row
        })
    }
}

/// A name that other tools can put on a terminal, and that is legal in XML.
fn printable(name: &str) -> Cow<'_, str> {
    match tracer_format::text::escape_controls(name) {
        name if name.contains(['\u{fffe}', '\u{ffff}']) => {
            name.replace('\u{fffe}', r"\u{fffe}").replace('\u{ffff}', r"\u{ffff}").into()
        }
        name => name,
    }
}
