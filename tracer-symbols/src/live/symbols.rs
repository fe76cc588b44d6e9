//! The one object through which the recorder names and unwinds code.

use super::jit::PerfMaps;
use super::kallsyms::{KernelFrame, KernelSymbols};
use super::mapping::{MappingProcess, Region};
use super::modules::{Code, LiveMapping, ModuleId, ModuleInfo, Modules};
use crate::address::{Address, FileOffset};
use crate::untrusted::{Pid, TimeoutPolicy, Worker};
use tracer_format::schema::{Name, Nanos, ProcessId};

/// Names the code of every process, and of the kernel.
pub struct Symbols {
    pub(super) modules: Modules,
    perf_maps: PerfMaps,
    kernel: KernelSymbols,
}

impl Symbols {
    /// `now` reads the clock that the records are stamped with.
    pub fn new(timeout: TimeoutPolicy, now: fn() -> u64) -> Self {
        let modules = Modules::new(Worker::new(timeout), Default::default());
        Self { modules, perf_maps: PerfMaps::new(now), kernel: Default::default() }
    }

    /// Runs `job` on the thread that reads files. Returns `None` if it takes too long.
    pub fn run_with_timeout<T: Send + 'static>(
        &mut self,
        job: impl FnOnce() -> T + Send + 'static,
    ) -> Option<T> {
        self.modules.worker.run_or_drop(job)
    }

    /// Opens the file behind a new mapping. Call this soon after the mapping is made, since the
    /// process and the file may not last.
    pub fn open(&mut self, mapper: MappingProcess, region: &Region) -> (ModuleId, ModuleInfo) {
        let module = self.modules.open(mapper, region);
        (module, self.modules.describe(module, mapper))
    }

    /// Closes the files that no mapping in `uses` needs. The caller promises to ask nothing more
    /// about the time before `ts`.
    pub fn release(&mut self, ts: Nanos, uses: &[LiveMapping]) {
        let generating = uses.iter().filter(|it| it.generated).map(|it| it.process);
        self.perf_maps.keep_only(&mut self.modules.worker, &generating.collect());
        self.modules.release(ts, uses);
    }

    /// Looks up the code at `offset`. Returns `None` if the file cannot be read, though a later
    /// call may succeed.
    pub fn code(&mut self, module: ModuleId, offset: FileOffset) -> Option<Code> {
        Some(self.modules.tables(module)?.code(offset))
    }

    /// Returns the module's build id. It is known once the file has been found, which may be later
    /// than its mapping.
    pub fn build_id(&self, module: ModuleId) -> Option<Name> {
        self.modules.build_id(module)
    }

    /// Opens the directory in which `pid` would write a perf map. Call this soon, as with `open`.
    pub fn follow_jit(&mut self, process: ProcessId, pid: Pid) {
        self.perf_maps.follow(&mut self.modules.worker, process, pid);
    }

    /// Returns the name of the generated function that a followed process had at `address` at the
    /// time `ts`.
    pub fn jit_function(
        &mut self,
        process: ProcessId,
        address: Address,
        ts: Nanos,
    ) -> Option<Name> {
        self.perf_maps.function(&mut self.modules.worker, process, address, ts)
    }

    /// Starts reading the kernel's symbols in the background. They are read once, so BPF programs
    /// and kernel modules that are loaded later have no names.
    pub fn preload_kernel(&mut self) {
        self.kernel.preload();
    }

    /// Names a kernel address. Returns `None` outside the kernel's text, and if the kernel hides
    /// its addresses.
    pub fn kernel_function(&mut self, address: Address) -> Option<KernelFrame> {
        self.kernel.function(address)
    }
}
