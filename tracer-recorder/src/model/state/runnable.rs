//! The runnable part of a wait: which run queues it was spent in, and how much of it was throttled.

use tracer_format::schema::{Nanos, Wait};

/// What the kernel has reported about the run queues of an open wait.
#[derive(Clone, Copy, Default)]
pub struct Queueing {
    pub migrations: u32,
    pub first_cpu: u32,
    /// When the thread last migrated, or 0 if a migration was not seen.
    pub migrated_at: Nanos,
    /// The CPU in whose run queue a task scan found the thread.
    pub found_on: Option<u32>,
    pub maybe_throttled: bool,
}

impl Queueing {
    /// Fills in a row whose last `runnable` nanoseconds were spent in a run queue.
    #[inline]
    pub fn describe(self, wait: &mut Wait, runnable: Option<Nanos>) {
        // The kernel's reports about a wait are complete only once a switch or a task scan has
        // followed.
        let Some(runnable) = runnable.filter(|_| wait.cpu.is_some() || self.found_on.is_some())
        else {
            return;
        };
        let end = wait.ts + wait.dur;
        let is_seen = self.migrated_at != 0;
        // A thread can stay in a run queue for a while after going to sleep. A migration then does
        // not count.
        if self.migrations == 0 || runnable == 0 || is_seen && self.migrated_at <= end - runnable {
            let found_on = self.found_on.filter(|_| wait.cpu.is_none() && runnable > 0);
            (wait.migrations, wait.first_cpu) = (Some(0), found_on.map(|cpu| cpu as i32));
        } else {
            wait.migrations = Some(self.migrations.min(i32::MAX as u32) as i32);
            wait.first_cpu = is_seen.then_some(self.first_cpu as i32);
            wait.migrated_ts = is_seen.then_some(self.migrated_at.min(end));
        }
        wait.maybe_throttled = Some(self.maybe_throttled && runnable > 0);
        if wait.maybe_throttled == Some(true) {
            (wait.runq_dur, wait.throttled_dur) = (Some(runnable), None);
        }
    }
}

/// The part of an open wait for which a CPU quota has throttled the thread.
#[derive(Clone, Copy)]
pub enum ThrottledTime {
    Unknown,
    SoFar(Nanos),
    /// The kernel has reported all throttling of this wait.
    Final(Nanos),
}

impl ThrottledTime {
    #[inline]
    pub fn finalize(&mut self) {
        if let Self::SoFar(dur) = *self {
            *self = Self::Final(dur);
        }
    }

    /// Splits a wait's runnable time into `runq_dur` and `throttled_dur`.
    #[inline]
    pub fn split(self, runnable: Option<Nanos>) -> (Option<Nanos>, Option<Nanos>) {
        match (self, runnable) {
            (Self::Final(throttled), Some(all)) => {
                (Some(all - throttled.min(all)), Some(throttled.min(all)))
            }
            _ => (runnable, None),
        }
    }
}
