//! The map of perf counters that the eBPF programs read, and the program that reads them on demand.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use super::sys;

pub struct CounterSlots {
    /// The kernel empties the slots when the descriptor that filled them is closed.
    map: OwnedFd,
    flush: OwnedFd,
    per_cpu: u32,
}

impl CounterSlots {
    pub(super) fn new(
        outer: BorrowedFd,
        flush: OwnedFd,
        cpus: u32,
        per_cpu: u32,
    ) -> io::Result<Self> {
        let map = sys::create_perf_array(cpus * per_cpu)?;
        sys::set_inner_maps(outer, &[(0, map.as_fd())])?;
        Ok(Self { map, flush, per_cpu })
    }

    /// Puts a counter in its slot. The map keeps the counter open.
    pub fn fill(&self, cpu: u32, index: u32, counter: BorrowedFd) -> io::Result<()> {
        sys::set_descriptor(self.map.as_fd(), cpu * self.per_cpu + index, counter)
    }

    pub fn clear(&self, cpu: u32) {
        for index in 0..self.per_cpu {
            // This fails only for a slot that is already empty.
            let _ = sys::delete(self.map.as_fd(), cpu * self.per_cpu + index);
        }
    }

    /// Interrupts the CPU, to end its current counting interval and begin the next.
    pub fn flush(&self, cpu: u32) -> io::Result<()> {
        match sys::run_on_cpu(self.flush.as_fd(), cpu) {
            // The CPU has gone offline, so nothing runs on it.
            Err(error) if error.raw_os_error() == Some(libc::ENXIO) => Ok(()),
            result => result,
        }
    }
}
