//! The recorder's side of the memory that it shares with the eBPF programs.
//!
//! [`tracer_common::shared`] explains why most of its words need no ordering. The sums here use
//! Relaxed loads, because each counter only grows and publishes no other memory.

use std::io;
use std::os::fd::BorrowedFd;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use tracer_common::shared::{Control, CpuState, SwitchSlot};

use super::mapping::Mapping;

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

    /// Returns the state of each CPU, indexed by its number.
    pub fn cpus(&self) -> &[CpuState] {
        // SAFETY: `CpuState` is made of atomic words.
        unsafe { self.cpus.as_atomics() }
    }

    /// Returns the nanoseconds that the eBPF programs have spent on a class, if they time
    /// themselves.
    pub fn spent(&self, class: u8) -> u64 {
        let counts = self.cpus().iter().filter_map(|cpu| cpu.spent.get(usize::from(class)));
        counts.map(|spent| spent.load(Relaxed)).sum()
    }

    /// Returns how many samples of the scope a CPU has taken, whether or not they fitted in its
    /// ring.
    ///
    /// The caller subtracts the samples that it then finds in the ring. Acquire keeps arm64 from
    /// reading the ring's head first, which would count the samples taken in between as lost.
    pub fn samples_taken(&self, cpu: u32) -> u64 {
        self.cpus().get(cpu as usize).map_or(0, |cpu| cpu.samples_taken.load(Acquire))
    }

    /// Returns how many records the eBPF programs have dropped.
    pub fn lost(&self) -> u64 {
        self.cpus()
            .iter()
            .flat_map(|cpu| &cpu.losses)
            .map(|losses| losses.total.load(Relaxed))
            .sum()
    }
}
