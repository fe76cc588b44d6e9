//! Answers the model's questions from the real system.

use crate::kernel::{cgroups, proc};
use crate::model::{Host, Image};
use crate::schema::{Name, Nanos, ProcessId};
use crate::symbols::{
    Address, Code, FileOffset, KernelFrame, ModuleId, ModuleInfo, Pid, Region, Symbols, maps,
};
use crate::text::from_bytes;

pub struct System(pub Symbols);

impl Host for System {
    fn image(&mut self, pid: Pid, start_stack: u64) -> Option<Image> {
        // Reading them takes a lock that the process may hold while it waits for a file.
        self.0.unless_slow(move || {
            // First, so that the check for an exec covers them too.
            let regions = maps::executable(pid);
            Some(Image { exe: from_bytes(&proc::program(pid.0, start_stack)?).into(), regions })
        })?
    }

    fn arguments(&mut self, pid: Pid, start_stack: u64) -> Option<Vec<u8>> {
        self.0.unless_slow(move || proc::arguments(pid.0, start_stack))?
    }

    fn cgroup(&mut self, tid: u32) -> Option<Name> {
        cgroups::of_thread(tid).map(Name::from)
    }

    fn open(&mut self, pid: Pid, region: &Region) -> (ModuleId, ModuleInfo) {
        let module = self.0.open(pid, region);
        (module, self.0.describe(module))
    }

    fn code(&mut self, module: ModuleId, offset: FileOffset) -> Option<Code> {
        self.0.code(module, offset)
    }

    fn follow_jit(&mut self, process: ProcessId, pid: Pid) {
        self.0.follow_jit(process, pid);
    }

    fn jit_function(&mut self, process: ProcessId, address: Address, ts: Nanos) -> Option<Name> {
        self.0.jit_function(process, address, ts)
    }

    fn kernel_function(&mut self, address: Address) -> Option<KernelFrame> {
        self.0.kernel_function(address)
    }
}
