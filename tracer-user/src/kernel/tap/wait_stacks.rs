//! Taking the stacks of waits, in the best way that the kernel allows.

use std::sync::atomic::Ordering::Relaxed;

use anyhow::Result;

use super::Tap;
use crate::kernel::features::tried;
use crate::kernel::{Need, clock};
use crate::records::{Skipped, Switchable, class};

/// The compiler decides which of these the kernel has.
const AFTER_SWITCH: [&str; 2] = ["finish_task_switch.isra.0", "finish_task_switch"];

impl Tap {
    pub(super) fn attach_wait_stacks(&mut self, has_tracepoint: bool) {
        let on_resume = if has_tracepoint {
            self.programs.attach("sched_exit_tp")
        } else {
            self.programs.attach_kprobe("finish_task_switch", &AFTER_SWITCH)
        };
        self.handle.shared.control().stacks_on_leaving.store(on_resume.is_err().into(), Relaxed);
        self.features.insert(Need::WaitStacks, tried(&on_resume));
        let last = self.programs.load_iterator("last_wait_stacks");
        self.features.insert(Need::LastWaitStacks, tried(&last));
    }

    /// For the threads that are still waiting at the end of a trace.
    pub(super) fn take_last_wait_stacks(&mut self) -> Result<()> {
        let wanted = self.on.has(Switchable::WaitStacks) && self.on.has(Switchable::Sched);
        if wanted && self.features.get(&Need::LastWaitStacks) == Some(&Ok(())) {
            self.programs.iterate("last_wait_stacks", Some(&mut self.own))?;
        }
        Ok(())
    }

    pub(super) fn report_stacks_over_rate(&mut self) {
        for (cpu, state) in (0..).zip(self.handle.shared.cpus()) {
            let lost = state.stacks_over_rate.swap(0, Relaxed);
            if lost > 0 {
                let time = self.last_tick..clock::now();
                self.own.push(&Skipped::new(
                    class::WAIT_STACKS,
                    Skipped::OVER_RATE,
                    cpu,
                    time,
                    lost,
                ));
            }
        }
    }
}
