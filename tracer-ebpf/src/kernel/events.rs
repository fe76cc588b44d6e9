//! The maps and helpers of the programs for events, and for calls in the kernel.

use core::ffi::c_void;
use core::sync::atomic::AtomicU64;

use aya_ebpf::bindings::BPF_F_NO_PREALLOC;
use aya_ebpf::btf_maps::{Array, HashMap, PerCpuArray};
use aya_ebpf::helpers::generated as helpers;
use aya_ebpf::macros::btf_map;
use tracer_common::events::{EventCounts, MAX_ENTRY, OomKill, TracepointCookie, TracepointHit};
use tracer_common::records::{MAX_CGROUP_PATH, ThreadKey};

use super::maps::{MMAPABLE, TaskStorage};
use super::{Object, Socket, Task, at_most, exchange, this_cpu};
use crate::storage::{CallBuffer, Counted};

#[btf_map]
static EVENT_COUNTS: Array<EventCounts, 1, MMAPABLE> = Array::new();

/// The TCP sockets of the scope by their addresses in memory. Socket storage would not do, since an
/// iterator over open files may not create any.
#[btf_map]
static OWNED_SOCKETS: SocketMap = HashMap::new();

/// Those that listen or are connected, by a hash of their endpoints.
#[btf_map]
static CONNECTIONS: SocketMap = HashMap::new();

type SocketMap = HashMap<u64, OwnedSocket, { 1 << 17 }, { BPF_F_NO_PREALLOC as usize }>;

#[btf_map]
static OOM_BUFFERS: PerCpuArray<OomBuffer, 1> = PerCpuArray::new();

#[btf_map]
static TRACEPOINT_BUFFERS: PerCpuArray<TracepointBuffer, 1> = PerCpuArray::new();

#[btf_map]
static FUNCTION_BUFFERS: PerCpuArray<KernelCall, 1> = PerCpuArray::new();

#[btf_map]
static SYSCALLS: TaskStorage<KernelCall> = TaskStorage::new();

#[repr(C)]
pub struct OwnedSocket {
    pub address: u64,
    /// The hash is 0 while the socket connects.
    pub hash: u64,
    /// The thread that connected it or listened for it, or that had it open at the start.
    pub owner: ThreadKey,
    pub _pad: u32,
}

/// A kill by the kernel, which may turn out to be for lack of memory.
#[repr(C)]
pub struct OomBuffer {
    /// The global thread ids of the victim, or 0, and of the thread that sent the signal.
    pub victim: u32,
    pub sender: u32,
    /// The cgroup or the `kernfs_node` that a walk has reached.
    pub at: u64,
    /// The memory cgroup with the least room so far, or 0, and that room in pages.
    pub fullest: u64,
    pub room: u64,
    pub path_len: usize,
    pub record: OomKill,
    /// The path has spare space for one more name.
    pub path: [u8; MAX_CGROUP_PATH + 256],
}

#[repr(C)]
pub struct TracepointBuffer {
    pub taken: AtomicU64,
    /// The context is stored here and read back, after which the verifier treats it as a number.
    pub address: u64,
    pub hit: TracepointHit,
    entry: [u8; MAX_ENTRY],
}

/// The record of a call in the kernel. It begins as zeros.
#[repr(C)]
pub struct KernelCall {
    /// For a CPU's buffer, whether a program is using it. For a thread's, one of the constants below.
    pub state: AtomicU64,
    /// A string could not be read at the entry.
    pub lacks_text: u64,
    /// This stays zero, and stands in for the totals of a thread that has none.
    pub uncounted: Counted,
    pub record: CallBuffer,
}

impl KernelCall {
    pub const IDLE: u64 = 0;
    pub const SENT: u64 = 1;
    pub const HELD: u64 = 2;
}

#[inline(always)]
pub fn event_counts() -> Option<&'static EventCounts> {
    EVENT_COUNTS.get(this_cpu())
}

#[inline(always)]
pub fn oom_buffer() -> Option<&'static mut OomBuffer> {
    // SAFETY: the kernel never nests the program for signals in itself. If it interrupts the one that
    // sends the record, only the values are wrong.
    OOM_BUFFERS.get_ptr_mut(0).map(|buffer| unsafe { &mut *buffer })
}

/// Returns the CPU's buffer unless it is in use. The caller must clear `taken`.
#[inline(always)]
pub fn take_tracepoint_buffer() -> Option<&'static mut TracepointBuffer> {
    // SAFETY: a program touches nothing but `taken` until it has taken the buffer.
    let buffer = unsafe { &mut *TRACEPOINT_BUFFERS.get_ptr_mut(0)? };
    (exchange(&buffer.taken, 1) == 0).then_some(buffer)
}

