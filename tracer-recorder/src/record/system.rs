//! Answers the model's questions from the real system: `/proc`, binaries and container runtimes.

use std::collections::HashMap;
use std::sync::Arc;

use tracer_format::schema::{Name, Nanos, ProcessId};
use tracer_format::text::from_bytes;
use tracer_symbols::untrusted::Pid;
use tracer_symbols::{
    Address, Code, FileOffset, KernelFrame, LiveMapping, MappingProcess, ModuleId, ModuleInfo,
    Region, Symbols, maps,
};

use super::container_pids::ContainerPids;
use crate::containers::{Container, Containers};
use crate::kernel::{cgroups, proc};
use crate::model::{Host, HostTimeout, Image};

pub struct System {
    symbols: Symbols,
    containers: Containers,
    container_pids: ContainerPids,
    /// For each process whose leader has exited, a live thread through which to read `/proc`.
    live_threads: HashMap<Pid, Pid>,
}

impl System {
    pub fn new(symbols: Symbols, containers: Containers) -> Self {
        Self {
            symbols,
            containers,
            container_pids: ContainerPids::default(),
            live_threads: HashMap::new(),
        }
    }
}

impl Host for System {
    fn image(&mut self, pid: Pid, start_stack: u64) -> Result<Option<Image>, HostTimeout> {
        // Reading the mappings takes a lock that the process may hold while it waits for a file.
        let found = self.symbols.run_with_timeout(move || {
            let thread = pid.live_thread();
            // The mappings are read first, so that the check for a later exec covers them too.
            let regions = maps::executable(thread);
            Some((
                thread,
                Image { exe: from_bytes(&proc::program(thread.0, start_stack)?).into(), regions },
            ))
        });
        let Some((thread, image)) = found.ok_or(HostTimeout)? else { return Ok(None) };
        if thread != pid {
            self.live_threads.insert(pid, thread);
        }
        Ok(Some(image))
    }

    fn arguments(&mut self, pid: Pid, start_stack: u64) -> Option<Vec<u8>> {
        self.symbols.run_with_timeout(move || proc::arguments(pid.0, start_stack))?
    }

    fn cgroup(&mut self, tid: u32) -> Option<Name> {
        cgroups::of_thread(tid).map(Name::from)
    }

    fn container(&mut self, cgroup: &Name, pid: Pid) -> Option<Arc<Container>> {
        let container = self.containers.of(cgroup).map(|(container, _)| container);
        self.container_pids.note(pid, container.as_ref().map(|container| &container.id));
        container
    }

    fn open(&mut self, pid: Pid, region: &Region, ts: Nanos) -> (ModuleId, ModuleInfo) {
        let container = self.container_pids.container(pid);
        let container_peer = self.container_pids.peer_of(pid);
        let pid = *self.live_threads.get(&pid).unwrap_or(&pid);
        self.symbols.open(MappingProcess { pid, container_peer, container, ts }, region)
    }

    fn build_id(&mut self, module: ModuleId) -> Option<Name> {
        self.symbols.build_id(module)
    }

    fn release(&mut self, ts: Nanos, uses: &[LiveMapping]) {
        self.live_threads.retain(|pid, _| uses.iter().any(|used| used.pid == *pid));
        self.symbols.release(ts, uses);
    }

    fn code(&mut self, module: ModuleId, offset: FileOffset) -> Option<Code> {
        self.symbols.code(module, offset)
    }

    fn follow_jit(&mut self, process: ProcessId, pid: Pid) {
        self.symbols.follow_jit(process, pid);
    }

    fn jit_function(&mut self, process: ProcessId, address: Address, ts: Nanos) -> Option<Name> {
        self.symbols.jit_function(process, address, ts)
    }

    fn kernel_function(&mut self, address: Address) -> Option<KernelFrame> {
        self.symbols.kernel_function(address)
    }
}
