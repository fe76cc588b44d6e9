//! Detects changes by the cgroup v1 freezer. It has no tracepoint, but it is controlled by writes
//! to its files, so fanotify reports those and a task scan finds their effect.

use std::time::{Duration, Instant};

use anyhow::Result;
use nix::errno::Errno;
use nix::sys::fanotify::{EventFFlags, Fanotify, InitFlags, MarkFlags, MaskFlags};
use tracer_common::shared::task_scan;

use super::EventSource;
use crate::kernel::cgroups;
use tracer_format::schema::OptionalClass;

/// The maximum number of reads in one poll, which bounds the time that a flood of writes can take
/// from draining the rings.
const MAX_READS: usize = 16;
/// After a task scan, the next one waits for this many times its duration.
const BACKOFF_FACTOR: u32 = 10;
/// A task scan that is due may still have to wait for the queue to drain, which must not become a
/// busy loop.
const MIN_SLEEP: Duration = Duration::from_millis(1);

pub struct Freezer {
    group: Fanotify,
    /// A file of the freezer has been written since the latest task scan.
    was_written: bool,
    next_scan_at: Instant,
}

impl Freezer {
    /// Returns the time until a postponed task scan is due. No further event may come to wake the
    /// thread for it.
    pub fn time_until_scan(&self) -> Option<Duration> {
        let remaining =
            || self.next_scan_at.saturating_duration_since(Instant::now()).max(MIN_SLEEP);
        self.was_written.then(remaining)
    }
}

impl EventSource {
    pub(super) fn watch_freezer(&mut self) {
        self.freezer = self.mark_freezer().unwrap_or_else(|error| {
            log::debug!("cannot watch the cgroup v1 freezer: {error:#}");
            None
        });
    }

    /// Sets a notification mark on the freezer's file system. Writers do not wait for this kind of
    /// mark, and it keeps no mount busy.
    fn mark_freezer(&self) -> Result<Option<Freezer>> {
        let Some(directory) = cgroups::mount_of("freezer")? else { return Ok(None) };
        let flags = InitFlags::FAN_CLASS_NOTIF | InitFlags::FAN_CLOEXEC | InitFlags::FAN_NONBLOCK;
        let group = Fanotify::init(flags, EventFFlags::O_RDONLY | EventFFlags::O_CLOEXEC)?;
        let flags = MarkFlags::FAN_MARK_ADD | MarkFlags::FAN_MARK_FILESYSTEM;
        group.mark(flags, MaskFlags::FAN_MODIFY, rustix::fs::CWD, Some(&directory))?;
        self.watch(&group)?;
        Ok(Some(Freezer { group, was_written: false, next_scan_at: Instant::now() }))
    }

    /// Runs a task scan if a file of the freezer has been written. Any file counts, since a write
    /// to `cgroup.procs` can move a thread into a frozen cgroup.
    pub(super) fn follow_freezer(&mut self, is_last: bool) -> Result<()> {
        let Some(freezer) = &mut self.freezer else { return Ok(()) };
        // A read fails if the event's file is gone, but it still consumes the event.
        let has_event = |_: &usize| !matches!(freezer.group.read_events(), Err(Errno::EAGAIN));
        freezer.was_written |= (0..MAX_READS).take_while(has_event).count() > 0;
        freezer.was_written &= self.on.has(OptionalClass::Sched);
        let began = Instant::now();
        // Scans must not pile up while nothing is being drained.
        if freezer.was_written
            && (is_last || began >= freezer.next_scan_at && self.synthetic.is_empty())
        {
            self.programs.run_task_scan(task_scan::FREEZER, Some(&mut self.synthetic))?;
            freezer.was_written = false;
            freezer.next_scan_at = Instant::now() + began.elapsed() * BACKOFF_FACTOR;
        }
        Ok(())
    }
}
