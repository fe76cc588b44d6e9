//! Lets the eBPF programs measure their own time, for `--max-overhead`. The kernel's BPF statistics
//! would slow down every eBPF program on the host.

use tracer_common::records::class;

use crate::kernel::{self, SharedWord};

/// One in this many runs of the scheduler's programs is timed. The number is prime, because their
/// runs come in repeating patterns.
const STRIDE: u64 = 17;
/// The maximum nanoseconds that one run counts for. A run that took longer was preempted, by the
/// kernel or by the hypervisor.
const MAX_RUN: u64 = 100_000;

/// Times `$work`. It is a macro because a function with a closure would add a frame to the deepest
/// chain of calls.
macro_rules! timed {
    ($class:expr, $work:expr) => {{
        if $crate::kernel::setting!(metered) != 0 {
            $crate::self_timing::begin($class);
        }
        $work;
        if $crate::kernel::setting!(metered) != 0 {
            $crate::self_timing::end($class);
        }
    }};
}
pub(crate) use timed;

#[inline(never)]
pub fn begin(class: u8) {
    let Some(cpu) = kernel::cpu_state(kernel::this_cpu()) else { return };
    if class == class::SCHED {
        let untimed = cpu.untimed.read();
        cpu.untimed.write(if untimed == 0 { STRIDE - 1 } else { untimed - 1 });
        if untimed != 0 {
            return;
        }
    }
    if let Some(since) = cpu.timed_since.get(usize::from(class)) {
        since.write(kernel::now());
    }
}

#[inline(never)]
pub fn end(class: u8) {
    let (Some(cpu), index) = (kernel::cpu_state(kernel::this_cpu()), usize::from(class)) else {
        return;
    };
    if let (Some(since), Some(spent)) = (cpu.timed_since.get(index), cpu.spent.get(index))
        && since.read() != 0
    {
        let stride = if class == class::SCHED { STRIDE } else { 1 };
        spent.write(spent.read() + kernel::now().wrapping_sub(since.read()).min(MAX_RUN) * stride);
        since.write(0);
    }
}
