//! Writes rows as a trace, in which every visible file is whole at every moment.
//!
//! `destination` checks where a trace may go, and `output_dir` creates and locks that directory.
//! Rows then pass from the `writer` to the writer of their `table`, which buffers them as columns.
//! `encoders` turns each full row `group` into bytes (`chunk`, `encode`), `file` appends those to a
//! hidden Parquet file, and a rename publishes the file. `sync` makes it durable in the background.
//! `series` and `series_store` manage a directory of parts and incidents.
//!
//! The recorder is root and the directory is a user's, so files are reached through descriptors, and
//! nothing is deleted that a trace does not have (`resolve`, `entries`). This folder knows neither
//! where rows come from nor when a flush is due.

mod chunk;
mod destination;
mod edit;
mod encode;
mod encoders;
mod entries;
mod file;
mod group;
mod output_dir;
mod recover;
mod resolve;
mod series;
mod series_store;
mod space;
mod sync;
mod table;
mod writer;

pub use destination::Destination;
pub use edit::Edit;
#[cfg(test)]
pub(super) use file::field;
pub use series::Series;
pub use series_store::{SeriesStore, StoredMember};
pub use space::{Usage, is_disk_full};
#[cfg(test)]
pub(super) use table::{FILE_BYTES, FILE_GROUPS, GROUP_ROWS};
pub use writer::Writer;
