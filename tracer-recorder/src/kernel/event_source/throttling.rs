//! Attaches the eBPF programs that observe CPU quotas.

use anyhow::{Result, ensure};
use tracer_common::throttling::style;

use super::EventSource;
use crate::kernel::OptionalFeature;
use crate::kernel::features::tried;

impl EventSource {
    /// This is called before the other programs are attached, so that these can calibrate the
    /// scheduler's clock from the ticks in the meantime.
    pub(super) fn attach_throttling(&mut self, style: u32) {
        let attached = self.attach_quota_programs(style);
        self.features.insert(OptionalFeature::Throttling, tried(&attached));
    }

    fn attach_quota_programs(&mut self, style: u32) -> Result<()> {
        ensure!(style != style::UNSEEN, "the kernel does not show its CPU quotas");
        self.programs.attach_to("quota_timer_ends", "hrtimer_expire_exit")?;
        self.programs.attach_to("quota_timer_begins", "hrtimer_expire_entry")?;
        if style != style::TASKS {
            self.programs.attach("sched_wakeup_new")?;
        }
        Ok(())
    }

    pub fn sees_throttling(&self) -> bool {
        self.features.get(&OptionalFeature::Throttling) == Some(&Ok(()))
    }
}
