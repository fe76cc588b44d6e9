//! What the model has to ask, since records do not say it.

use std::sync::Arc;

use crate::containers::Container;
use tracer_format::schema::{Name, Nanos, ProcessId};
use tracer_symbols::untrusted::Pid;
use tracer_symbols::{
    Address, Code, FileOffset, KernelFrame, LiveMapping, ModuleId, ModuleInfo, Region,
};

/// A process's program and its executable mappings.
pub struct Image {
    pub exe: Name,
    pub regions: Vec<Region>,
}

/// The answer did not come in time.
pub struct Slow;

pub trait Host {
    /// `None` if the process is gone, or has called exec since its stack began at that address.
    fn image(&mut self, pid: Pid, start_stack: u64) -> Result<Option<Image>, Slow>;

    /// NUL-separated, for when the kernel could not tell. `None` as for [`Host::image`].
    fn arguments(&mut self, pid: Pid, start_stack: u64) -> Option<Vec<u8>>;

    /// For when the kernel could not tell.
    fn cgroup(&mut self, tid: u32) -> Option<Name>;

    /// The container that holds a thread of `pid` which is in this cgroup.
    fn container(&mut self, cgroup: &Name, pid: Pid) -> Option<Arc<Container>>;

    /// The region was mapped at the time `ts`.
    fn open(&mut self, pid: Pid, region: &Region, ts: Nanos) -> (ModuleId, ModuleInfo);

    /// For a module that had none when it was mapped.
    fn build_id(&mut self, _module: ModuleId) -> Option<Name> {
        None
    }

    /// From `ts` on, only these mappings and new ones will be asked about.
    fn release(&mut self, _ts: Nanos, _uses: &[LiveMapping]) {}

    /// `None` while the module cannot be read.
    fn code(&mut self, module: ModuleId, offset: FileOffset) -> Option<Code>;

    /// The process has generated code, whose names may be asked for after it has gone.
    fn follow_jit(&mut self, process: ProcessId, pid: Pid);

    fn jit_function(&mut self, process: ProcessId, address: Address, ts: Nanos) -> Option<Name>;

    fn kernel_function(&mut self, address: Address) -> Option<KernelFrame>;
}
