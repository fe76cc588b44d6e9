//! Access to words that other CPUs, other programs or the recorder also use.

use core::sync::atomic::AtomicU64;

/// Relaxed loads and stores, which the BPF backend does not offer for atomics. They are volatile,
/// so the compiler keeps them in order with each other, but an arm64 CPU may still reorder them.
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

/// Adds one atomically, because programs interrupt each other even on one CPU. It orders no other
/// access.
#[inline(always)]
pub fn increment(counter: &AtomicU64) {
    use core::intrinsics::{AtomicOrdering, atomic_xadd};
    // SAFETY: the pointer comes from a reference to an atomic.
    unsafe { atomic_xadd::<u64, u64, { AtomicOrdering::Relaxed }>(counter.as_ptr(), 1) };
}

/// Stores a value so that no earlier or later access is reordered past the store. The kernel
/// compiles the exchange to `xchg` on x86-64, and on arm64 to `swpal` or to an exclusive pair with
/// a full barrier.
#[inline(always)]
pub fn publish(word: &AtomicU64, value: u64) {
    exchange(word, value);
}

/// Works like [`publish`], and returns the word's earlier value.
#[inline(always)]
pub fn exchange(word: &AtomicU64, value: u64) -> u64 {
    use core::intrinsics::{AtomicOrdering, atomic_xchg};
    // SAFETY: the pointer comes from a reference to an atomic.
    unsafe { atomic_xchg::<u64, { AtomicOrdering::SeqCst }>(word.as_ptr(), value) }
}

/// Keeps the compiler from moving loads and stores past this point. It does not order them in the
/// CPU.
#[inline(always)]
pub fn barrier() {
    // SAFETY: the block contains no instruction.
    unsafe { core::arch::asm!("", options(nostack)) };
}
