//! Safe wrappers for maps, helpers and kernel structures.
//!
//! What makes the code in here sound is the verifier: it proves each access against the running
//! kernel's types before a program may run, and a load through a stale pointer yields 0.

mod alerts;
mod calls;
mod context;
mod counters;
mod maps;
mod stack;
mod task;
mod throttling;

use core::sync::atomic::AtomicU64;

pub use alerts::*;
use aya_ebpf::helpers::generated as helpers;
pub use calls::*;
pub use context::*;
pub use counters::*;
pub use maps::*;
pub use stack::*;
pub use task::*;
pub use throttling::*;
use tracer_common::settings::Settings;

/// The recorder overwrites this before loading.
#[unsafe(no_mangle)]
// SAFETY: all fields are integers.
pub static SETTINGS: Settings = unsafe { core::mem::zeroed() };

/// Reads a field of [`Settings`].
macro_rules! setting {
    ($($path:tt)+) => {
        $crate::kernel::opaque(&$crate::kernel::SETTINGS.$($path)+)
    };
}
pub(crate) use setting;

/// Reads a value that the compiler must not believe it knows.
#[inline(always)]
pub fn opaque<T: Copy>(value: &T) -> T {
    // SAFETY: a reference is valid for reads.
    unsafe { core::ptr::read_volatile(value) }
}

#[inline(always)]
pub fn now() -> u64 {
    // SAFETY: the helper has no preconditions.
    unsafe { helpers::bpf_ktime_get_ns() }
}

#[inline(always)]
pub fn this_cpu() -> u32 {
    // SAFETY: the helper has no preconditions.
    unsafe { helpers::bpf_get_smp_processor_id() }
}

/// Relaxed loads and stores, which the BPF backend does not offer for atomics.
pub trait SharedWord {
    fn read(&self) -> u64;
    fn write(&self, value: u64);
}

impl SharedWord for AtomicU64 {
    #[inline(always)]
    fn read(&self) -> u64 {
        // SAFETY: an aligned word is loaded whole.
        unsafe { self.as_ptr().read_volatile() }
    }

    #[inline(always)]
    fn write(&self, value: u64) {
        // SAFETY: an aligned word is stored whole.
        unsafe { self.as_ptr().write_volatile(value) }
    }
}

/// Adds one, atomically: programs interrupt each other even on one CPU.
#[inline(always)]
pub fn increment(counter: &AtomicU64) {
    use core::intrinsics::{AtomicOrdering, atomic_xadd};
    // SAFETY: the pointer comes from a reference to an atomic.
    unsafe { atomic_xadd::<u64, u64, { AtomicOrdering::Relaxed }>(counter.as_ptr(), 1) };
}

/// A store that no earlier or later access passes.
#[inline(always)]
pub fn publish(word: &AtomicU64, value: u64) {
    use core::intrinsics::{AtomicOrdering, atomic_xchg};
    // SAFETY: the pointer comes from a reference to an atomic.
    unsafe { atomic_xchg::<u64, { AtomicOrdering::SeqCst }>(word.as_ptr(), value) };
}

/// A pointer to a kernel structure whose type the verifier knows.
#[derive(Clone, Copy)]
pub struct Object(*const u8);

impl Object {
    /// `offset` must be a constant to the verifier, as settings are.
    #[inline(always)]
    pub fn get<T: Copy>(self, offset: u32) -> T {
        // SAFETY: the verifier checks that the structure has such a field.
        unsafe { core::ptr::read_volatile(self.0.wrapping_add(offset as usize).cast()) }
    }

    #[inline(always)]
    pub fn follow(self, offset: u32) -> Self {
        Self(self.get(offset))
    }

    #[inline(always)]
    pub fn bit(self, bit_offset: u32) -> bool {
        self.get::<u8>(bit_offset / 8) >> (bit_offset % 8) & 1 != 0
    }

    #[inline(always)]
    pub fn address(self) -> u64 {
        self.0 as u64
    }

    #[inline(always)]
    pub fn is_null(self) -> bool {
        self.0.is_null()
    }
}

/// Reads where a direct load is not allowed; 0 on a fault. Only if `read_kernel` is set.
#[inline(always)]
pub fn read_kernel<T: Copy + Default>(address: u64) -> T {
    let mut value = T::default();
    // SAFETY: the helper writes at most the size given, and survives any address.
    unsafe {
        helpers::bpf_probe_read_kernel((&raw mut value).cast(), size_of::<T>() as u32, address as _)
    };
    value
}

/// Copies a string and returns its length with the NUL; 0 on a fault. Only if `read_kernel` is set.
#[inline(always)]
pub fn read_kernel_string(to: &mut [u8], address: u64) -> usize {
    // SAFETY: as in `read_kernel`.
    let len = unsafe {
        helpers::bpf_probe_read_kernel_str(to.as_mut_ptr().cast(), to.len() as u32, address as _)
    };
    len.max(0) as usize
}

/// As [`read_kernel_string`], from the current process.
#[inline(always)]
pub fn read_user_string(to: &mut [u8], address: u64) -> usize {
    // SAFETY: as in `read_kernel`.
    let len = unsafe {
        helpers::bpf_probe_read_user_str(to.as_mut_ptr().cast(), to.len() as u32, address as _)
    };
    len.max(0) as usize
}

#[inline(always)]
pub fn read_user(to: &mut [u8], address: u64) -> bool {
    // SAFETY: as in `read_kernel`.
    unsafe {
        helpers::bpf_probe_read_user(to.as_mut_ptr().cast(), to.len() as u32, address as _) == 0
    }
}

/// At most `LIMIT`, in a way that the verifier can follow. It cannot see what the compiler infers,
/// and loses a bound that was checked on a copy of the register.
#[inline(always)]
pub fn at_most<const LIMIT: usize>(mut value: usize) -> usize {
    // SAFETY: touches one register, and the assertion restates what the instructions do.
    unsafe {
        core::arch::asm!(
            "if {value} <= {limit} goto +1",
            "{value} = {limit}",
            value = inout(reg) value,
            limit = const LIMIT,
            options(nomem, nostack),
        );
        core::hint::assert_unchecked(value <= LIMIT);
    }
    value
}

/// The bytes of a record, for a helper to copy.
#[derive(Clone, Copy)]
pub struct Bytes {
    data: *const u8,
    pub len: usize,
}

impl Bytes {
    #[inline(always)]
    pub fn of<T>(record: &T) -> Self {
        Self::prefix(record, size_of::<T>())
    }

    /// The verifier checks that `len` stays within the record.
    #[inline(always)]
    pub fn prefix<T>(record: &T, len: usize) -> Self {
        Self { data: (record as *const T).cast(), len }
    }
}
