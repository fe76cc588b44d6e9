//! The programs' account of their own time. The kernel's would slow down every program on the host.

use tracer_common::records::class;

use crate::kernel::{self, SharedWord, setting};

/// One in so many runs of the scheduler's programs is timed. It is prime, as they come in patterns.
const STRIDE: u64 = 17;
/// Nanoseconds. A run that took longer was preempted, by the kernel or by the hypervisor.
const LONGEST: u64 = 100_000;

#[inline(always)]
pub fn timed(class: u8, work: impl FnOnce()) {
    let began = if setting!(metered) == 0 { 0 } else { begin(class) };
    work();
    if began != 0 {
        end(class, began);
    }
}

#[inline(always)]
fn begin(class: u8) -> u64 {
    if class == class::SCHED {
        let Some(cpu) = kernel::cpu_state(kernel::this_cpu()) else { return 0 };
        let untimed = cpu.untimed.read();
        cpu.untimed.write(if untimed == 0 { STRIDE - 1 } else { untimed - 1 });
        if untimed != 0 {
            return 0;
        }
    }
    kernel::now()
}

#[inline(always)]
fn end(class: u8, began: u64) {
    let stride = if class == class::SCHED { STRIDE } else { 1 };
    let dur = kernel::now().wrapping_sub(began).min(LONGEST) * stride;
    if let Some(cpu) = kernel::cpu_state(kernel::this_cpu()) {
        let spent = &cpu.spent[usize::from(class)];
        spent.write(spent.read() + dur);
    }
}
