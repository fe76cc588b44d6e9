//! Handles the records about the lives of threads and processes, and makes the rows of `tasks`,
//! `forks`, `execs`, `exits`, `mappings` and `titles`.
//!
//! A thread first appears in a description (`describe`), which may take it into the `scope`.
//! `images` and `titles` then follow its process, until `exits` ends it. `regions` gives an image's
//! mappings their modules, and `thread_names` asks a runtime for the names that the kernel cuts.
//! This module starts and ends a thread's timeline; the switches in between belong to `sched`.

mod describe;
mod execs;
mod exits;
mod images;
mod regions;
mod runtimes;
mod scope;
mod thread_names;
mod titles;

pub use describe::cgroup_path;
pub use images::{current_mappings, publish_mappings};
pub use runtimes::{attach_runtime, target};
pub use titles::FoundTitles;
