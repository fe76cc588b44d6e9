//! Hearing of the cgroup v1 freezer, which has no tracepoint: it is steered by writes to its files.

use anyhow::Result;
use nix::errno::Errno;
use nix::sys::fanotify::{EventFFlags, Fanotify, InitFlags, MarkFlags, MaskFlags};
use tracer_common::shared::census;

use super::Tap;
use crate::kernel::cgroups;
use crate::schema::Switchable;

/// Bounds the time that a flood of writes can take from draining the rings.
const MAX_READS: usize = 16;

impl Tap {
    pub(super) fn watch_freezer(&mut self) {
        self.freezer = self.mark_freezer().unwrap_or_else(|error| {
            log::debug!("cannot watch the cgroup v1 freezer: {error:#}");
            None
        });
    }

    /// Writers do not wait for this kind of mark, and it keeps no mount busy.
    fn mark_freezer(&self) -> Result<Option<Fanotify>> {
        let Some(directory) = cgroups::mount_of("freezer")? else { return Ok(None) };
        let flags = InitFlags::FAN_CLASS_NOTIF | InitFlags::FAN_CLOEXEC | InitFlags::FAN_NONBLOCK;
        let group = Fanotify::init(flags, EventFFlags::O_RDONLY | EventFFlags::O_CLOEXEC)?;
        let flags = MarkFlags::FAN_MARK_ADD | MarkFlags::FAN_MARK_FILESYSTEM;
        group.mark(flags, MaskFlags::FAN_MODIFY, rustix::fs::CWD, Some(&directory))?;
        self.watch(&group)?;
        Ok(Some(group))
    }

    /// Any write counts, since one to `cgroup.procs` can move a thread into a frozen group.
    pub(super) fn follow_freezer(&mut self) -> Result<()> {
        let Some(group) = &self.freezer else { return Ok(()) };
        // A read fails for a file that is gone, and that event is used up all the same.
        let has_news = |_: &usize| !matches!(group.read_events(), Err(Errno::EAGAIN));
        if (0..MAX_READS).take_while(has_news).count() > 0 && self.on.has(Switchable::Sched) {
            self.programs.census(census::FREEZER, Some(&mut self.own))?;
        }
        Ok(())
    }
}
