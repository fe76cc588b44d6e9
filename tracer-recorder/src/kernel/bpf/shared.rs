//! The recorder's side of the memory that it shares with the programs.

use std::io;
use std::os::fd::BorrowedFd;
use std::sync::atomic::Ordering::Relaxed;

use tracer_common::shared::{Control, CpuState, SwitchSlot};

use crate::kernel::mapping::Mapping;

pub struct Shared {
    control: Mapping,
    cpus: Mapping,
    pub(super) switch_rings: Mapping,
}

impl Shared {
    pub fn map(
        [control, cpus, switch_rings]: [BorrowedFd; 3],
        cpu_count: usize,
        slots: usize,
    ) -> io::Result<Self> {
        Ok(Self {
            control: Mapping::new(control, 0, size_of::<Control>(), true)?,
            cpus: Mapping::new(cpus, 0, cpu_count * size_of::<CpuState>(), true)?,
            switch_rings: Mapping::new(switch_rings, 0, slots * size_of::<SwitchSlot>(), false)?,
        })
    }

    pub fn control(&self) -> &Control {
        // SAFETY: `Control` is made of atomic words.
        unsafe { &self.control.as_atomics()[0] }
    }

    /// By CPU number.
    pub fn cpus(&self) -> &[CpuState] {
        // SAFETY: `CpuState` is made of atomic words.
        unsafe { self.cpus.as_atomics() }
    }

    /// The nanoseconds that metered programs have spent on a class of theirs.
    pub fn spent(&self, class: u8) -> u64 {
        let counts = self.cpus().iter().filter_map(|cpu| cpu.spent.get(usize::from(class)));
        counts.map(|spent| spent.load(Relaxed)).sum()
    }

    /// How many samples of the scope a CPU has taken, whether or not they fitted in its ring.
    pub fn samples_taken(&self, cpu: u32) -> u64 {
        self.cpus().get(cpu as usize).map_or(0, |cpu| cpu.samples_taken.load(Relaxed))
    }

    /// How many records the programs have dropped.
    pub fn lost(&self) -> u64 {
        self.cpus()
            .iter()
            .flat_map(|cpu| &cpu.losses)
            .map(|losses| losses.total.load(Relaxed))
            .sum()
    }
}
