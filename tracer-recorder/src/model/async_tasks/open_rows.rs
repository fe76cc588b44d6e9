//! Makes provisional rows for the waits that are still open, for a flush, a part or an incident.

use tracer_format::schema::{AsyncWait, GapReason, Nanos, Referenced, Rows};

use super::AsyncTasks;
use super::cuts::gap;
use super::scheduler::Scheduler;
use super::wait::Waiting;

/// Only this many open waits get provisional rows, so that idle tasks do not fill every part.
pub const MAX_OPEN_ASYNC_WAITS: usize = 10_000;

/// A shorter wait is not noted at a flush, since most would be over by the next.
const MIN_NOTED: Nanos = 100_000_000;

impl AsyncTasks {
    pub fn cut_begins(&mut self, now: Nanos) {
        self.cut_at = now;
    }

    /// Adds the waits that were open when the cut began and still are, cut as of `now`. A gap says
    /// if some are left out.
    pub fn add_open_at_cut(&self, now: Nanos, rows: &mut Rows) {
        let (latest, is_all) = self.latest_waits(self.cut_at);
        for (scheduler, number, wait) in latest {
            scheduler.end_wait(number, wait, now, false, rows);
        }
        // An instant at the very end of an incident would lie outside it.
        let left_out = gap(self.cut_at - 1, self.cut_at, GapReason::Filtered);
        rows.gaps.extend((!is_all).then_some(left_out));
    }

    /// Returns the long waits that are open at a flush, cut as of `now`.
    pub fn open_at_flush(&self, now: Nanos) -> Vec<AsyncWait> {
        let latest = self.latest_waits(now - MIN_NOTED).0.into_iter();
        latest
            .map(|(scheduler, number, wait)| scheduler.wait_row(number, wait, now, false))
            .collect()
    }

    /// Returns the latest of the open waits that began before a time, and whether that is all of
    /// them.
    fn latest_waits(&self, before: Nanos) -> (Vec<(&Scheduler, u64, &Waiting)>, bool) {
        let waits =
            self.all().flat_map(|it| it.waits().map(move |(number, wait)| (it, number, wait)));
        let mut waits = Vec::from_iter(waits.filter(|(_, _, wait)| wait.since < before));
        let order = |&(it, number, wait): &(&Scheduler, u64, &Waiting)| (wait.since, it.id(number));
        let excess = waits.len().saturating_sub(MAX_OPEN_ASYNC_WAITS);
        if excess > 0 {
            waits.select_nth_unstable_by_key(excess, order);
            waits.drain(..excess);
        }
        waits.sort_unstable_by_key(order);
        (waits, excess == 0)
    }

    /// Adds the threads and stacks that the rows of open runs and waits will refer to.
    pub fn add_referenced(&self, ids: &mut Referenced) {
        for scheduler in self.all() {
            let runs = || scheduler.carriers.values().filter_map(|carrier| carrier.run.as_ref());
            for run in runs() {
                ids.tasks.insert(run.task_id);
                ids.tasks.extend(run.early_wake.and_then(|(wake, _)| wake.task_id));
            }
            let held = runs().filter_map(|run| run.held.as_ref());
            for wait in scheduler.waits().map(|(_, wait)| wait).chain(held) {
                ids.tasks.insert(wait.task_id);
                ids.tasks.extend(wait.wake.as_ref().and_then(|wake| wake.task_id));
                ids.stacks.extend(wait.stack());
            }
        }
    }
}
