//! Works out who must act before each waiting thread can go on.
//!
//! Only a wait whose holder was seen counts, or one for a child. Any thread of a process can let go
//! of a lock on a file, or make the process exit, so such a wait is for all of those.

use std::collections::BTreeMap;

use anyhow::Result;
use rustc_hash::FxHashMap;

use crate::blocked::Blocked;
use crate::{Selection, Split, Task};
use tracer_format::schema::{Exit, Nanos, ProcessId, ThreadId, Wait, WaitReason};

/// The holders of a cycle must have been seen within this time of each other.
pub const SAME_MOMENT: Nanos = 1_000_000_000;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum WaitsFor {
    Lock,
    FileLock,
    /// The next thread, or its process, must exit.
    Exit,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Node {
    Thread(ThreadId),
    Process(ProcessId),
}

/// The last such wait of each thread, with its task.
pub type LastWaits<'a> = FxHashMap<ThreadId, (&'a Task, Wait)>;

impl WaitsFor {
    pub(super) fn of(wait: &Wait) -> Self {
        match wait.reason {
            Some(WaitReason::FileLock) => Self::FileLock,
            Some(WaitReason::Child) => Self::Exit,
            _ if wait.detail.as_deref() == Some("join") => Self::Exit,
            _ => Self::Lock,
        }
    }
}

pub fn last_waits(selection: &Selection) -> Result<LastWaits<'_>> {
    let mut waits = LastWaits::default();
    for wait in selection.rows::<Wait>() {
        let wait = wait?;
        let is_for_a_child =
            wait.reason == Some(WaitReason::Child) && Blocked::of(&wait).is_in(&["wait"]);
        if wait.holder_task_id.is_some() || is_for_a_child {
            let task = &selection.tasks.all()[selection.tasks.position(wait.task_id)?];
            if waits.get(&task.thread_id).is_none_or(|(_, known)| known.ts < wait.ts) {
                waits.insert(task.thread_id, (task, wait));
            }
        }
    }
    Ok(waits)
}

pub fn who_waits_for_whom(
    selection: &Selection,
    waits: &LastWaits,
) -> Result<BTreeMap<Node, Vec<Node>>> {
    let tasks = &selection.tasks;
    let mut exits = FxHashMap::default();
    for exit in selection.trace.rows::<Exit>(None) {
        let exit = exit?;
        exits.insert(tasks.all()[tasks.position(exit.task_id)?].thread_id, exit.ts);
    }
    // A thread that was killed along with the others may have been free until then.
    let held = || waits.values().map(|it| &it.1).filter(|wait| wait.holder_task_id.is_some());
    let last_began = held().map(|wait| wait.ts).max().unwrap_or(0);
    let last_seen = held().map(|wait| Split::of(wait).end).max().unwrap_or(0);
    let gone_by = last_began.max(last_seen.saturating_sub(SAME_MOMENT));
    let alive =
        tasks.all().iter().filter(|it| exits.get(&it.thread_id).is_none_or(|&ts| ts > gone_by));
    let mut alive =
        Vec::from_iter(BTreeMap::from_iter(alive.map(|it| (it.thread_id, it))).into_values());

    let mut lists = BTreeMap::<Node, Vec<Node>>::new();
    let mut children = FxHashMap::<ProcessId, Vec<Node>>::default();
    // A cycle is followed through a thread that waits for a lock, if the process has one.
    alive.sort_by_key(|task| waits.get(&task.thread_id).map(|(_, wait)| WaitsFor::of(wait)));
    for task in alive {
        let threads = lists.entry(Node::Process(task.process_id)).or_default();
        if let (true, Some(parent)) = (threads.is_empty(), task.parent_process_id) {
            children.entry(parent).or_default().push(Node::Process(task.process_id));
        }
        threads.push(Node::Thread(task.thread_id));
    }
    for (&thread, (task, wait)) in waits {
        let holder = wait.holder_task_id.map(|id| tasks.position(id)).transpose()?;
        let is_parent = |it: &Task| {
            waits.get(&it.thread_id).is_some_and(|(_, it)| it.reason == Some(WaitReason::Child))
        };
        let list = match (holder.map(|at| &tasks.all()[at]), WaitsFor::of(wait)) {
            (None, _) => children.remove(&task.process_id).unwrap_or_default(),
            // Who else has the descriptor is only evident if its taker waits for a child, as flock(1) does.
            (Some(it), _) if wait.detail.as_deref() == Some("inherited") && !is_parent(it) => {
                Vec::new()
            }
            (Some(it), WaitsFor::FileLock) => vec![Node::Process(it.process_id)],
            (Some(it), _) => vec![Node::Thread(it.thread_id)],
        };
        lists.insert(Node::Thread(thread), list);
    }
    Ok(lists)
}
