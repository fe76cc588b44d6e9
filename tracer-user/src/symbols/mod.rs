//! Turns addresses into frames.
//!
//! Every file read here belongs to someone else and can change at any moment, so it is read with
//! `pread` and within limits. Where a name cannot be trusted there is none.

mod binary;
pub mod demangle;
pub mod elf;
#[cfg(test)]
pub mod fixtures;
mod kallsyms;
mod locate;
pub mod maps;
mod modules;
pub mod root;
mod table;
#[cfg(test)]
mod tests;

use std::path::PathBuf;

pub use kallsyms::KernelFrame;
pub use modules::{ModuleId, ModuleInfo};

use crate::schema::Name;

/// A process id in the recorder's PID namespace.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Pid(pub u32);

/// An address in a process or in the kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Address(pub u64);

/// An offset in a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FileOffset(pub u64);

/// An executable mapping, as the kernel reports it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Region {
    pub start: Address,
    pub size: u64,
    pub file_offset: FileOffset,
    /// As the process sees it, or a name such as `[vdso]` or `//anon`. May end in ` (deleted)`.
    pub path: PathBuf,
    pub identity: FileIdentity,
}

/// What tells the mapped file from another one at the same path.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum FileIdentity {
    Inode { major: u32, minor: u32, inode: u64 },
    BuildId(Vec<u8>),
}

/// Names the code of every process, and of the kernel.
#[derive(Default)]
pub struct Symbols {
    modules: modules::Modules,
    kernel: kallsyms::Kernel,
}

impl Symbols {
    pub fn new() -> Self {
        Self::default()
    }

    /// Takes hold of what `pid` has mapped. Call it soon: the process and the file may not last.
    pub fn open(&mut self, pid: Pid, region: &Region) -> ModuleId {
        self.modules.open(pid, region)
    }

    pub fn describe(&self, module: ModuleId) -> ModuleInfo {
        self.modules.describe(module)
    }

    /// The function whose extent holds `offset`. It reads the file, so callers keep the answer.
    pub fn function(&mut self, module: ModuleId, offset: FileOffset) -> Option<Name> {
        self.modules.function(module, offset)
    }

    /// Starts reading the kernel's symbols in the background. They are read once, so BPF programs
    /// and kernel modules that are loaded later have no names.
    pub fn preload_kernel(&mut self) {
        self.kernel.preload();
    }

    /// `None` outside the kernel's text, and where the kernel hides its addresses.
    pub fn kernel_function(&mut self, address: Address) -> Option<KernelFrame> {
        self.kernel.function(address)
    }
}
