//! The cgroups that come into the scope while recording, and the gaps that late ones leave.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use aya::maps::{MapData, RingBuf};
use tracer_common::settings::NewCgroup;

use super::{EventSource, EventSourceHandle};
use crate::kernel::cgroups::{Cgroup, Hierarchy};
use crate::kernel::{OptionalFeature, clock};
use crate::records::{Skipped, class};
use tracer_format::text::until_nul;

/// How long the end of a recording waits to hear whose the latest groups are.
const LAST_LOOK: Duration = Duration::from_millis(250);

/// What the holder of the [`CgroupLog`] has to tell the tap.
#[derive(Default)]
pub(super) struct News {
    added: Vec<ScopeAddition>,
    /// Something may have run unseen from then until the tap hears of it.
    missed_since: Option<u64>,
    /// What was made up to this time has been dealt with, but for any `doubt`.
    looked_at: u64,
    doubt: Option<u64>,
}

pub struct ScopeAddition {
    pub cgroup: Cgroup,
    /// Its name is a container's id, which is known before the place where it will be made.
    pub anywhere: bool,
    /// Nothing ran in it before.
    pub since: u64,
}

pub struct CreatedCgroup {
    pub ts: u64,
    pub id: u64,
    /// It was in the scope from the first.
    pub inside: bool,
    /// `None` under lockdown, and if it is very long.
    pub path: Option<String>,
}

/// Tells of each cgroup that is made in one hierarchy, however briefly it lasts.
pub struct CgroupLog {
    ring: RingBuf<MapData>,
    event_source: EventSourceHandle,
    unlogged: u64,
}

impl CgroupLog {
    /// Those since the last time, and whether some are missing.
    pub fn take(&mut self) -> (Vec<CreatedCgroup>, bool) {
        let mut groups = Vec::new();
        while let Some(record) = self.ring.next() {
            let Ok(made) = bytemuck::try_pod_read_unaligned::<NewCgroup>(&record) else { continue };
            let path = until_nul(&made.path.name);
            let is_whole = (1..made.path.name.len() - 1).contains(&path.len());
            let path = is_whole.then(|| String::from_utf8_lossy(path).into());
            groups.push(CreatedCgroup { ts: made.ts, id: made.id, inside: made.inside != 0, path });
        }
        let unlogged = self.event_source.shared.control().groups_unlogged.load(Relaxed);
        (groups, std::mem::replace(&mut self.unlogged, unlogged) != unlogged)
    }

    /// Adds a group to the scope, now or when it is made.
    pub fn add(&self, addition: ScopeAddition) {
        self.tell(|news| news.added.push(addition));
        self.event_source.wake();
    }

    /// Leaves a gap from that time until the groups added so far are in the scope.
    pub fn missed(&self, since: u64) {
        self.tell(|news| news.missed_since = Some(since.min(news.missed_since.unwrap_or(since))));
        self.event_source.wake();
    }

    /// Every group that was made until `ts` has been dealt with, except for those that are in
    /// `doubt` since that time. Anything else is a gap if the recording ends.
    pub fn mark_handled(&self, ts: u64, doubt: Option<u64>) {
        self.tell(|news| (news.looked_at, news.doubt) = (ts, doubt));
    }

    pub fn has_stopped(&self) -> bool {
        self.event_source.has_stopped()
    }

    fn tell(&self, change: impl FnOnce(&mut News)) {
        if let Ok(mut news) = self.event_source.groups.lock() {
            change(&mut news);
        }
    }
}

impl AsFd for CgroupLog {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.ring.as_fd()
    }
}

impl EventSource {
    pub fn log_cgroups(&mut self, hierarchy: &Hierarchy) -> Result<CgroupLog> {
        let numbers = self.programs.roots.numbers(hierarchy);
        let (space, number) =
            numbers.context("that hierarchy is not in the scope; this is a bug")?;
        let ring = self.programs.take_map("GROUPS")?.try_into()?;
        let control = self.handle.shared.control();
        control.logged_space.store(space, SeqCst);
        control.logged_hierarchy.store(u64::from(number) + 1, SeqCst);
        Ok(CgroupLog { ring, event_source: self.handle(), unlogged: 0 })
    }

    /// Brings the scope up to date. At the end, whatever has not been looked into is a gap too.
    pub(super) fn follow_groups(&mut self, is_end: bool) -> Result<()> {
        let control = self.handle.shared.control();
        let made_at = control.group_made_at.load(Relaxed);
        let is_logged = control.logged_hierarchy.load(Relaxed) != 0;
        let is_unseen = |news: &News| is_logged && made_at > news.looked_at;
        let began = Instant::now();
        while is_end
            && began.elapsed() < LAST_LOOK
            && self.handle.groups.lock().is_ok_and(|it| is_unseen(&it))
        {
            std::thread::sleep(Duration::from_millis(1));
        }
        let mut since = std::mem::replace(&mut self.maintained_at, clock::now());
        let (mut added, mut missed) = (Vec::new(), Vec::new());
        if let Ok(mut news) = self.handle.groups.lock() {
            added = std::mem::take(&mut news.added);
            missed.extend(news.missed_since.take());
            let open = news.doubt.into_iter().chain(is_unseen(&news).then_some(news.looked_at));
            missed.extend(open.filter(|_| is_end));
        }
        if !is_logged && made_at > since {
            let reads_names = self.features.get(&OptionalFeature::KernelReads) == Some(&Ok(()));
            missed.extend(self.programs.roots.awaits_blindly(reads_names).then_some(since));
        }
        // Every program reads this cache line.
        if control.leaderless_move_at.load(Relaxed) != 0 {
            missed.push(control.leaderless_move_at.swap(0, Relaxed));
        }
        for addition in added {
            self.programs.roots.add(addition.cgroup, addition.anywhere);
            since = since.min(addition.since);
        }
        missed.extend(self.programs.roots.follow_new_cgroups()?.then_some(since));
        if let Some(since) = missed.into_iter().min() {
            control.task_scan_wanted.store(1, Relaxed);
            // The gap lasts until the threads have been found, unless an earlier census is unread.
            if self.own.is_empty() {
                control.task_scan_wanted.store(0, Relaxed);
                self.scan_tasks()?;
            }
            self.probing.iter().for_each(|probing| probing.mailbox.scope_grew(since));
            self.report_missed_group(since);
        }
        Ok(())
    }

    pub(super) fn report_refused_groups(&mut self) {
        if self.programs.roots.lacks_a_group() {
            self.report_missed_group(self.last_tick);
        }
    }

    fn report_missed_group(&mut self, since: u64) {
        let (class, time) = (class::LIFECYCLE, since..clock::now());
        self.own.push(&Skipped::new(class, Skipped::BY_KERNEL, Skipped::ALL_CPUS, time, 0));
    }
}
