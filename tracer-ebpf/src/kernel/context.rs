//! The contexts that the kernel passes to each kind of program.

use core::ffi::c_void;

use aya_ebpf::EbpfContext;
use aya_ebpf::helpers::generated as helpers;
use aya_ebpf::programs::BtfTracePointContext;

use super::{Bytes, Object, Task, X86};

/// Returns the raw context, for a helper that takes it.
#[inline(always)]
pub fn context(ctx: &impl EbpfContext) -> Object {
    Object(ctx.as_ptr().cast())
}

/// A tracepoint's arguments. Each is read only when it is asked for, because their number can
/// differ between kernels.
pub trait Arguments {
    fn scalar(&self, index: u32) -> u64;
    fn object(&self, index: u32) -> Object;

    #[inline(always)]
    fn task(&self, index: u32) -> Task {
        Task(self.object(index))
    }
}

impl Arguments for BtfTracePointContext {
    #[inline(always)]
    fn scalar(&self, index: u32) -> u64 {
        context(self).get(index * 8)
    }

    #[inline(always)]
    fn object(&self, index: u32) -> Object {
        context(self).follow(index * 8)
    }
}

/// The context of a program that filters a perf event's samples.
#[derive(Clone, Copy)]
pub struct Overflow(pub Object);

impl Overflow {
    /// # Safety
    /// `ctx` is a `bpf_perf_event_data`.
    #[inline(always)]
    pub unsafe fn new(ctx: *mut c_void) -> Self {
        Self(Object(ctx.cast()))
    }

    /// The period follows the registers.
    #[inline(always)]
    pub fn period(self) -> u64 {
        self.0.get(if X86 { 168 } else { 272 })
    }

    /// Returns the event's index in the list of sampled events, which the recorder gave as the
    /// link's cookie.
    #[inline(always)]
    pub fn event(self) -> u8 {
        // SAFETY: the pointer is the program's context.
        unsafe { helpers::bpf_get_attach_cookie(self.0.0 as _) as u8 }
    }
}

/// One step of a task iterator.
#[derive(Clone, Copy)]
pub struct Iteration {
    pub task: Task,
    output: Object,
}

impl Iteration {
    /// # Safety
    /// `ctx` is a `bpf_iter__task`: a pointer to the output's pointer, then a task or null.
    #[inline(always)]
    pub unsafe fn new(ctx: *mut c_void) -> Option<Self> {
        let ctx = Object(ctx.cast());
        let task = ctx.follow(8);
        (!task.is_null()).then(|| Self { task: Task(task), output: ctx.follow(0).follow(0) })
    }

    /// Writes a record after its length. If that fails, the kernel discards all of this step's
    /// output and repeats the step.
    #[inline(always)]
    pub fn write(self, record: Bytes) -> bool {
        let len = record.len as u64;
        // SAFETY: the verifier checks both buffers.
        unsafe {
            helpers::bpf_seq_write(self.output.0 as _, (&raw const len).cast(), 8);
            helpers::bpf_seq_write(self.output.0 as _, record.data.cast(), record.len as u32) == 0
        }
    }
}
