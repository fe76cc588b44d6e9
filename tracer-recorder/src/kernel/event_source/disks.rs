//! Attaches the eBPF programs for disks.

use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Result, ensure};
use tracer_common::disks::{DiskLayout, LINGER};

use super::EventSource;
use crate::kernel::features::tried;
use crate::kernel::{OptionalFeature, Refusal, clock};
use crate::records::{Skipped, class};

/// The program that writes the records comes last, so that it finds what the others have noted.
pub(super) const PROGRAMS: [&str; 5] = [
    "block_bio_queue",
    "writeback_dirty_folio",
    "block_split",
    "block_rq_issue",
    "block_rq_complete",
];

pub(super) struct Disks {
    layout: DiskLayout,
    /// How many of [`PROGRAMS`] are attached.
    attached: usize,
    /// The misses that have been reported.
    misses: u64,
}

impl Disks {
    pub(super) fn new(layout: DiskLayout) -> Self {
        Self { layout, attached: 0, misses: 0 }
    }
}

impl EventSource {
    pub(super) fn attach_disks(&mut self) -> Result<()> {
        let attached = tried(&self.attach_disk_programs());
        self.features.insert(OptionalFeature::Disks, attached.clone());
        attached.map_err(|cause| Refusal::missing(OptionalFeature::Disks, cause))?;
        let limits = (self.disks.layout.limits.is_known != 0).then_some(());
        let limits = limits.ok_or_else(|| "the kernel does not show its I/O limits".into());
        self.features.insert(OptionalFeature::DiskLimits, limits);
        Ok(())
    }

    fn attach_disk_programs(&mut self) -> Result<()> {
        ensure!(self.disks.layout.requests.is_known != 0, "the kernel does not show its requests");
        for name in &PROGRAMS[self.disks.attached..] {
            self.programs.attach(name)?;
            self.disks.attached += 1;
        }
        Ok(())
    }

    /// Reports the requests for which the kernel skipped the last program, as it does if one
    /// completion interrupts another. A request that the others missed has a row with no cause.
    pub(super) fn report_disk_misses(&mut self) {
        let Some(total) = self.programs.misses("block_rq_complete") else { return };
        let lost = total.saturating_sub(std::mem::replace(&mut self.disks.misses, total));
        // The count is of the whole host's requests, which only matter while the scope uses a disk.
        let used_at = self.handle.shared.control().disk_used_at.load(Relaxed);
        if lost > 0 && used_at != 0 && used_at + LINGER >= self.last_tick {
            let (why, time) = (Skipped::BY_KERNEL, self.last_tick..clock::now());
            self.synthetic.push(&Skipped::new(class::DISK, why, Skipped::ALL_CPUS, time, lost));
        }
    }
}
