//! Finds the times at which tasks that had been made ready waited long in their runtime's queue.

use std::ops::Range;

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;

use super::{TaskStall, TaskStallKind};
use crate::add;
use crate::parking::{Parts, Point};
use crate::stalls::criteria::{MIN_STALL, keep_longest, overlap};
use crate::stalls::stall::Stall;
use tracer_format::schema::{
    AsyncId, AsyncRuntime, AsyncState, AsyncWait, Name, Nanos, WakeSource,
};

/// Waiting out one other task's time slice takes less than this.
const MIN_QUEUEING: Nanos = 30_000_000;
/// Waits that are no stall alone are one if they cost this much in a row.
const MIN_LOST: Nanos = 10 * MIN_STALL;

/// Long waits in the queue, with no long break between them.
struct Spell {
    end: Nanos,
    lost: Nanos,
    /// The longest of them.
    id: AsyncId,
    thread: usize,
    time: Range<Nanos>,
}

impl Spell {
    fn longest(&self) -> Nanos {
        self.time.end.saturating_sub(self.time.start)
    }
}

#[derive(Default)]
struct Spells {
    last: Option<Spell>,
    long: Vec<Spell>,
}

impl Spells {
    fn end(&mut self) {
        let last = self.last.take();
        if let Some(last) = last.filter(|it| it.longest() >= MIN_STALL || it.lost >= MIN_LOST) {
            keep_longest(&mut self.long, last, Spell::longest);
        }
    }
}

pub struct QueueFinder {
    time: Range<Nanos>,
    by_name: IndexMap<(usize, AsyncRuntime, Option<Name>), Spells, FxBuildHasher>,
}

impl QueueFinder {
    pub fn new(time: Range<Nanos>) -> Self {
        Self { time, by_name: IndexMap::default() }
    }

    /// Waits must come roughly in the order of their ends.
    pub fn add(&mut self, point: &Point, thread: usize, wait: &AsyncWait) {
        let Parts { woken, end } = Parts::of(wait);
        let (time, lost) = (woken..end, end.saturating_sub(woken));
        // The tasks of a batch queue behind each other when they are new and when they yield. A timer
        // wakes a task for a chore, which can wait.
        let has_work = wait.state == AsyncState::Parked
            && wait.wake_source != Some(WakeSource::Timer)
            && !point.is_runtimes_own();
        if lost < MIN_QUEUEING || !has_work || overlap(&time, &self.time) == 0 {
            return;
        }
        let key = (point.service, point.runtime, point.name.clone());
        let spells = self.by_name.entry(key).or_default();
        let spell = Spell { end, lost, id: wait.async_id, thread, time };
        match &mut spells.last {
            Some(last) if woken.saturating_sub(last.end) < MIN_STALL => {
                add(&mut last.lost, lost);
                last.end = last.end.max(end);
                if lost > last.longest() {
                    *last = Spell { end: last.end, lost: last.lost, ..spell };
                }
            }
            _ => {
                spells.end();
                spells.last = Some(spell);
            }
        }
    }

    pub fn found(self) -> impl Iterator<Item = Stall> {
        self.by_name.into_iter().flat_map(|((_, runtime, name), mut spells)| {
            spells.end();
            spells.long.into_iter().map(move |Spell { id, thread, time, lost, .. }| {
                let (name, kind) = (name.clone(), TaskStallKind::Queued { lost });
                TaskStall { id, runtime, name, others: 0, kind }.during(thread, time)
            })
        })
    }
}
