//! Writes a trace in the formats of other tools.
//!
//! There are two kinds of export, and each has a model that is independent of any format:
//!
//! - A *timeline* (`timeline`) turns rows into events on tracks, and streams them to `perfetto`
//!   or `chrome`. Its memory grows with the number of tracks, not of rows.
//! - A *profile* (`profile`) sums time by task and stack. `pprof`, `folded`, `flamegraph` and
//!   `flame_data` write the sums.
//!
//! Exports read a [`Source`] and write to any `Write`. They need no privilege, and know nothing of
//! files, flags or how the trace was recorded.

#[cfg(test)]
mod async_tests;
mod chrome;
mod flame_data;
mod flamegraph;
mod folded;
mod names;
mod perfetto;
mod pprof;
mod profile;
mod source;
#[cfg(test)]
mod tests;
mod timeline;

pub use self::chrome::chrome;
pub use self::flame_data::{FlameData, flame_data};
pub use self::flamegraph::flamegraph;
pub use self::folded::folded;
pub use self::perfetto::perfetto;
pub use self::pprof::pprof;
pub use self::profile::{Profile, ProfileQuery, Reason, RouteCoverage, Time};
pub use self::source::Source;
