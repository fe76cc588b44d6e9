//! Ways to make the compiler emit code that the verifier can follow.

use core::ffi::c_void;

use aya_ebpf::helpers::generated as helpers;

/// Reads a value from memory even if the compiler believes that it knows the value.
#[inline(always)]
pub fn read_opaque<T: Copy>(value: &T) -> T {
    // SAFETY: a reference is valid for reads.
    unsafe { core::ptr::read_volatile(value) }
}

/// Stores zero by itself. The compiler would merge several such stores into a call of `memset`, whose
/// loop the verifier follows byte by byte.
#[inline(always)]
pub fn clear<T: Default>(value: &mut T) {
    // SAFETY: a reference is valid for writes.
    unsafe { core::ptr::write_volatile(value, T::default()) }
}

/// Clamps the value to `LIMIT` in a way that the verifier can follow. The verifier cannot see what
/// the compiler infers, and it loses a bound that was checked on a copy of the register.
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

/// Returns the first `len` bytes, or all if there are fewer. It works like [`at_most`], for a
/// length that only the verifier knows to be constant.
#[inline(always)]
pub fn up_to(bytes: &mut [u8], mut len: usize) -> &mut [u8] {
    // SAFETY: touches one register, which then is at most the length.
    unsafe {
        core::arch::asm!(
            "if {len} <= {limit} goto +1",
            "{len} = {limit}",
            len = inout(reg) len,
            limit = in(reg) bytes.len(),
            options(nomem, nostack),
        );
        bytes.get_unchecked_mut(..len)
    }
}

/// Calls `step` until it returns false, at most `times`. The verifier does not unroll this loop.
#[inline(always)]
pub fn repeat<F: FnMut() -> bool>(times: usize, mut step: F) {
    extern "C" fn call<F: FnMut() -> bool>(_: u64, step: &mut F) -> u64 {
        at_most::<1>((!step()).into()) as u64
    }
    // SAFETY: the helper passes the context on to the function, and keeps neither.
    unsafe { helpers::bpf_loop(times as u32, call::<F> as *mut c_void, (&raw mut step).cast(), 0) };
}
