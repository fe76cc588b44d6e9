//! The part of the event source that other threads can use.

use std::os::fd::OwnedFd;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use tracer_format::schema::{Classes, OptionalClass};

use super::cgroup_updates::CgroupUpdates;
use crate::kernel::HitCounters;
use crate::kernel::shared::Shared;

/// Lets other threads query an `EventSource` and wake its thread.
///
/// All loads here are Relaxed. Each reads a flag or a counter that the caller polls, and the caller
/// reads no shared memory on the strength of it: records only reach another thread through the
/// rings and the channel of batches, which have their own ordering.
#[derive(Clone)]
pub struct EventSourceHandle {
    pub(super) shared: Arc<Shared>,
    pub(super) wake: Arc<OwnedFd>,
    /// This is `None` if nothing is probed.
    pub meter: Option<Arc<HitCounters>>,
    pub(super) groups: Arc<Mutex<CgroupUpdates>>,
    pub(super) has_last_stacks: Arc<AtomicBool>,
}

impl EventSourceHandle {
    pub fn wake(&self) {
        let _ = rustix::io::write(&self.wake, &1u64.to_ne_bytes());
    }

    /// Returns how many records the eBPF programs have dropped.
    pub fn lost(&self) -> u64 {
        self.shared.lost()
    }

    /// Returns the nanoseconds that the eBPF programs have spent on a class, if they time
    /// themselves.
    pub fn spent(&self, class: u8) -> u64 {
        self.shared.spent(class)
    }

    /// Returns the classes that are enabled.
    pub fn classes(&self) -> Classes {
        let off = self.shared.control().off.load(Relaxed);
        OptionalClass::ALL
            .into_iter()
            .filter(|&class| off >> crate::records::class_number(class) & 1 == 0)
            .collect()
    }

    pub fn has_stopped(&self) -> bool {
        self.shared.control().stopped.load(Relaxed) != 0
    }

    /// Returns whether the stacks of the threads that were still waiting at the stop have been
    /// collected.
    pub fn has_last_stacks(&self) -> bool {
        self.has_last_stacks.load(Relaxed)
    }

    /// Returns whether the launched command has left the CPU for the last time. That happens after
    /// `waitpid` can report its exit.
    pub fn command_is_gone(&self) -> bool {
        self.shared.control().command_gone.load(Relaxed) != 0
    }
}
