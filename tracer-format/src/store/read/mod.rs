//! Reads a trace's files back as rows. A trace is someone else's data, so nothing in it is trusted.
//!
//! Data passes from the files up to [`Trace`]:
//!
//! 1. `listing` finds the files of a table, and checks them against the manifest and their checksums.
//! 2. `file`, `pages`, `column` and `batches` decode a file into columns, within `limits`, and `rows`
//!    turns the columns into rows.
//! 3. `stored` holds the tables of one directory. It adds the rows that were still open
//!    (`open_rows`), and does without a lost manifest or header (`salvage`).
//! 4. For a series, `parts` opens the parts, `select_parts` chooses those that belong together, and
//!    `joined` reads them as one trace.
//! 5. `trace` adds gaps and placeholder tasks for the files that are damaged (`damage`).
//!
//! This folder knows nothing of the writer or of the DuckDB views.

mod any_rows;
mod batches;
mod column;
mod damage;
mod dictionary;
mod fault;
mod file;
mod joined;
pub(super) mod limits;
mod listing;
mod location;
mod masking;
mod newest;
mod open_rows;
mod pages;
mod parts;
mod rows;
mod salvage;
mod select_parts;
mod stored;
mod trace;

pub(super) use damage::{damage_gaps, lost_tasks};
pub(super) use joined::reaches;
pub(super) use stored::StoredTrace;
pub use trace::Trace;
