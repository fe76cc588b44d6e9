//! Writes and reads traces. `docs/trace-format.md` describes what is on disk.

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
pub use manifest::{Cost, Description, Manifest, TraceState};
pub use read::Trace;
pub use role::{Part, Role};
pub use settings::{Feature, Features, Scope, Settings};
#[cfg(target_os = "linux")]
pub use socket::Socket;
pub use views::{narrowing, views_of};
pub use write::{
    Destination, Edit, Series, SeriesStore, StoredMember, Usage, Writer, is_disk_full, random_id,
};
