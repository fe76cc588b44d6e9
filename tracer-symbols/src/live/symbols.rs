//! The one object through which the recorder names and unwinds code.

use std::collections::HashMap;

use super::attached::{AttachedRuntimes, RuntimeEvent};
use super::generated::GeneratedLayouts;
use super::go_census::{self, Census};
use super::go_wrappers::GoWrappers;
use super::goroutines::GoidOffsets;
use super::jit::PerfMaps;
use super::kernel::{KernelChange, KernelFrame, KernelSymbols};
use super::mapping::{MappingProcess, Region, Target};
use super::memory::Pages;
use super::modules::{Code, HeldPrograms, LiveMapping, ModuleId, ModuleInfo, Modules};
use crate::address::{Address, FileOffset};
use crate::runtimes::{NativeFrame, Place, Shown};
use crate::untrusted::{Pid, TimeoutPolicy, Worker};
use crate::unwind::{Frame, Layout, Rule, UserStack};
use tracer_common::goroutines::GoLayout;
use tracer_format::schema::{CutReason, Name, Nanos, ProcessId};

/// With this many checked addresses cached, all are forgotten.
const MAX_RETURN_ADDRESSES: usize = 1 << 16;

/// Names the code of every process, and of the kernel.
pub struct Symbols {
    pub(super) modules: Modules,
    perf_maps: PerfMaps,
    kernel: KernelSymbols,
    /// Whether a function can return to each of these offsets. Other users choose them, so the map
    /// uses the seeded hasher.
    return_addresses: HashMap<(ModuleId, FileOffset), bool>,
    generated: GeneratedLayouts,
    runtimes: AttachedRuntimes,
    goid_offsets: GoidOffsets,
    pages: Pages,
    go_wrappers: GoWrappers,
}

impl Symbols {
    /// `now` reads the clock that the records are stamped with.
    pub fn new(timeout: TimeoutPolicy, now: fn() -> u64) -> Self {
        let modules = Modules::new(Worker::new(timeout), Default::default());
        Self {
            modules,
            perf_maps: PerfMaps::new(now),
            kernel: KernelSymbols::new("/".into(), now),
            return_addresses: HashMap::new(),
            generated: Default::default(),
            runtimes: Default::default(),
            goid_offsets: Default::default(),
            pages: Default::default(),
            go_wrappers: Default::default(),
        }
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
        self.runtimes.keep_only(&uses.iter().map(|it| it.pid).collect(), |id| self.modules.has(id));
        self.go_wrappers.keep_only(|id| self.modules.has(id));
        self.goid_offsets.keep_only(|id| self.modules.has(id));
        self.pages.clear();
    }

    /// Looks up the code at `offset`, which with `is_caller` is the byte before a return address.
    /// Returns `None` if the file cannot be read, though a later call may succeed.
    pub fn code(&mut self, module: ModuleId, offset: FileOffset, is_caller: bool) -> Option<Code> {
        Some(self.modules.tables(module)?.code(offset, is_caller))
    }

    /// Returns the name of the module's variable at an address. The process has the module's `code` of
    /// that offset at that address.
    pub fn variable(
        &mut self,
        module: ModuleId,
        code: (Address, FileOffset),
        at: Address,
    ) -> Option<Name> {
        self.modules.tables(module)?.variable(code, at)
    }

    /// Returns the function that a `go` statement names, if `entry` is the compiler's wrapper for it.
    pub fn go_wrapped(&mut self, module: ModuleId, entry: FileOffset) -> Option<FileOffset> {
        self.go_wrappers.wrapped(&mut self.modules, module, entry)
    }

    /// Lists the goroutines that are parked now.
    pub fn go_census(&mut self, target: Target, layout: GoLayout) -> Option<Census> {
        let too_slow = Census { parked: Vec::new(), ended_at: target.ts, is_whole: false };
        self.run_with_timeout(move || go_census::take(target, &layout)).unwrap_or(Some(too_slow))
    }

    /// Returns whether a function can return to `offset`, or `None` if the file cannot be read.
    pub fn is_return_address(&mut self, module: ModuleId, offset: FileOffset) -> Option<bool> {
        if let Some(&known) = self.return_addresses.get(&(module, offset)) {
            return Some(known);
        }
        let found = self.modules.is_return_address(module, offset)?;
        if self.return_addresses.len() >= MAX_RETURN_ADDRESSES {
            self.return_addresses.clear();
        }
        self.return_addresses.insert((module, offset), found);
        Some(found)
    }

