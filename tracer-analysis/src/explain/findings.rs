//! Lists what was unusual in a time range, with one row for the stalls that are alike.

use std::ops::Range;

use anyhow::Result;
use jiff::Timestamp;
use serde::Serialize;

use super::outsiders::busiest_outsider;
use super::slow_request::RequestSearch;
use super::summary::ConcurrentStall;
use super::transactions::idle_transaction;
use super::tree::PathTree;
use crate::parking::task_name;
use crate::stack_index::StackIndex;
use crate::stalls::{Kind, Resource, Stall, Stalls, TaskStall, TaskStallKind, stalls};
use crate::{Primitive, Selection, Task, WallClock};
use tracer_format::schema::{Name, Nanos};

/// Threads of one name that stalled in one way at one time, or the threads of a stopped process. The
/// fields describe the first of them.
#[derive(Clone, Serialize)]
pub struct Finding<'a> {
    pub ts: Nanos,
    pub dur: Nanos,
    pub pid: Option<i32>,
    pub tid: Option<i32>,
    pub comm: &'a Name,
    pub container: Option<&'a Name>,
    pub threads: usize,
    pub kind: &'static str,
    pub unfinished: bool,
    /// The label of the stall, in words that follow "was".
    pub what: String,
    /// The async task and its name, if the stall is one's. `threads` then counts tasks.
    pub async_id: Option<i64>,
    pub async_name: Option<Name>,
    #[serde(skip)]
    pub task: &'a Task,
    /// The wall-clock time at `ts`.
    #[serde(skip)]
    pub time: Option<Timestamp>,
}

impl Finding<'_> {
    /// Names the threads or async tasks that stalled.
    pub fn who(&self) -> String {
        let who = match &self.async_name {
            Some(name) => format!("{name} of {}", self.task.label_without_ids()),
            None => self.task.label(),
        };
        if self.threads > 1 { format!("{who} and {} more", self.threads - 1) } else { who }
    }
}

pub struct Findings<'a> {
    /// The most informative finding comes first.
    pub rows: Vec<Finding<'a>>,
    /// The time range that was searched.
    pub time: Range<Nanos>,
    pub(super) stalls: Stalls,
    pub(super) requests: RequestSearch,
    selection: &'a Selection,
}

impl<'a> Findings<'a> {
    /// Finds the stalls of threads and calls.
    pub(super) fn of(
        selection: &'a Selection,
        stacks: &StackIndex,
        time: Range<Nanos>,
    ) -> Result<Self> {
        Self::list(
            selection,
            stalls(selection, stacks, time.clone())?,
            RequestSearch::default(),
            time,
        )
    }

    /// Finds those too, but puts first a request that stands out: it is what somebody waited for.
    pub(super) fn with_requests(
        selection: &'a Selection,
        stacks: &StackIndex,
        time: Range<Nanos>,
    ) -> Result<Self> {
        let mut stalls = stalls(selection, stacks, time.clone())?;
        let (requests, unusual) = RequestSearch::of(selection, stacks, &time)?;
        stalls.found.splice(..0, unusual);
        Self::list(selection, stalls, requests, time)
    }

    fn list(
        selection: &'a Selection,
        stalls: Stalls,
        requests: RequestSearch,
        time: Range<Nanos>,
    ) -> Result<Self> {
        let clock = WallClock::read(&selection.trace)?;
        let mut rows = Vec::<(&Stall, Finding)>::new();
        for stall in &stalls.found {
            let task = &selection.tasks.all()[stall.subject.task];
            let what = label(stall);
            let name = task.label_without_ids();
            let (async_name, threads) = match &stall.kind {
                Kind::Task(it) => {
                    (Some(task_name(it.name.as_ref(), it.runtime)), it.others as usize + 1)
                }
                _ => (None, 1),
            };
            let alike = rows.iter_mut().find(|(first, row)| {
                let is_one_stop =
                    matches!(stall.kind, Kind::Stopped) && row.task.process_id == task.process_id;
                row.what == what
                    && row.async_name == async_name
                    && first.overlaps(stall)
                    && (is_one_stop || row.task.label_without_ids() == name)
            });
            if let Some((_, row)) = alike {
                row.threads += threads;
                continue;
            }
            let row = Finding {
                ts: stall.subject.time.start,
                dur: stall.subject.dur(),
                pid: task.pid,
                tid: task.tid.filter(|_| stall.is_of_thread()),
                comm: &task.comm,
                container: task.container_label(),
                threads,
                kind: stall.kind.as_str(),
                unfinished: stall.unfinished,
                what,
                async_id: stall.subject.async_id.map(|id| id.0),
                async_name,
                task,
                time: clock.time(stall.subject.time.start),
            };
            rows.push((stall, row));
        }
        Ok(Self {
            rows: rows.into_iter().map(|(_, row)| row).collect(),
            time,
            stalls,
            requests,
            selection,
        })
    }

