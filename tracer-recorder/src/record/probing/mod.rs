//! Manages the uprobes of `--probe` and `--span`, from the flags to the end of the recording.
//!
//! `plan` resolves the flags to files and sites before anything starts. A [`ProbeManager`] then
//! attaches the probes on its own `thread`, and follows changes to the `files`, the threads of the
//! `scope` and their `mount_views`. While code that should be probed is not, it holds an `Outage`,
//! which becomes a gap. The same manager keeps the `automatic` probes, which are in the scope's
//! OpenSSL for the class `requests`, and in its runtimes for the class `async`.
//!
//! The hits themselves never pass through here: they reach the model as records. Decoding binaries
//! is left to `tracer-symbols`, and system calls to `kernel::uprobes`.

mod automatic;
mod files;
mod function_ids;
mod hazards;
mod hints;
mod manager;
mod members;
mod mount_views;
mod overhead;
mod plan;
mod scope;
mod thread;

pub use automatic::{AutomaticOptions, Purpose};
pub use hints::Hints;
pub use manager::ProbeManager;
pub use overhead::ProbeOverhead;
pub use plan::{Planned, ProbeOptions};
pub use thread::ProbeThread;
