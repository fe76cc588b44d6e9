//! Writes and reads traces. `docs/trace-format.md` describes what is on disk.

mod directory;
mod layout;
mod manifest;
mod read;
mod views;
mod write;

pub use directory::Owner;
pub use manifest::{Cost, Description, Manifest, TraceState};
pub use read::Trace;
pub use write::{Destination, Writer};
