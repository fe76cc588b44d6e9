//! Sums the long waits for each lock. A shorter wait has no stack, and so no lock that is known.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use anyhow::Result;
use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashSet};

use super::holds::{Holders, Holds};
use super::waiting::WaitsFor;
use crate::delay::Blocking;
use crate::parking::Parts;
use crate::{Grouping, Places, Primitive, Selection, Split, add};
use tracer_format::schema::{
    AsyncWait, Name, Nanos, ParkReason, ProcessId, StackId, Wait, WaitReason,
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum LockKind {
    /// A mutex, a read-write lock or a monitor.
    #[default]
    Lock,
    Gil,
    FileLock,
    KernelLock,
    /// A mutex of goroutines or other async tasks.
    Async,
}

pub struct Lock {
    pub kind: LockKind,
    pub object: Option<Name>,
    pub object_id: Option<i64>,
    /// Both lists have the most delay first.
    pub waiters: Vec<Waiters>,
    pub holders: Vec<Holders>,
}

/// The waits of one pool of threads for one lock, at one place.
#[derive(Default)]
pub struct Waiters {
    /// The positions of the tasks.
    pub tasks: BTreeSet<usize>,
    pub place: usize,
    pub waits: u64,
    pub delay: Nanos,
    /// The part of `delay` in waits that a release ended.
    pub released: Nanos,
    /// The longest wait, and its stack.
    pub longest: (Nanos, Option<StackId>),
}

/// A lock without an id goes by its process, and by its name or the function that takes it.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Identity {
    Id(i64),
    InProcess(ProcessId, Option<Name>),
}

impl Lock {
    pub fn delay(&self) -> Nanos {
        self.waiters.iter().fold(0, |sum, it| sum.saturating_add(it.delay))
    }
}

impl Waiters {
    fn add(&mut self, task: usize, dur: Nanos, stack: Option<StackId>, is_released: bool) {
        self.tasks.insert(task);
        self.waits += 1;
        add(&mut self.delay, dur);
        add(&mut self.released, if is_released { dur } else { 0 });
        self.longest = self.longest.max((dur, stack));
    }
}

pub(super) fn kind_of(wait: &Wait, primitive: Option<Primitive>) -> Option<LockKind> {
    match (wait.reason?, primitive) {
        (WaitReason::FileLock, _) => Some(LockKind::FileLock),
        (WaitReason::KernelLock, _) => Some(LockKind::KernelLock),
        (WaitReason::Futex, Some(Primitive::Gil)) => Some(LockKind::Gil),
        (WaitReason::Futex, _) => {
            let is_held = wait.holder_task_id.is_some() && WaitsFor::of(wait) == WaitsFor::Lock;
            (is_held || primitive.is_some_and(Primitive::is_lock)).then_some(LockKind::Lock)
        }
        _ => None,
    }
}

/// Returns the locks for which chosen threads waited, the one with the most delay first.
pub fn contended(selection: &Selection, places: &Places) -> Result<Vec<Lock>> {
    let Selection { tasks, window, .. } = selection;
    let pools = tasks.leaders(Grouping::Pool);
    let mut locks = IndexMap::<_, Lock, FxBuildHasher>::default();
    let mut sums = IndexMap::<_, Waiters, FxBuildHasher>::default();
    let mut index_of = |kind, identity, object| {
        let object_id = if let Identity::Id(id) = identity { Some(id) } else { None };
        let entry = locks.entry((kind, identity));
        let index = entry.index();
        entry.or_insert(Lock { kind, object, object_id, waiters: Vec::new(), holders: Vec::new() });
        index
    };
    let (mut idle, mut holds) = (FxHashSet::default(), Holds::default());
    for wait in selection.rows::<Wait>() {
        let wait = wait?;
        if wait.stack_id.is_none() {
            continue;
        }
        let (at, place) = (tasks.position(wait.task_id)?, places.of(wait.stack_id));
        let (task, primitive) = (&tasks.all()[at], places.primitive(place));
        let Some(kind) = kind_of(&wait, primitive) else {
            if Blocking::of(&wait, task, primitive) == Blocking::ForWork {
                idle.extend(places.function(place).map(|function| (pools[at], function)));
            }
            continue;
        };
        let (identity, object) = match (kind, wait.object_id) {
            (LockKind::Gil, _) => (Identity::InProcess(task.process_id, None), Some("GIL".into())),
            (_, Some(id)) => (Identity::Id(id), wait.object.clone()),
            (_, None) => {
                let name = wait.object.clone().or_else(|| places.function(place));
                (Identity::InProcess(task.process_id, name), wait.object.clone())
            }
        };
        let lock = index_of(kind, identity, object);
        let dur = window.clip(wait.ts, Split::of(&wait).woken);
        let counts = task.chosen && dur > 0;
        let is_released = wait.waker_task_id.is_some() && wait.signaled != Some(true);
        holds.add(selection, lock, &wait, counts, is_released)?;
        if counts {
            let sum = sums.entry((lock, pools[at], place)).or_default();
            sum.add(at, dur, wait.stack_id, is_released);
        }
    }
    for wait in selection.rows::<AsyncWait>() {
        let wait = wait?;
        let dur = window.clip(wait.ts, Parts::of(&wait).woken);
        let is_on_a_lock = wait.reason == Some(ParkReason::Mutex) && dur > 0;
        let Some(at) = tasks.chosen(wait.task_id)?.filter(|_| is_on_a_lock) else { continue };
        let place = places.of_task(wait.stack_id);
        let identity = Identity::InProcess(tasks.all()[at].process_id, places.function(place));
        let sum = sums.entry((index_of(LockKind::Async, identity, None), 0, place)).or_default();
        sum.add(at, dur, wait.stack_id, wait.wake_source.is_some());
    }

    let mut locks = Vec::from_iter(locks.into_values());
    for ((lock, pool, place), sum) in sums {
        // The idle workers of some pools queue on a lock for their turn to wait for work.
        let is_idle = locks[lock].kind == LockKind::Lock
            && places.function(place).is_some_and(|function| idle.contains(&(pool, function)));
        locks[lock].waiters.extend((!is_idle).then_some(Waiters { place, ..sum }));
    }
    holds.divide(selection, places, &mut locks)?;
    locks.retain(|lock| !lock.waiters.is_empty());
    locks.iter_mut().for_each(|lock| lock.waiters.sort_by_key(|it| Reverse(it.delay)));
    locks.sort_by_cached_key(|lock| Reverse(lock.delay()));
    Ok(locks)
}
