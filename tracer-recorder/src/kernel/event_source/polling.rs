//! Decides how long the capture thread sleeps when no ring is filling up.

use std::os::fd::AsFd;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::Result;
use rustix::event::{Timespec, epoll};
use tracer_common::shared::poll_state;
use tracer_symbols::untrusted::Pid;

use super::EventSource;
use super::freezer::Freezer;
use crate::kernel::clock;

/// A process's files are easiest to open while it lives, and a container's can only be opened then.
/// A runtime's frames are only read once it is known. So the rings are polled more often after a
/// container or a runtime starts, and after any lifecycle record. Each pair is the poll interval and
/// for how long it applies.
const HURRIED_POLL: [Duration; 2] = [Duration::from_millis(3), Duration::from_millis(60)];
const ACTIVE_POLL: [Duration; 2] = [Duration::from_millis(50), Duration::from_secs(1)];
/// The poll interval at other times. Each poll costs two wakeups, which on an idle machine are most
/// of the recorder's cost.
const IDLE_POLL: Duration = Duration::from_millis(400);

impl EventSource {
    /// Sleeps until a ring fills up, a handle wakes this thread, the next poll is due, or `timeout`
    /// has passed.
    pub fn wait(&mut self, timeout: Duration) -> Result<()> {
        let postponed_scan = self.freezer.as_ref().and_then(Freezer::time_until_scan);
        let timeout = postponed_scan.map_or(timeout, |it| it.min(timeout));
        let timeout = Timespec::try_from(timeout.min(self.poll_interval()))?;
        let mut events = [const { std::mem::MaybeUninit::uninit() }; 64];
        match epoll::wait(&self.epoll, &mut events, Some(&timeout)) {
            Ok(_) | Err(rustix::io::Errno::INTR) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }

    /// Returns how long to sleep, and tells the eBPF programs if they must wake this thread for a
    /// lifecycle record.
    fn poll_interval(&mut self) -> Duration {
        let control = self.handle.shared.control();
        let now = clock::now();
        // Relaxed is enough, because the state only chooses how long to sleep and the records are
        // ordered by their ring. The exchange is atomic, so it never overwrites a `RECENT_EVENT`
        // that it has not seen.
        let change = |from, to| control.poll_state.compare_exchange(from, to, Relaxed, Relaxed);
        if change(poll_state::RECENT_EVENT, poll_state::POLLING).is_ok() || !self.may_poll_slowly {
            self.active_at = now;
        }
        let hurried = control.hurried_at.load(Relaxed);
        for (since, [interval, dur]) in [(hurried, HURRIED_POLL), (self.active_at, ACTIVE_POLL)] {
            if now.saturating_sub(since) < clock::nanos(dur) {
                return interval;
            }
        }
        if change(poll_state::POLLING, poll_state::SLOW_POLLING) == Err(poll_state::RECENT_EVENT) {
            ACTIVE_POLL[0]
        } else {
            IDLE_POLL
        }
    }

    /// Takes the processes that have just begun to run a program which was not in use.
    pub fn new_programs(&self) -> impl Iterator<Item = Pid> {
        // Relaxed is enough, since a pid means something by itself. A slot is only written if it is
        // set, because every eBPF program reads the memory beside it.
        let slots = self.handle.shared.control().new_programs.iter();
        slots.filter(|slot| slot.load(Relaxed) != 0).map(|slot| Pid(slot.swap(0, Relaxed) as u32))
    }

    /// Adds a descriptor to those that end the sleep. It is edge-triggered, because a BPF ring
    /// counts as readable whenever it holds anything.
    pub(super) fn watch(&self, ring: impl AsFd) -> Result<()> {
        let flags = epoll::EventFlags::IN | epoll::EventFlags::ET;
        Ok(epoll::add(&self.epoll, ring, epoll::EventData::new_u64(0), flags)?)
    }
}
