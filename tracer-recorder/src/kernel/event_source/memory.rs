//! Attaches the eBPF programs that observe memory stalls, and the time that is taken from runs.

use anyhow::{Result, ensure};
use tracer_common::settings::ABSENT;
use tracer_common::taken::measured;

use super::EventSource;
use crate::kernel::OptionalFeature;
use crate::kernel::features::tried;

impl EventSource {
    /// The program for the end of anything is attached before that for its beginning, so that
    /// nothing is timed whose end could be missed.
    pub(super) fn attach_taken_time(&mut self) {
        let (interrupts, stalls) = (self.attach_interrupts(), self.attach_memory_stalls());
        self.features.insert(OptionalFeature::InterruptTime, tried(&interrupts));
        self.features.insert(OptionalFeature::MemoryStalls, tried(&stalls));
        if self.memory.rq_steal != ABSENT && has_stolen_time() {
            self.measured |= measured::STEAL;
        }
    }

    pub fn measured(&self) -> u8 {
        self.measured
    }

    fn has(&self, feature: OptionalFeature) -> bool {
        self.features.get(&feature) == Some(&Ok(()))
    }

    fn attach_interrupts(&mut self) -> Result<()> {
        // Without them, the delivery of a thread's own packets would pass for an interruption.
        ensure!(self.has(OptionalFeature::PacketSenders), "the senders of packets are missing");
        // There a handler can be preempted, and mostly has a thread of its own, with its own runs.
        if rustix::system::uname().version().to_string_lossy().contains("PREEMPT_RT") {
            return Ok(());
        }
        for name in ["softirq_exit", "irq_handler_exit", "irq_handler_entry"] {
            self.programs.attach(name)?;
        }
        self.measured |= measured::IRQ;
        Ok(())
    }

    fn attach_memory_stalls(&mut self) -> Result<()> {
        ensure!(self.has(OptionalFeature::KernelReads), "the kernel refuses bpf_probe_read_kernel");
        let scopes = ["direct", "memcg"];
        for scope in &scopes[..if self.memory.css_set_memory == ABSENT { 1 } else { 2 }] {
            for name in ["end", "begin"].map(|edge| format!("{scope}_reclaim_{edge}")) {
                self.programs.attach_to(&name, &format!("mm_vmscan_{name}"))?;
            }
        }
        self.measured |= measured::RECLAIM;
        self.programs.attach("balance_dirty_pages")?;
        ensure!(self.memory.bio_operation != ABSENT, "the kernel's page cache is of another kind");
        self.programs.attach_to("page_reads", "block_bio_queue")
    }
}

/// Returns whether a hypervisor has ever reported stolen time. Many never do.
fn has_stolen_time() -> bool {
    let stat = std::fs::read_to_string("/proc/stat").unwrap_or_default();
    stat.split_whitespace().nth(8).is_some_and(|ticks| ticks != "0")
}
