//! Adds cgroups to the scope while recording, and reports a gap for any that is added too late.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::cgroup_updates::CgroupUpdates;
use super::{CgroupLog, EventSource};
use crate::kernel::cgroups::Hierarchy;
use crate::kernel::{OptionalFeature, clock};
use crate::records::{Skipped, class};

/// How long the end of a recording waits for the newest cgroups to be matched to containers.
const FINAL_POLL_TIMEOUT: Duration = Duration::from_millis(250);

impl EventSource {
    /// Starts to log new cgroups. `hierarchy` must be the one in which the request's scope grows.
    pub fn log_cgroups(&mut self, hierarchy: &Hierarchy) -> Result<CgroupLog> {
        let numbers = self.programs.roots.numbers(hierarchy);
        let (space, number) =
            numbers.context("that hierarchy is not in the scope; this is a bug")?;
        let ring = self.programs.take_map("GROUPS")?.try_into()?;
        let control = self.handle.shared.control();
        // The eBPF program reads these words in the opposite order, with plain loads that arm64 may
        // reorder. That is safe, because the hierarchy in which the scope grows has the index 0,
        // which is also the word's initial value.
        control.logged_space.store(space, SeqCst);
        control.logged_hierarchy.store(u64::from(number) + 1, SeqCst);
        Ok(CgroupLog::new(ring, self.handle()))
    }

    /// Brings the scope up to date. At the end of the recording, any new cgroup that has not been
    /// handled is a gap too.
    ///
    /// The control words are read with Relaxed loads. Each is a time or a flag that is meaningful
    /// by itself, and a change that is missed now is seen at the next poll.
    pub(super) fn follow_cgroups(&mut self, is_end: bool) -> Result<()> {
        let control = self.handle.shared.control();
        let created_at = control.group_made_at.load(Relaxed);
        let is_logged = control.logged_hierarchy.load(Relaxed) != 0;
        let is_unhandled =
            |updates: &CgroupUpdates| is_logged && created_at > updates.handled_until;
        let began = Instant::now();
        while is_end
            && began.elapsed() < FINAL_POLL_TIMEOUT
            && self.handle.groups.lock().is_ok_and(|it| is_unhandled(&it))
        {
            std::thread::sleep(Duration::from_millis(1));
        }
        let mut since = std::mem::replace(&mut self.maintained_at, clock::now());
        let mut added = Vec::new();
        let mut missed = Vec::new();
        if let Ok(mut updates) = self.handle.groups.lock() {
            added = std::mem::take(&mut updates.added);
            missed.extend(updates.missed_since.take());
            let open = updates
                .unresolved_since
                .into_iter()
                .chain(is_unhandled(&updates).then_some(updates.handled_until));
            if is_end {
                missed.extend(open);
            }
        }
        if !is_logged && created_at > since {
            let reads_names = self.features.get(&OptionalFeature::KernelReads) == Some(&Ok(()));
            missed.extend(self.programs.roots.may_miss_new_cgroup(reads_names).then_some(since));
        }
        // The word is only written if it is set, because every eBPF program reads this cache line.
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
            // The gap lasts until a task scan has found the threads.
            self.scan_tasks_unless_backlogged()?;
            self.probing.iter().for_each(|probing| probing.mailbox.scope_grew(since));
            self.report_missed_cgroup(since);
        }
        Ok(())
    }

    pub(super) fn report_refused_cgroups(&mut self) {
        if self.programs.roots.lacks_a_cgroup() {
            self.report_missed_cgroup(self.last_tick);
        }
    }

    fn report_missed_cgroup(&mut self, since: u64) {
        let class = class::LIFECYCLE;
        let time = since..clock::now();
        self.synthetic.push(&Skipped::new(class, Skipped::BY_KERNEL, Skipped::ALL_CPUS, time, 0));
    }
}
