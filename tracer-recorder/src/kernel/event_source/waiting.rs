//! How long the rings go unread when none of them fills.

use std::os::fd::AsFd;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::Result;
use rustix::event::{Timespec, epoll};
use tracer_common::shared::watch;

use super::EventSource;
use super::freezer::Freezer;
use crate::kernel::clock;

/// A process's files are best reached while it lives, and a container's only then. So the rings are
/// read this often for so long after the start of a container, and after any lifecycle record.
const NEW_CONTAINER: [Duration; 2] = [Duration::from_millis(3), Duration::from_millis(60)];
const STIRRED: [Duration; 2] = [Duration::from_millis(50), Duration::from_secs(1)];
/// Otherwise. Each look is two wakeups, which on an idle machine are most of the recorder's cost.
const DOZE: Duration = Duration::from_millis(400);

impl EventSource {
    /// Sleeps until a ring fills up, the handle wakes it, it is time to look, or `patience` is over.
    pub fn wait(&mut self, patience: Duration) -> Result<()> {
        let put_off = self.freezer.as_ref().and_then(Freezer::patience);
        let patience = put_off.map_or(patience, |it| it.min(patience));
        let timeout = Timespec::try_from(patience.min(self.poll_interval()))?;
        let mut events = [const { std::mem::MaybeUninit::uninit() }; 64];
        match epoll::wait(&self.epoll, &mut events, Some(&timeout)) {
            Ok(_) | Err(rustix::io::Errno::INTR) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }

    fn poll_interval(&mut self) -> Duration {
        let (control, now) = (self.handle.shared.control(), clock::now());
        let change = |from, to| control.watch.compare_exchange(from, to, Relaxed, Relaxed);
        if change(watch::STIRRED, watch::POLLING).is_ok() || !self.may_doze {
            self.stirred_at = now;
        }
        let started = control.container_started_at.load(Relaxed);
        for (since, [interval, dur]) in [(started, NEW_CONTAINER), (self.stirred_at, STIRRED)] {
            if now.saturating_sub(since) < clock::nanos(dur) {
                return interval;
            }
        }
        if change(watch::POLLING, watch::DOZING) == Err(watch::STIRRED) { STIRRED[0] } else { DOZE }
    }

    /// Edge-triggered, since a BPF ring counts as readable whenever it holds anything.
    pub(super) fn watch(&self, ring: impl AsFd) -> Result<()> {
        let flags = epoll::EventFlags::IN | epoll::EventFlags::ET;
        Ok(epoll::add(&self.epoll, ring, epoll::EventData::new_u64(0), flags)?)
    }
}
