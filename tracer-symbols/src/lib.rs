//! Turns addresses into frames.
//!
//! Every file read here belongs to someone else and can change at any moment, so it is read with
//! `pread`, within limits and on a thread that may hang. Where a name cannot be trusted there is none.

mod binary;
pub mod clock;
mod contents;
pub mod debug;
pub mod demangle;
pub mod elf;
#[cfg(test)]
pub mod fixtures;
pub mod frames;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
pub mod go;
mod identify;
#[allow(unsafe_code)]
mod inode;
mod jit;
mod kallsyms;
mod locate;
pub mod maps;
mod module;
mod modules;
pub mod probes;
mod release;
pub mod symbolize;
pub mod table;
#[cfg(test)]
mod tests;
pub mod untrusted;
pub mod unwind;

use std::path::PathBuf;

pub use kallsyms::KernelFrame;
pub use module::ModuleInfo;
pub use modules::ModuleId;
use unwind::Rule;

use crate::untrusted::{Pid, TimeoutPolicy, Worker};
use tracer_format::schema::{Name, Nanos, ProcessId};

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
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FileIdentity {
    pub major: u32,
    pub minor: u32,
    pub inode: u64,
    /// Tells apart the files that have had this inode. `/proc` shows none, nor does an overlay.
    pub generation: Option<u32>,
}

impl FileIdentity {
    fn may_be(&self, other: &Self) -> bool {
        (self.major, self.minor, self.inode) == (other.major, other.minor, other.inode)
            && self.generation.zip(other.generation).is_none_or(|(ours, theirs)| ours == theirs)
    }
}

/// Who has mapped a region, and when.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MappingProcess {
    pub pid: Pid,
    /// Another process of its container, through which to look if it has gone.
    pub beside: Option<Pid>,
    /// A hash of its container's id.
    pub container: Option<u64>,
    pub ts: Nanos,
}

/// A mapping that a process of the scope has, unless it has unmapped it.
#[derive(Clone, Copy)]
pub struct LiveMapping {
    pub process: ProcessId,
    pub pid: Pid,
    pub module: ModuleId,
    pub start: Address,
    /// It is memory that a JIT may write code to.
    pub generated: bool,
}

/// What a binary says about one of its bytes.
pub struct Code {
    /// The function whose extent holds it.
    pub function: Option<Name>,
    /// As the linker gave it.
    pub address: Option<u64>,
    /// How to leave a frame that is there.
    pub rule: Rule,
}

/// Names the code of every process, and of the kernel.
pub struct Symbols {
    modules: modules::Modules,
    jits: jit::Jits,
    kernel: kallsyms::Kernel,
}

impl Symbols {
    /// `now` is the clock of the records.
    pub fn new(patience: TimeoutPolicy, now: fn() -> u64) -> Self {
        let modules = modules::Modules::new(Worker::new(patience), Default::default());
        Self { modules, jits: jit::Jits::new(now), kernel: Default::default() }
    }

    /// Runs `job`, unless it takes too long.
    pub fn run_with_timeout<T: Send + 'static>(
        &mut self,
        job: impl FnOnce() -> T + Send + 'static,
    ) -> Option<T> {
        self.modules.worker.now(job)
    }

    /// Takes hold of what has been mapped. Call it soon: the process and the file may not last.
    pub fn open(&mut self, mapper: MappingProcess, region: &Region) -> (ModuleId, ModuleInfo) {
        let module = self.modules.open(mapper, region);
        (module, self.modules.describe(module, mapper))
    }

    /// Lets go of what only processes other than those of `uses` needed. Nothing will be asked
    /// about the time before `ts` any more.
    pub fn release(&mut self, ts: Nanos, uses: &[LiveMapping]) {
        let generating = uses.iter().filter(|it| it.generated).map(|it| it.process);
        self.jits.keep_only(&mut self.modules.worker, &generating.collect());
        self.modules.release(ts, uses);
    }

    /// `None` while the file cannot be read, which may change.
    pub fn code(&mut self, module: ModuleId, offset: FileOffset) -> Option<Code> {
        Some(self.modules.contents(module)?.code(offset))
    }

    /// It is known once the file has been found, which may be later than its mapping.
    pub fn build_id(&self, module: ModuleId) -> Option<Name> {
        self.modules.build_id(module)
    }

    /// Takes hold of the place where `pid` would write a JIT map. Call it soon, like `open`.
    pub fn follow_jit(&mut self, process: ProcessId, pid: Pid) {
        self.jits.follow(&mut self.modules.worker, process, pid);
    }

    /// The generated function that a followed process had at `address` at the time `ts`.
    pub fn jit_function(
        &mut self,
        process: ProcessId,
        address: Address,
        ts: Nanos,
    ) -> Option<Name> {
        self.jits.function(&mut self.modules.worker, process, address, ts)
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
