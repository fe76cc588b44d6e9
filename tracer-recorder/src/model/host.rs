//! The questions that the model asks about the system, because records do not answer them.

use std::sync::Arc;

use tracer_format::schema::{Name, Nanos, ProcessId};
use tracer_symbols::untrusted::Pid;
use tracer_symbols::{
    Address, Code, FileOffset, KernelFrame, LiveMapping, ModuleId, ModuleInfo, Region,
};

use crate::containers::Container;

/// A process's program and its executable mappings.
pub struct Image {
    pub exe: Name,
    pub regions: Vec<Region>,
}

/// The host did not answer in time.
pub struct HostTimeout;

/// The model's only way to the outside. `record::system` answers from `/proc` and from binaries,
/// and tests answer from fixed data.
pub trait Host {
    /// Returns the process's program and mappings. `start_stack` identifies the exec that is meant:
    /// the result is `None` if the process is gone or has called exec again.
    fn image(&mut self, pid: Pid, start_stack: u64) -> Result<Option<Image>, HostTimeout>;

    /// Returns the NUL-separated arguments, for when no record has them. `None` means the same as
    /// for [`Host::image`].
    fn arguments(&mut self, pid: Pid, start_stack: u64) -> Option<Vec<u8>>;

    /// Returns a thread's cgroup path, for when its record lacks it.
    fn cgroup(&mut self, tid: u32) -> Option<Name>;

    /// Returns the container of a thread of `pid` that is in this cgroup.
    fn container(&mut self, cgroup: &Name, pid: Pid) -> Option<Arc<Container>>;

    /// Opens the module of a region that was mapped at the time `ts`.
    fn open(&mut self, pid: Pid, region: &Region, ts: Nanos) -> (ModuleId, ModuleInfo);

    /// Returns the build id of a module that had none when it was opened.
    fn build_id(&mut self, _module: ModuleId) -> Option<Name> {
        None
    }

    /// Releases files. From `ts` on, the model asks only about these mappings and new ones.
    fn release(&mut self, _ts: Nanos, _uses: &[LiveMapping]) {}

    /// Returns the function and unwind rule at an offset, or `None` while the module cannot be
    /// read.
    fn code(&mut self, module: ModuleId, offset: FileOffset) -> Option<Code>;

    /// Starts following a process's JIT code, whose names may be asked for after the process has
    /// gone.
    fn follow_jit(&mut self, process: ProcessId, pid: Pid);

    fn jit_function(&mut self, process: ProcessId, address: Address, ts: Nanos) -> Option<Name>;

    fn kernel_function(&mut self, address: Address) -> Option<KernelFrame>;
}
