//! The user registers and the stack that end each sample.

use perf_event_open_sys::bindings::*;

use super::{Rate, Sampling};
use crate::records::{MAX_SAMPLE_STACK, UserState};

const ARM64: bool = cfg!(target_arch = "aarch64");
/// The sampled registers, numbered as in `perf_regs.h`: the general ones and the instruction pointer.
const REGISTERS: u64 = if ARM64 { (1 << 33) - 1 } else { 0xff_01ff };
const IP: usize = usize::MAX;
/// The DWARF number of each of x86-64's, in perf's order.
const X86_NUMBERS: [usize; 17] = [0, 3, 2, 1, 4, 5, 6, 7, IP, 8, 9, 10, 11, 12, 13, 14, 15];
const DEFAULT_RING: std::ops::RangeInclusive<usize> = 1 << 20..=8 << 20;
/// The limit for all CPUs' rings together. The minimum of `DEFAULT_RING` takes precedence over it.
const RINGS_BUDGET: usize = 256 << 20;
const MIN_RING: usize = 256 << 10;

/// Returns attributes that ask for the kernel's call chain, and then for what [`parse`] reads.
pub fn attributes() -> perf_event_attr {
    let mut attributes = perf_event_attr {
        sample_type: (PERF_SAMPLE_CALLCHAIN | PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER)
            .into(),
        sample_regs_user: REGISTERS,
        sample_stack_user: MAX_SAMPLE_STACK as u32,
        ..Default::default()
    };
    attributes.set_exclude_callchain_user(1);
    attributes
}

/// Returns the size of a ring for samples. Unless a size is `asked` for, it holds an eighth of a
/// second of them. Every sample takes `MAX_SAMPLE_STACK` of the ring, however shallow its stack is.
pub fn samples_ring(sampling: Option<&Sampling>, asked: Option<u32>, cpus: usize) -> usize {
    let per_second = sampling.map_or(0, |sampling| match sampling.rate {
        Rate::PerSecond(rate) => (rate as usize).saturating_mul(sampling.events.len()),
        Rate::Period(_) => usize::MAX,
    });
    let enough = per_second
        .saturating_mul(MAX_SAMPLE_STACK / 8)
        .min(RINGS_BUDGET / cpus.next_power_of_two());
    let enough = enough.clamp(*DEFAULT_RING.start(), *DEFAULT_RING.end()).next_power_of_two();
    asked.map_or(enough, |asked| MIN_RING.max(asked as usize))
}

/// Parses the end of a sample into `state`, and returns the stack. Returns `None` for a kernel
/// thread.
pub fn parse<'a>(words: &'a [u64], state: &mut UserState) -> Option<&'a [u8]> {
    let (&abi, rest) = words.split_first()?;
    let (registers, rest) = rest.split_at_checked(REGISTERS.count_ones() as usize)?;
    for (index, &value) in registers.iter().enumerate() {
        let number = if ARM64 { index } else { X86_NUMBERS[index] };
        *state.registers.get_mut(number).unwrap_or(&mut state.ip) = value;
    }
    if abi == u64::from(PERF_SAMPLE_REGS_ABI_32) {
        state.flags = UserState::NARROW;
    }
    // Beyond the copied bytes, the dump holds whatever was in the ring before.
    let [_size, dump @ .., copied] = rest else { return None };
    bytemuck::cast_slice(dump).get(..*copied as usize)
}