    /// Works out the layout of a frame of generated code from its instructions.
    pub fn generated_layout(&mut self, target: Target, frame: &Frame) -> Option<Layout> {
        self.generated.layout(target, frame, &mut self.pages.of(&mut self.modules.worker, target))
    }

    /// Returns the offset of the id in the module's `runtime.g`, if it is Go and describes that type.
    /// If the file cannot be read, a later call may succeed.
    pub fn goid_offset(&mut self, module: ModuleId) -> Option<u32> {
        self.goid_offsets.of(&mut self.modules, module)
    }

    /// Attaches to the runtime in `module`, whose code at an offset the process has at an address.
    /// Returns whether it holds one that is supported, or `None` if that is not known yet.
    pub fn attach_runtime(
        &mut self,
        target: Target,
        module: ModuleId,
        at: (Address, FileOffset),
    ) -> Option<bool> {
        let is_attached = self.runtimes.attach(&mut self.modules, target, module, at)?;
        self.runtimes.poll(
            target,
            is_attached,
            &mut self.pages.of(&mut self.modules.worker, target),
        );
        Some(is_attached)
    }

    /// Returns the rule for a frame, if the process's runtime knows better than the native unwinder.
    pub fn runtime_rule(&mut self, target: Target, frame: &Frame, place: Place) -> Option<Rule> {
        let memory = &mut self.pages.of(&mut self.modules.worker, target);
        self.runtimes.of(target)?.runtime.rule(frame, place, memory)
    }

    /// Puts the runtime's frames among the native ones. An error means that some are missing.
    pub fn runtime_frames(
        &mut self,
        target: Target,
        stack: &UserStack,
        native: &[NativeFrame],
        shown: &mut Vec<Shown>,
    ) -> Result<(), CutReason> {
        let Some(attached) = self.runtimes.of(target) else {
            shown.extend((0..native.len()).map(Shown::Native));
            return Ok(());
        };
        let memory = &mut self.pages.of(&mut self.modules.worker, target);
        let has_data = stack.state.runtime_tag == attached.tag;
        let stack = UserStack { runtime: if has_data { stack.runtime } else { &[] }, ..*stack };
        let result = attached.runtime.frames(&stack, native, memory, shown);
        self.runtimes.poll(target, !has_data, memory);
        result
    }

    /// Returns the runtime's name for the thread that the process knows as `tid`.
    pub fn runtime_thread_name(&mut self, target: Target, tid: u32) -> Option<String> {
        let memory = &mut self.pages.of(&mut self.modules.worker, target);
        self.runtimes.of(target)?.runtime.thread_name(tid, memory)
    }

    /// Returns what has come up in the calls about runtimes since the last time.
    pub fn runtime_events(&mut self) -> impl Iterator<Item = RuntimeEvent> {
        self.runtimes.events.drain(..)
    }

    /// Returns the module's build id. It is known once the file has been found, which may be later
    /// than its mapping.
    pub fn build_id(&self, module: ModuleId) -> Option<Name> {
        self.modules.build_id(module)
    }

    /// Returns the place where another thread can put the files of new programs, for `open`.
    pub fn held_programs(&self) -> HeldPrograms {
        self.modules.held.clone()
    }

    /// Returns when to open a mapping again whose file changed after it was made, and so has no
    /// names.
    pub fn in_doubt_until(&self, module: ModuleId) -> Option<Nanos> {
        self.modules.in_doubt_until(module)
    }

    /// Says whose generated code a process has: that of a followed parent, or after an exec nobody's.
    pub fn inherit_jit(&mut self, process: ProcessId, parent: Option<ProcessId>) {
        match parent {
            Some(parent) => self.perf_maps.inherit(process, parent),
            None => self.perf_maps.disinherit(process),
        }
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

    /// Starts reading the kernel's symbols in the background.
    pub fn preload_kernel(&mut self) {
        self.kernel.preload();
    }

    /// Takes note of a BPF program or a trampoline that the kernel has added or removed.
    pub fn kernel_changed(&mut self, change: KernelChange) {
        self.kernel.apply(change);
    }

    /// Prepares to name the kernel's addresses of the time `ts`. Returns whether any earlier answer of
    /// [`Self::kernel_function`] no longer holds.
    pub fn advance_kernel(&mut self, ts: Nanos) -> bool {
        self.kernel.advance(ts as u64)
    }

    /// Names a kernel address. Returns `None` outside the kernel's text, and if the kernel hides
    /// its addresses.
    pub fn kernel_function(&mut self, address: Address) -> Option<KernelFrame> {
        self.kernel.function(address)
    }
}