    pub(super) fn first(&self) -> Option<&Stall> {
        self.stalls.found.first()
    }

    fn task(&self, stall: &Stall) -> &'a Task {
        &self.selection.tasks.all()[stall.subject.task]
    }

    /// Returns a stall of another thread at the time of the path, if that ends in a timeout or a
    /// hang, or else a hog that the path may have missed. That is the next thing to look at.
    pub(super) fn concurrent_with(&self, tree: &PathTree) -> Result<Option<ConcurrentStall<'a>>> {
        if !tree.ends_without_an_answer() {
            return busiest_outsider(self.selection, tree);
        }
        Ok(idle_transaction(self.selection, tree)?.or_else(|| self.stall_during(tree)))
    }

    fn stall_during(&self, tree: &PathTree) -> Option<ConcurrentStall<'a>> {
        let notable = || tree.lines.iter().filter(|line| tree.share(line.excess()) >= 5.0);
        let is_elsewhere = |stall: &&Stall| {
            let time = &stall.subject.time;
            let own = &tree.time;
            let shared = time.end.min(own.end).saturating_sub(time.start.max(own.start));
            shared >= own.end.saturating_sub(own.start) / 2
                && notable().all(|line| line.task.thread_id != self.task(stall).thread_id)
        };
        // A thread that waits for an answer, or in the same place, is most likely another victim.
        let may_be_a_cause = |stall: &&Stall| match &stall.kind {
            Kind::Stopped => true,
            Kind::Wait { blocked, place, primitive, .. } => {
                (blocked.is_writing()
                    || blocked.is_for_a_file_lock()
                    || blocked.uninterruptible
                    || primitive.is_some_and(Primitive::is_lock))
                    && notable().all(|line| line.place.as_ref().map(|it| &it.0) != place.as_ref())
            }
            _ => false,
        };
        let others = self.stalls.found.iter().filter(is_elsewhere).filter(may_be_a_cause);
        // A stopped thread is preferred to any other.
        let stall = others.min_by_key(|it| !matches!(it.kind, Kind::Stopped))?;
        Some(ConcurrentStall {
            task: self.task(stall),
            dur: stall.subject.dur(),
            what: label(stall),
        })
    }
}

fn label(stall: &Stall) -> String {
    match &stall.kind {
        Kind::Stopped => "stopped or frozen".into(),
        Kind::Call { .. } => {
            format!(
                "in a call of {}",
                stall.subject.call.as_ref().map_or("", |call| &call.function)
            )
        }
        Kind::Request { .. } => {
            let name = stall.subject.request.as_ref().and_then(|request| request.name.as_deref());
            name.map_or("in a request".into(), |name| format!("in the request {name}"))
        }
        Kind::Wait { blocked, place: Some(place), primitive, .. } => {
            format!("{}, in {place}", blocked.label(*primitive))
        }
        Kind::Wait { blocked, .. } => blocked.label(None),
        Kind::Busy { .. } => "busy without a break".into(),
        Kind::Occupied { .. } => "never free for new work".into(),
        Kind::Pressure { resource: Resource::Cpu, .. } => "short of CPU".into(),
        Kind::Pressure { resource: Resource::Disk, .. } => "often waiting for a slow disk".into(),
        Kind::Pressure { resource: Resource::Memory, .. } => "often waiting for pages".into(),
        Kind::Pressure { resource: Resource::Lock(_), .. } => "often waiting for a lock".into(),
        Kind::Pressure { resource: Resource::Gil, .. } => "often waiting for the GIL".into(),
        Kind::Task(TaskStall { kind, .. }) => match kind {
            TaskStallKind::Parked { label, place: Some(place), .. } => {
                format!("{label}, in {place}")
            }
            TaskStallKind::Parked { label, .. } => label.clone(),
            TaskStallKind::Queued { .. } => "in its runtime's queue".into(),
            TaskStallKind::BlockedExecutor => "blocking its executor's thread".into(),
            TaskStallKind::KeptThread { .. } => "on its thread without a break".into(),
        },
    }
}
