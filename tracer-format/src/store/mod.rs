//! Writes and reads traces. `docs/trace-format.md` describes what is on disk.
//!
//! A trace is a directory with a manifest and one subdirectory of Parquet files for each table. A
//! *series* is the directory of a long recording. Its *members* are whole traces themselves:
//! *parts*, which follow each other in time, and *incidents*, which the flight recorder saves.
//!
//! Rows go in through `write` and come back out through `read`, and `views` gives DuckDB the same
//! rows. `views` builds on `read`, and `write` builds on both. The files beside this one hold what
//! all three share. The store knows the tables only through their declarations in `schema`, and
//! knows nothing of the kernel or of what the rows mean to an analysis.

mod directory;
mod layout;
mod manifest;
mod os;
mod pins;
mod read;
#[cfg(test)]
mod reference;
mod role;
mod settings;
#[cfg(target_os = "linux")]
mod socket;
#[cfg(test)]
mod tests;
pub(crate) mod views;
mod write;

pub use directory::Owner;
pub use layout::SeriesMember;
pub use manifest::{Cost, Description, Manifest, TraceState, random_id};
pub use read::Trace;
pub use role::{Part, Role};
pub use settings::{Feature, Features, Scope, Settings};
#[cfg(target_os = "linux")]
pub use socket::Socket;
pub use views::{narrowing, views_of};
pub use write::{
    Destination, Edit, Series, SeriesStore, StoredMember, Usage, Writer, is_disk_full,
};
