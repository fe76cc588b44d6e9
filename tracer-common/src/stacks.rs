//! The record that carries a thread's stacks, for a wait, a sample or a long call.

use bytemuck::{Pod, Zeroable};

use crate::records::ThreadKey;
use crate::seen_task::SeenTask;

/// How many bytes above the stack pointer are copied for a sample. A whole perf record must fit in
/// 64 KiB.
pub const MAX_SAMPLE_STACK: usize = 60 << 10;
/// The same for a wait.
pub const MAX_WAIT_STACK: usize = 24 << 10;
/// How many bytes may follow a sample's record in all.
pub const MAX_SAMPLE_BYTES: usize = 76 << 10;
/// The same for a wait. One step of a task iterator can write only 32 KiB.
pub const MAX_WAIT_BYTES: usize = 31 << 10;
pub const MAX_WAIT_KERNEL_FRAMES: usize = 64;
/// This is the kernel's default for `perf_event_max_stack`.
pub const MAX_SAMPLE_KERNEL_FRAMES: usize = 127;
/// The maximum number of bytes of the process's title, which is its first argument.
pub const MAX_TITLE: usize = 255;

/// A thread's stacks. Six parts follow the record: a wait's object comes after the kernel's frames,
/// and the others are in the order of their lengths here.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct StackRecord {
    pub ts: u64,
    pub kind: u8,
    /// For a sample, an index into the list of sampled events.
    pub event: u8,
    /// A [`crate::wait_objects::WaitObject`] with its names. The length is a multiple of 8.
    pub object_len: u16,
    /// A sample has no key, since perf knows a thread only by its id.
    pub key: ThreadKey,
    pub period: u64,
    pub tid: u32,
    /// The kernel's frames, leaf first.
    pub kernel_len: u32,
    /// What was read of a runtime's own structures. The length is a multiple of 8.
    pub runtime_len: u32,
    /// The user's memory from [`UserState::second_stack`] upwards.
    pub second_len: u32,
    /// The user's memory from the stack pointer upwards.
    pub stack_len: u32,
    pub title_len: u32,
    pub user: UserState,
}

/// A thread's state in user mode. It is all zeros for a kernel thread.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct UserState {
    pub ip: u64,
    /// The general registers, by their 64-bit DWARF numbers. x86-64 has only 16.
    pub registers: [u64; 32],
    /// Where the copy of another stack that holds some of the callers begins, or 0.
    pub second_stack: u64,
    pub go: GoState,
    pub task: SeenTask,
    /// The [`crate::runtimes::RuntimeSettings::tag`] by which the runtime's structures were read,
    /// or 0.
    pub runtime_tag: u32,
    /// Any of the constants below.
    pub flags: u32,
}

impl UserState {
    /// The thread runs 32-bit code.
    pub const NARROW: u32 = 1;
    /// The byte before `ip` is a breakpoint. The kernel may be about to set `ip` back to it.
    pub const AFTER_BREAKPOINT: u32 = 2;
}

/// Where a thread of a Go program left the stack that it is not running on.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct GoState {
    /// If the thread is on its system stack, this is the address of its goroutine, and the next
    /// three are that goroutine's saved registers. Otherwise it is 0.
    pub goroutine: u64,
    pub sp: u64,
    pub ip: u64,
    pub lr: u64,
    /// The saved pointer of the system stack, or 0. If C code has called the goroutine, its frames
    /// lie above that.
    pub system_sp: u64,
}
