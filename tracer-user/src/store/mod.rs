//! Writes and reads traces. `docs/trace-format.md` describes what is on disk.

mod directory;
mod layout;
mod manifest;
mod read;
#[cfg(test)]
mod reference;
#[cfg(test)]
mod tests;
mod views;
mod write;

pub use directory::Owner;
pub use manifest::{Cost, Description, TraceState};
pub use read::Trace;
pub use views::{narrowing, views_of};
pub use write::{Destination, Writer, random_id};