/// Works like [`take_tracepoint_buffer`]. The caller must clear `state`.
#[inline(always)]
pub fn take_function_buffer() -> Option<&'static mut KernelCall> {
    // SAFETY: as above.
    let buffer = unsafe { &mut *FUNCTION_BUFFERS.get_ptr_mut(0)? };
    (exchange(&buffer.state, 1) == 0).then_some(buffer)
}

#[inline(always)]
pub fn syscall_of(task: Task, create: bool) -> Option<&'static mut KernelCall> {
    // SAFETY: only the task's own system calls change it, and a scan validates what it has read.
    unsafe { SYSCALLS.of(task, create) }
}

impl TracepointBuffer {
    /// Copies the start of the entry at `address`, and returns its length.
    #[inline(always)]
    pub fn copy_entry(&mut self, len: usize) -> usize {
        let (to, len) = (self.entry.as_mut_ptr().cast(), at_most::<MAX_ENTRY>(len));
        let from = super::read_opaque(&self.address);
        // SAFETY: the helper writes at most the size given, and survives any address.
        unsafe { helpers::bpf_probe_read_kernel(to, len as u32, from as _) };
        len
    }
}

impl OwnedSocket {
    #[inline(always)]
    pub fn of(socket: Socket) -> Option<&'static Self> {
        // SAFETY: an entry's memory outlives the run of a program that has found it.
        unsafe { OWNED_SOCKETS.get(socket.0.address()) }
    }

    #[inline(always)]
    pub fn with_hash(hash: u64) -> Option<&'static Self> {
        // SAFETY: as above.
        unsafe { CONNECTIONS.get(hash) }
    }

    /// Returns false if a map is full.
    #[inline(always)]
    pub fn add(&self) -> bool {
        OWNED_SOCKETS.insert(self.address, self, 0).is_ok()
            && (self.hash == 0 || CONNECTIONS.insert(self.hash, self, 0).is_ok())
    }

    /// A later listener on the same port keeps its place.
    #[inline(always)]
    pub fn remove(&self) {
        let (address, hash) = (self.address, self.hash);
        if Self::with_hash(hash).is_some_and(|listed| listed.address == address) {
            let _ = CONNECTIONS.remove(hash);
        }
        let _ = OWNED_SOCKETS.remove(address);
    }
}

/// Returns the task and the socket of one step of an iterator over open files.
///
/// # Safety
/// `ctx` is a `bpf_iter__task_file`: the output, a task or null, a descriptor, and a file or null.
#[inline(always)]
pub unsafe fn open_socket(ctx: *mut c_void) -> Option<(Task, Socket)> {
    let ctx = Object(ctx.cast());
    let task = ctx.follow(8);
    if task.is_null() {
        return None;
    }
    let file = ctx.follow(24);
    if file.is_null() {
        return None;
    }
    // SAFETY: the pointer is a file.
    let socket = Object(unsafe { helpers::bpf_sock_from_file(file.0 as _) }.cast());
    if socket.is_null() {
        return None;
    }
    Some((Task(task), Socket::of(socket)?))
}

#[inline(always)]
fn cookie(ctx: Object) -> u64 {
    // SAFETY: the verifier checks that the pointer is the program's context.
    unsafe { helpers::bpf_get_attach_cookie(ctx.0 as _) }
}

#[inline(always)]
pub fn tracepoint_cookie(ctx: Object) -> TracepointCookie {
    // SAFETY: any bits are a cookie.
    unsafe { core::mem::transmute(cookie(ctx)) }
}

/// The context of an fentry or fexit program that can be loaded for any function.
#[derive(Clone, Copy)]
pub struct Function(pub Object);

impl Function {
    #[inline(always)]
    pub fn id(self) -> u16 {
        cookie(self.0) as u16
    }

    /// Returns false if the function has no such argument.
    #[inline(always)]
    pub fn read_argument(self, index: usize, to: &mut u64) -> bool {
        // SAFETY: the helper writes one word.
        unsafe { helpers::bpf_get_func_arg(self.0.0 as _, index as u32, to) == 0 }
    }

    #[inline(always)]
    pub fn read_result(self, to: &mut u64) {
        // SAFETY: the helper writes one word.
        unsafe { helpers::bpf_get_func_ret(self.0.0 as _, to) };
    }
}
