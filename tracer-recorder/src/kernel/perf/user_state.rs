//! The user registers and the stack that end each sample.

use perf_event_open_sys::bindings::*;

use super::{Rate, Sampling};
use crate::records::{STACK_BYTES, UserStack};

const ARM64: bool = cfg!(target_arch = "aarch64");
/// The sampled registers, numbered as in `perf_regs.h`: `x29`, `lr`, `sp` and `pc` on arm64, or
/// `bp`, `sp` and `ip` on x86-64.
const REGISTERS: u64 = if ARM64 { 0b1111 << 29 } else { 0b111 << 6 };
const DEFAULT_RING: std::ops::RangeInclusive<usize> = 1 << 20..=8 << 20;
/// The limit for all CPUs' rings together. The minimum of `DEFAULT_RING` takes precedence over it.
const RINGS_BUDGET: usize = 256 << 20;
const MIN_RING: usize = 256 << 10;

/// Returns attributes that ask for the call chain, and then for what [`parse`] reads.
pub fn attributes() -> perf_event_attr {
    perf_event_attr {
        sample_type: (PERF_SAMPLE_CALLCHAIN | PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER)
            .into(),
        sample_regs_user: REGISTERS,
        sample_stack_user: STACK_BYTES as u32,
        ..Default::default()
    }
}

/// Returns the size of a ring for samples. Unless a size is `asked` for, it holds an eighth of a
/// second of them. Every sample takes `STACK_BYTES` of the ring, however shallow its stack is.
pub fn samples_ring(sampling: Option<&Sampling>, asked: Option<u32>, cpus: usize) -> usize {
    let per_second = sampling.map_or(0, |sampling| match sampling.rate {
        Rate::PerSecond(rate) => (rate as usize).saturating_mul(sampling.events.len()),
        Rate::Period(_) => usize::MAX,
    });
    let enough =
        per_second.saturating_mul(STACK_BYTES / 8).min(RINGS_BUDGET / cpus.next_power_of_two());
    let enough = enough.clamp(*DEFAULT_RING.start(), *DEFAULT_RING.end()).next_power_of_two();
    asked.map_or(enough, |asked| MIN_RING.max(asked as usize))
}

/// Parses the end of a sample. Returns `None` for a kernel thread.
pub fn parse(words: &[u64]) -> Option<UserStack<'_>> {
    let (abi, ip, sp, fp, lr, dump) = match (ARM64, words) {
        (true, &[abi, fp, lr, sp, ip, _size, ref dump @ ..]) => (abi, ip, sp, fp, lr, dump),
        (false, &[abi, fp, sp, ip, _size, ref dump @ ..]) => (abi, ip, sp, fp, 0, dump),
        _ => return None,
    };
    // Beyond the copied bytes, the dump holds whatever was in the ring before. Only 64-bit stacks
    // are unwound.
    let bytes = match dump.split_last() {
        Some((&copied, dump)) if abi == u64::from(PERF_SAMPLE_REGS_ABI_64) => {
            bytemuck::cast_slice(dump).get(..copied as usize)?
        }
        _ => &[],
    };
    Some(UserStack { ip, sp, fp, lr, bytes })
}
