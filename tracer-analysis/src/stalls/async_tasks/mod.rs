//! Finds the stalls of async tasks.
//!
//! A task is measured against the others of its name that parked at the same point (`parked`).
//! `queued` finds where ready tasks had to wait for their runtime, and `runs` where one kept its
//! thread for long. A runtime's threads wait whenever it has no task for them, so their own stalls
//! count only where no thread would wait by choice.

mod parked;
mod queued;
mod runs;
#[cfg(test)]
mod tests;

use std::ops::Range;

use anyhow::Result;

use self::parked::ParkFinder;
use self::queued::QueueFinder;
use super::criteria::is_victim;
use super::stall::{Kind, Resource, Stall, Stalls};
use crate::Selection;
use crate::parking::{Points, async_gaps};
use crate::stack_index::StackIndex;
use tracer_format::schema::{AsyncId, AsyncRuntime, Name, Nanos, WaitReason};

/// A stall of the task that is its subject.
#[derive(Clone)]
pub struct TaskStall {
    pub id: AsyncId,
    pub runtime: AsyncRuntime,
    pub name: Option<Name>,
    /// The number of other tasks of that name that stalled with it.
    pub others: u64,
    pub kind: TaskStallKind,
}

/// `usual` is a bound on the 90th percentile of the others of that kind, if there were enough.
#[derive(Clone)]
pub enum TaskStallKind {
    /// `label` is in words that follow "was".
    Parked { label: String, place: Option<Name>, usual: Option<Nanos> },
    /// It was ready, and waited in its runtime's queue. The tasks of its name `lost` this time there, in
    /// that wait and those around it.
    Queued { lost: Nanos },
    /// It kept a thread on which other tasks take turns, and which nothing takes from it.
    BlockedExecutor,
    /// It kept its thread, as in a system call or a call into C, while others could use other threads.
    KeptThread { usual: Nanos },
}

impl TaskStall {
    /// `thread` is the position of one of the process's threads.
    fn during(self, thread: usize, time: Range<Nanos>) -> Stall {
        let id = self.id;
        let mut stall = Stall::new(thread, time, Kind::Task(self));
        stall.subject.async_id = Some(id);
        stall
    }

    /// Returns whether the stall is that of the subject's thread too.
    pub(super) fn is_on_its_thread(&self) -> bool {
        matches!(self.kind, TaskStallKind::BlockedExecutor | TaskStallKind::KeptThread { .. })
    }
}

/// Adds the tasks' stalls that overlap `time`, and removes those of threads that only lacked a task.
pub fn add_to(
    stalls: &mut Stalls,
    selection: &Selection,
    stacks: &StackIndex,
    time: &Range<Nanos>,
    around: Range<Nanos>,
) -> Result<()> {
    let (carriers, mut found) = runs::stalls(selection, time, around)?;
    let mut points = Points::new(selection, &stacks.sites)?;
    let mut parks = ParkFinder::new(selection, time.clone());
    let mut queues = QueueFinder::new(time.clone());
    points.read(time, |index, point, wait| {
        let thread = selection.tasks.position(wait.task_id)?;
        parks.add(index, thread, wait);
        queues.add(point, thread, wait);
        Ok(())
    })?;
    found.extend(parks.found(&points, &stacks.places)?);
    found.extend(queues.found());
    found.retain(|stall| is_victim(selection, stall.subject.task));

    let gaps = async_gaps(selection)?;
    let is_lack_of_tasks = |stall: &Stall| {
        let time = &stall.subject.time;
        carriers.is_executor(&selection.tasks.all()[stall.subject.task])
            && gaps.cover(time.start, time.end) < stall.subject.dur() / 2
            && may_be_a_runtimes_habit(&stall.kind)
    };
    stalls.found.retain(|stall| !is_lack_of_tasks(stall));
    stalls.pause.take_if(|pause| is_lack_of_tasks(pause));
    stalls.found.extend(found);
    stalls.has_tasks = !carriers.is_empty();
    Ok(())
}

fn may_be_a_runtimes_habit(kind: &Kind) -> bool {
    match kind {
        Kind::Wait { blocked, .. } => {
            matches!(blocked.reason, Some(WaitReason::Futex | WaitReason::Poll | WaitReason::Sleep))
        }
        Kind::Busy { .. } | Kind::Occupied { .. } => true,
        Kind::Pressure { resource, .. } => matches!(resource, Resource::Lock(_)),
        _ => false,
    }
}
