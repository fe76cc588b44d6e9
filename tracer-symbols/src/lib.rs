//! Reads binaries for tracer: it names addresses, unwinds stacks and finds where to put probes.
//!
//! Data flows from left to right:
//!
//! ```text
//! binary ─┬─> unwind ─> runtimes ─> live ─> the recorder's frames
//!         ├─> probes ─────────────────────> the recorder's uprobes
//!         └─> symbolize ──────────────────> source lines for a finished trace
//! ```
//!
//! `binary` parses files, and `unwind` turns their tables into rules and walks a copied stack.
//! `runtimes` adds the frames of interpreters and JITs. `live` finds the binaries that running
//! processes map, and `probes` plans uprobes in them. Other users' files and memory are reached
//! through `untrusted`. Only `binary` and `symbolize` exist on other systems than Linux.
//!
//! Every file read here belongs to someone else and can change at any moment, so it is read with
//! `pread` and within limits. A name or a caller that cannot be trusted is left out, never guessed.
//! This crate must not know how records are captured, nor how a recording is run.

// Much of `binary` serves only the recorder, so dead code is looked for on Linux.
#![cfg_attr(not(target_os = "linux"), allow(dead_code))]
#![warn(unreachable_pub)]

mod address;
mod binary;
#[cfg(all(target_os = "linux", test))]
mod fixtures;
#[cfg(all(target_os = "linux", any(test, fuzzing)))]
pub mod fuzz;
#[cfg(target_os = "linux")]
mod live;
#[cfg(target_os = "linux")]
pub mod probes;
#[cfg(target_os = "linux")]
pub mod runtimes;
pub mod symbolize;
#[cfg(target_os = "linux")]
pub mod untrusted;
#[cfg(target_os = "linux")]
pub mod unwind;

pub use address::{Address, FileOffset};
#[cfg(target_os = "linux")]
pub use live::{
    attached::RuntimeEvent,
    clock,
    go_census::{Census, ParkedGoroutine},
    kernel::{KernelChange, KernelFrame},
    mapping::{FileIdentity, MappingProcess, Region, Target},
    maps,
    modules::{Code, HeldPrograms, LiveMapping, ModuleId, ModuleInfo, MovedCode, moved_code},
    running::{RunningRuntime, running_runtimes},
    symbols::Symbols,
};
