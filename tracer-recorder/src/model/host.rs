//! The questions that the model asks about the system, because records do not answer them.

use std::sync::Arc;

use tracer_common::goroutines::GoLayout;
use tracer_format::schema::{CutReason, Name, Nanos, ProcessId};
use tracer_symbols::runtimes::{NativeFrame, Place, Shown};
use tracer_symbols::untrusted::Pid;
use tracer_symbols::unwind::{Frame, Layout, Rule, UserStack};
use tracer_symbols::{
    Address, Census, Code, FileOffset, KernelChange, KernelFrame, LiveMapping, ModuleId,
    ModuleInfo, MovedCode, Region, Target,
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

    /// Says that a process has begun to speak TLS, so that its OpenSSL can be probed.
    fn speaks_tls(&mut self, _pid: Pid) {}

    /// Returns the time from which a file that changed after it was mapped can be trusted.
    fn in_doubt_until(&mut self, _module: ModuleId) -> Option<Nanos> {
        None
    }

    /// Returns the code of files that the process has copied into these regions.
    fn moved_code(&mut self, _pid: Pid, _regions: Vec<Region>) -> Vec<MovedCode> {
        Vec::new()
    }

    /// Says whose JIT code a process has: that of a followed parent, or after an exec nobody's.
    fn inherit_jit(&mut self, _process: ProcessId, _parent: Option<ProcessId>) {}

    /// Returns the build id of a module that had none when it was opened.
    fn build_id(&mut self, _module: ModuleId) -> Option<Name> {
        None
    }

    /// Releases files. From `ts` on, the model asks only about these mappings and new ones.
    fn release(&mut self, _ts: Nanos, _uses: &[LiveMapping]) {}

    /// Returns the function and unwind rule at an offset, or `None` while the module cannot be
    /// read. `is_caller` means that the offset is the byte before a return address.
    fn code(&mut self, module: ModuleId, offset: FileOffset, is_caller: bool) -> Option<Code>;

    /// Returns the name of the module's variable at an address, given where some of its code is.
    fn variable(
        &mut self,
        _module: ModuleId,
        _code: (Address, FileOffset),
        _at: Address,
    ) -> Option<Name> {
        None
    }

    /// Returns the function that a `go` statement names, if `entry` is the compiler's wrapper for it.
    fn go_wrapped(&mut self, _module: ModuleId, _entry: FileOffset) -> Option<FileOffset> {
        None
    }

    /// Lists the goroutines that are parked now, which is later than the model's time.
    fn go_census(&mut self, _target: Target, _layout: &GoLayout) -> Option<Census> {
        None
    }

    /// Returns whether a function can return to an offset, or `None` while the module cannot be read.
    fn is_return_address(&mut self, module: ModuleId, offset: FileOffset) -> Option<bool>;

    /// Returns the id through which the process's memory can be read.
    fn live_thread(&self, pid: Pid) -> Pid {
        pid
    }

    /// Works out the layout of a frame of generated code from its instructions.
    fn generated_layout(&mut self, _target: Target, _frame: &Frame) -> Option<Layout> {
        None
    }

    /// Returns the offset of a goroutine's id in its structure, if the module is Go, says so, and can
    /// be read now.
    fn goid_offset(&mut self, _module: ModuleId) -> Option<u32> {
        None
    }

    /// Attaches to the runtime in a module, given an address and its offset. Returns whether the
    /// module holds one that is supported, or `None` if that is not known yet.
    fn attach_runtime(
        &mut self,
        _target: Target,
        _module: ModuleId,
        _at: (Address, FileOffset),
    ) -> Option<bool> {
        Some(false)
    }

    /// Returns the rule for a frame, if the attached runtime knows better than the native unwinder.
    fn runtime_rule(&mut self, _target: Target, _frame: &Frame, _place: Place) -> Option<Rule> {
        None
    }

    /// Returns the attached runtime's name for the thread that the process knows as `tid`.
    fn runtime_thread_name(&mut self, _target: Target, _tid: u32) -> Option<String> {
        None
    }

    /// Puts the attached runtime's frames among the native ones. An error means that some are
    /// missing.
    fn runtime_frames(
        &mut self,
        _target: Target,
        _stack: &UserStack,
        _native: &[NativeFrame],
        _shown: &mut Vec<Shown>,
    ) -> Result<(), CutReason> {
        Err(CutReason::Runtime)
    }

    /// Starts following a process's JIT code, whose names may be asked for after the process has
    /// gone.
    fn follow_jit(&mut self, process: ProcessId, pid: Pid);

    fn jit_function(&mut self, process: ProcessId, address: Address, ts: Nanos) -> Option<Name>;

    fn kernel_changed(&mut self, _change: KernelChange) {}

    /// Prepares to name the kernel's addresses of the time `ts`. Returns whether any earlier answer of
    /// [`Host::kernel_function`] no longer holds.
    fn advance_kernel(&mut self, _ts: Nanos) -> bool {
        false
    }

    fn kernel_function(&mut self, address: Address) -> Option<KernelFrame>;
}
