//! Finds the async runtime in a file, and the sites at which its scheduler can be followed.

mod go;
mod tokio;

use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::{Result, ensure};
use tracer_common::async_tasks::AsyncLayout;

pub use self::tokio::task_name::task_name as tokio_task_name;
use crate::FileOffset;
use crate::binary::elf::Elf;
use crate::live::maps;
use crate::probes::files::resolve;

/// An instruction in a runtime's scheduler.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RuntimeSite {
    pub offset: FileOffset,
    /// The runtime's eBPF code gets these two in the cookie's `roles` and `arguments`.
    pub role: u8,
    pub value: u16,
}

/// How to follow one runtime in one file.
#[derive(Clone, Debug)]
pub struct RuntimePlan {
    /// One of [`tracer_common::async_tasks::async_runtime`].
    pub runtime: u8,
    pub sites: Vec<RuntimeSite>,
    pub layout: AsyncLayout,
    /// Rows that the runtime's eBPF code can look up by their keys.
    pub table: Vec<(u32, u64)>,
    /// What the rows will lack, and what the user can do about it.
    pub caveat: Option<&'static str>,
}

/// A planner returns `None`, and does so cheaply, if the file lacks its runtime. An error says why
/// the runtime cannot be followed, and what the user can do.
type Planner = fn(&File) -> Result<Option<RuntimePlan>>;

const PLANNERS: &[Planner] = &[go::plan, tokio::plan];

/// Returns whether a mapped file of this name is looked at: a program, or the JVM's library.
pub fn is_likely(path: &Path) -> bool {
    let name = maps::undeleted(path).file_name().unwrap_or_default().as_bytes();
    let is_library = name.ends_with(b".so") || memchr::memmem::find(name, b".so.").is_some();
    !is_library || name == b"libjvm.so"
}

/// Plans the file's runtime, if it has one.
pub fn plan(file: &File) -> Result<Option<RuntimePlan>> {
    let plan = PLANNERS.iter().find_map(|planner| planner(file).transpose()).transpose()?;
    // An emulator maps such a program as data, and would run our breakpoints as its instructions.
    let is_native = || Elf::read(file).is_some_and(|elf| elf.machine == resolve::MACHINE);
    ensure!(plan.is_none() || is_native(), "it is built for another processor");
    Ok(plan)
}
