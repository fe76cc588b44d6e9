//! Gathers the waits of async tasks by the point at which they parked.

use std::ops::Range;

use anyhow::Result;
use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::idleness;
use super::split::{Parts, async_gaps};
use crate::retries::{Site, Sites};
use crate::stalls::{BASELINE_MARGIN, MIN_STALL};
use crate::{Grouping, Selection, add};
use tracer_format::intervals::Intervals;
use tracer_format::schema::{
    AsyncId, AsyncRuntime, AsyncState, AsyncWait, Name, Nanos, ParkReason, StackId,
};

/// The counts of visits begin anew at this size, which bounds their memory.
const MAX_VISITS: usize = 1 << 16;
/// The tasks that were parked during a gap are found again within this time of its end.
const AFTER_GAP: Nanos = 10_000_000;

/// One way in which the tasks of one name wait.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Point {
    /// The position of the thread that gives the service its name.
    pub service: usize,
    pub runtime: AsyncRuntime,
    pub name: Option<Name>,
    pub state: AsyncState,
    pub reason: Option<ParkReason>,
    pub detail: Option<Name>,
    pub site: Option<Site>,
}

impl Point {
    /// Returns whether no task would choose this as a way to wait for work.
    pub fn is_forced(&self) -> bool {
        match self.reason {
            Some(ParkReason::Mutex | ParkReason::Gc) => true,
            Some(ParkReason::Channel) => self.detail.as_ref().is_some_and(|it| it.contains("send")),
            _ => false,
        }
    }

    /// Returns whether the task is one that Go starts for itself.
    pub fn is_runtimes_own(&self) -> bool {
        let name = self.name.as_deref().unwrap_or_default();
        self.runtime == AsyncRuntime::Go && name.starts_with("runtime.") && name != "runtime.main"
    }
}

#[derive(Default)]
pub(super) struct Habit {
    pub stack: Option<StackId>,
    /// The time parked, and the longest such time, which may be a stall and says nothing of habits.
    pub total: Nanos,
    pub longest: Nanos,
    /// A task was parked here for long from before it was first seen.
    pub from_start: bool,
    /// A wait here was seen from its start to its end.
    pub has_whole: bool,
    /// The most visits that one task made.
    pub visits: u8,
}

pub struct Points<'a> {
    selection: &'a Selection,
    sites: &'a Sites,
    services: Vec<usize>,
    gaps: Intervals,
    points: IndexMap<Point, Habit, FxBuildHasher>,
    /// By task and point: its visits, and when the last one began. Waits in quick succession are one
    /// visit, since one piece of work may make many.
    visits: FxHashMap<(AsyncId, usize), (u8, Nanos)>,
}

impl<'a> Points<'a> {
    pub fn new(selection: &'a Selection, sites: &'a Sites) -> Result<Self> {
        let services = selection.tasks.leaders(Grouping::Command);
        let (points, visits) = Default::default();
        Ok(Self { selection, sites, services, gaps: async_gaps(selection)?, points, visits })
    }

    /// Reads the waits in and around `time`, and passes each on with the index of its point.
    pub fn read(
        &mut self,
        time: &Range<Nanos>,
        mut visit: impl FnMut(usize, &Point, &AsyncWait) -> Result<()>,
    ) -> Result<()> {
        let around =
            time.start.saturating_sub(BASELINE_MARGIN)..time.end.saturating_add(BASELINE_MARGIN);
        for wait in self.selection.trace.rows::<AsyncWait>(Some(around.clone())) {
            let wait = wait?;
            if wait.ts < around.end && Parts::of(&wait).end >= around.start {
                let index = self.add(&wait)?;
                visit(index, self.point(index), &wait)?;
            }
        }
        Ok(())
    }

    fn add(&mut self, wait: &AsyncWait) -> Result<usize> {
        let entry = self.points.entry(Point {
            service: self.services[self.selection.tasks.position(wait.task_id)?],
            runtime: wait.runtime,
            name: wait.name.clone(),
            state: wait.state,
            reason: wait.reason,
            detail: wait.detail.clone(),
            site: self.sites.of(wait.stack_id),
        });
        let index = entry.index();
        let habit = entry.or_default();
        let parked = Parts::of(wait).woken.saturating_sub(wait.ts);
        habit.stack = habit.stack.or(wait.stack_id);
        add(&mut habit.total, parked);
        habit.has_whole |= !wait.cut;
        habit.longest = habit.longest.max(parked);
        let trace = &self.selection.window.trace;
        habit.from_start |= wait.cut
            && parked >= MIN_STALL.min(trace.end.saturating_sub(trace.start) / 2)
            && (wait.ts <= trace.start
                || self.gaps.touch(wait.ts.saturating_sub(AFTER_GAP), wait.ts));
        if parked > 0 && habit.visits < idleness::MIN_LOOP {
            if self.visits.len() >= MAX_VISITS {
                // Whoever has come back once is far more likely to loop than the rest.
                self.visits.retain(|_, (count, _)| *count > 1);
                if self.visits.len() >= MAX_VISITS / 2 {
                    self.visits.clear();
                }
            }
            let (count, last) = self.visits.entry((wait.async_id, index)).or_insert((1, wait.ts));
            if wait.ts.saturating_sub(*last) >= MIN_STALL {
                (*count, *last) = (count.saturating_add(1), wait.ts);
            }
            habit.visits = habit.visits.max(*count);
        }
        Ok(index)
    }

    pub fn point(&self, index: usize) -> &Point {
        self.points.get_index(index).expect("an index comes from `read`").0
    }

    /// Returns, for each point, whether the tasks that park there only wait for work.
    pub fn idle(&self) -> Result<Vec<bool>> {
        idleness::of(&self.selection.trace, &Vec::from_iter(&self.points))
    }
}
