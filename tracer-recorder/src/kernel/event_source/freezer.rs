//! Hearing of the cgroup v1 freezer, which has no tracepoint: it is steered by writes to its files.

use std::time::{Duration, Instant};

use anyhow::Result;
use nix::errno::Errno;
use nix::sys::fanotify::{EventFFlags, Fanotify, InitFlags, MarkFlags, MaskFlags};
use tracer_common::shared::task_scan;

use super::EventSource;
use crate::kernel::cgroups;
use tracer_format::schema::OptionalClass;

/// Bounds the time that a flood of writes can take from draining the rings.
const MAX_READS: usize = 16;
/// After a census, this many times its duration pass before the next.
const REST_FACTOR: u32 = 10;
/// A census that is due may still have to wait for the queue, which must not make a busy loop.
const MIN_SLEEP: Duration = Duration::from_millis(1);

pub struct Freezer {
    group: Fanotify,
    /// Since the latest census.
    was_written: bool,
    rests_until: Instant,
}

impl Freezer {
    /// The time until a census that was put off, for which no further event may come.
    pub fn patience(&self) -> Option<Duration> {
        let rest = || self.rests_until.saturating_duration_since(Instant::now()).max(MIN_SLEEP);
        self.was_written.then(rest)
    }
}

impl EventSource {
    pub(super) fn watch_freezer(&mut self) {
        self.freezer = self.mark_freezer().unwrap_or_else(|error| {
            log::debug!("cannot watch the cgroup v1 freezer: {error:#}");
            None
        });
    }

    /// Writers do not wait for this kind of mark, and it keeps no mount busy.
    fn mark_freezer(&self) -> Result<Option<Freezer>> {
        let Some(directory) = cgroups::mount_of("freezer")? else { return Ok(None) };
        let flags = InitFlags::FAN_CLASS_NOTIF | InitFlags::FAN_CLOEXEC | InitFlags::FAN_NONBLOCK;
        let group = Fanotify::init(flags, EventFFlags::O_RDONLY | EventFFlags::O_CLOEXEC)?;
        let flags = MarkFlags::FAN_MARK_ADD | MarkFlags::FAN_MARK_FILESYSTEM;
        group.mark(flags, MaskFlags::FAN_MODIFY, rustix::fs::CWD, Some(&directory))?;
        self.watch(&group)?;
        Ok(Some(Freezer { group, was_written: false, rests_until: Instant::now() }))
    }

    /// Any write counts, since one to `cgroup.procs` can move a thread into a frozen group.
    pub(super) fn follow_freezer(&mut self, is_last: bool) -> Result<()> {
        let Some(freezer) = &mut self.freezer else { return Ok(()) };
        // A read fails for a file that is gone, and that event is used up all the same.
        let has_news = |_: &usize| !matches!(freezer.group.read_events(), Err(Errno::EAGAIN));
        freezer.was_written |= (0..MAX_READS).take_while(has_news).count() > 0;
        freezer.was_written &= self.on.has(OptionalClass::Sched);
        let began = Instant::now();
        // Censuses must not pile up while nothing is drained.
        if freezer.was_written && (is_last || began >= freezer.rests_until && self.own.is_empty()) {
            self.programs.run_task_scan(task_scan::FREEZER, Some(&mut self.own))?;
            freezer.was_written = false;
            freezer.rests_until = Instant::now() + began.elapsed() * REST_FACTOR;
        }
        Ok(())
    }
}
