//! Answers the model's questions from the real system: `/proc`, binaries and container runtimes.

use std::collections::HashMap;
use std::sync::Arc;

use tracer_common::goroutines::GoLayout;
use tracer_format::schema::{CutReason, Name, Nanos, ProcessId};
use tracer_format::text::from_bytes;
use tracer_symbols::runtimes::{NativeFrame, Place, Shown};
use tracer_symbols::untrusted::Pid;
use tracer_symbols::unwind::{Frame, Layout, Rule, UserStack};
use tracer_symbols::{
    Address, Census, Code, FileOffset, KernelChange, KernelFrame, LiveMapping, MappingProcess,
    ModuleId, ModuleInfo, MovedCode, Region, RuntimeEvent, Symbols, Target, maps, moved_code,
};

use super::container_pids::ContainerPids;
use super::notice::{Events, Notice};
use super::probing::Hints;
use crate::containers::{Container, Containers};
use crate::kernel::{RuntimeMap, cgroups, proc};
use crate::model::{Host, HostTimeout, Image};

pub struct System {
    symbols: Symbols,
    containers: Containers,
    container_pids: ContainerPids,
    /// For each process whose leader has exited, a live thread through which to read `/proc`.
    live_threads: HashMap<Pid, Pid>,
    runtime_map: RuntimeMap,
    hints: Option<Hints>,
    events: Events,
}

impl System {
    pub fn new(
        symbols: Symbols,
        containers: Containers,
        runtime_map: RuntimeMap,
        hints: Option<Hints>,
        events: Events,
    ) -> Self {
        Self {
            symbols,
            containers,
            container_pids: ContainerPids::default(),
            live_threads: HashMap::new(),
            runtime_map,
            hints,
            events,
        }
    }

    fn pass_on_runtime_events(&mut self) {
        for event in self.symbols.runtime_events() {
            match event {
                RuntimeEvent::Settings(start_stack, settings) => {
                    self.runtime_map.set(start_stack, &settings)
                }
                RuntimeEvent::Notice(text) => self.events.tell(Notice::LeftOut(text)),
            }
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
        self.hints.iter().for_each(|hints| hints.mapped(pid, region, ts));
        let pid = self.live_thread(pid);
        self.symbols.open(MappingProcess { pid, container_peer, container, ts }, region)
    }

    fn speaks_tls(&mut self, pid: Pid) {
        self.hints.iter().for_each(|hints| hints.speaks_tls(pid));
    }

    fn in_doubt_until(&mut self, module: ModuleId) -> Option<Nanos> {
        self.symbols.in_doubt_until(module)
    }

    fn moved_code(&mut self, pid: Pid, regions: Vec<Region>) -> Vec<MovedCode> {
        let find = move || moved_code(pid.live_thread(), &regions);
        self.symbols.run_with_timeout(find).unwrap_or_default()
    }

    fn inherit_jit(&mut self, process: ProcessId, parent: Option<ProcessId>) {
        self.symbols.inherit_jit(process, parent);
    }

    fn build_id(&mut self, module: ModuleId) -> Option<Name> {
        self.symbols.build_id(module)
    }

    fn release(&mut self, ts: Nanos, uses: &[LiveMapping]) {
        self.live_threads.retain(|pid, _| uses.iter().any(|used| used.pid == *pid));
        self.symbols.release(ts, uses);
    }

    fn code(&mut self, module: ModuleId, offset: FileOffset, is_caller: bool) -> Option<Code> {
        self.symbols.code(module, offset, is_caller)
    }

    fn variable(
        &mut self,
        module: ModuleId,
        code: (Address, FileOffset),
        at: Address,
    ) -> Option<Name> {
        self.symbols.variable(module, code, at)
    }

    fn go_wrapped(&mut self, module: ModuleId, entry: FileOffset) -> Option<FileOffset> {
        self.symbols.go_wrapped(module, entry)
    }

    fn go_census(&mut self, target: Target, layout: &GoLayout) -> Option<Census> {
        self.symbols.go_census(target, *layout)
    }

    fn is_return_address(&mut self, module: ModuleId, offset: FileOffset) -> Option<bool> {
        self.symbols.is_return_address(module, offset)
    }

    fn live_thread(&self, pid: Pid) -> Pid {
        *self.live_threads.get(&pid).unwrap_or(&pid)
    }

    fn generated_layout(&mut self, target: Target, frame: &Frame) -> Option<Layout> {
        self.symbols.generated_layout(target, frame)
    }

    fn goid_offset(&mut self, module: ModuleId) -> Option<u32> {
        self.symbols.goid_offset(module)
    }

    fn attach_runtime(
        &mut self,
        target: Target,
        module: ModuleId,
        at: (Address, FileOffset),
    ) -> Option<bool> {
        let is_attached = self.symbols.attach_runtime(target, module, at);
        self.pass_on_runtime_events();
        is_attached
    }

    fn runtime_rule(&mut self, target: Target, frame: &Frame, place: Place) -> Option<Rule> {
        self.symbols.runtime_rule(target, frame, place)
    }

    fn runtime_thread_name(&mut self, target: Target, tid: u32) -> Option<String> {
        self.symbols.runtime_thread_name(target, tid)
    }

    fn runtime_frames(
        &mut self,
        target: Target,
        stack: &UserStack,
        native: &[NativeFrame],
        shown: &mut Vec<Shown>,
    ) -> Result<(), CutReason> {
        let result = self.symbols.runtime_frames(target, stack, native, shown);
        self.pass_on_runtime_events();
        result
    }

    fn follow_jit(&mut self, process: ProcessId, pid: Pid) {
        self.symbols.follow_jit(process, pid);
    }

    fn jit_function(&mut self, process: ProcessId, address: Address, ts: Nanos) -> Option<Name> {
        self.symbols.jit_function(process, address, ts)
    }

    fn kernel_changed(&mut self, change: KernelChange) {
        self.symbols.kernel_changed(change);
    }

    fn advance_kernel(&mut self, ts: Nanos) -> bool {
        self.symbols.advance_kernel(ts)
    }

    fn kernel_function(&mut self, address: Address) -> Option<KernelFrame> {
        self.symbols.kernel_function(address)
    }
}
