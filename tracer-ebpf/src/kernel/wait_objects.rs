//! The state of a search for the object of a wait, and reads of the kernel by plain addresses.

use aya_ebpf::btf_maps::PerCpuArray;
use aya_ebpf::helpers::generated as helpers;
use aya_ebpf::macros::btf_map;
use tracer_common::records::ThreadKey;
use tracer_common::wait_objects::WaitObject;

use super::{Task, X86, clear, read_kernel};

#[btf_map]
static WAKER_STACKS: PerCpuArray<WakerStacks, 1> = PerCpuArray::new();

/// What one CPU knows of the stacks of its wakers.
#[repr(C)]
pub struct WakerStacks {
    /// The thread whose long wait is being ended, or none.
    pub woken: ThreadKey,
    /// The waker whose stack was sent last, with its registers, and when it last woke a thread.
    pub waker: ThreadKey,
    pub site: [u64; 3],
    pub woke_at: u64,
    /// This limits the rate, as the field of that name in `CpuState` does.
    pub next_stack_at: u64,
}

#[inline(always)]
pub fn waker_stacks() -> Option<&'static mut WakerStacks> {
    // SAFETY: only the programs on `sched_waking` use it, in a task and with preemption off.
    WAKER_STACKS.get_ptr_mut(0).map(|state| unsafe { &mut *state })
}

/// All addresses are kept here as numbers, which the verifier neither types nor tracks.
#[repr(C)]
pub struct ObjectSearch {
    pub task: u64,
    /// The task's saved registers, below which its kernel stack begins.
    pub stack_top: u64,
    pub file: u64,
    pub vma: u64,
    /// The user address whose mapping is wanted.
    pub address: u64,
    /// The position of a walk along the kernel stack, a tree or a list, and what it has found.
    pub cursor: u64,
    pub index: u64,
    pub found: u64,
    /// The position of a walk along a path, and the process's root, each as a `mount` and a `dentry`.
    pub at: [u64; 2],
    pub root: [u64; 2],
    /// How many bytes the buffer had before the names.
    pub start: usize,
    pub object: WaitObject,
}

impl ObjectSearch {
    #[inline(always)]
    pub fn begin(&mut self, task: Task) {
        const WORDS: usize = size_of::<WaitObject>() / 8;
        // SAFETY: the object is aligned and sized in words, and zeros are valid in all its fields.
        let words = unsafe { &mut *(&raw mut self.object).cast::<[u64; WORDS]>() };
        words.iter_mut().for_each(clear);
        clear(&mut self.file);
        clear(&mut self.vma);
        let saved = task.registers();
        // SAFETY: references are valid for writes. The compiler must not keep using the pointers.
        unsafe {
            core::ptr::write_volatile(&mut self.task, task.0.address());
            core::ptr::write_volatile(&mut self.stack_top, saved.address());
        }
        let word = |x86: u32, arm64: u32| saved.get::<u64>(if X86 { x86 } else { arm64 });
        self.object.arguments = [word(112, 272), word(104, 8), word(96, 16), word(56, 24)];
        // SAFETY: this emits nothing, and only keeps the compiler from reusing what it stored.
        unsafe { core::arch::asm!("", in("r1") core::ptr::from_mut(self), options(nostack)) };
    }
}

/// Returns the word at a kernel address, or 0. A narrower field is in its low bits.
#[inline(never)]
pub fn kernel_word(address: u64) -> u64 {
    read_kernel(address)
}

/// Fills `to` from a kernel address, or with zeros.
#[inline(always)]
pub fn read_kernel_bytes(to: &mut [u8], address: u64) {
    // SAFETY: the helper writes the size given, and survives any address.
    unsafe {
        helpers::bpf_probe_read_kernel(to.as_mut_ptr().cast(), to.len() as u32, address as _)
    };
}

/// Returns the bytes of some numbers, to be filled.
#[inline(always)]
pub fn bytes_of(numbers: &mut [u32]) -> &mut [u8] {
    // SAFETY: these are the same bytes, and any bytes make valid numbers.
    unsafe { core::slice::from_raw_parts_mut(numbers.as_mut_ptr().cast(), 4 * numbers.len()) }
}

/// Reads a field of the structure at an address. The offset is named by its path in the settings.
macro_rules! word_at {
    ($address:expr, $group:ident.$name:ident) => {
        $crate::kernel::kernel_word(u64::wrapping_add(
            $address,
            $crate::kernel::setting!($group.$name).into(),
        ))
    };
}
pub(crate) use word_at;
