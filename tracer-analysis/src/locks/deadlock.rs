//! Finds threads that wait for each other, and were all seen to do so at one moment.

use std::ops::Range;

use anyhow::Result;
use serde::{Serialize, Serializer};

use super::Functions;
use super::graph::{Cycle, Graph};
use super::waiting::{Node, SAME_MOMENT, WaitsFor, last_waits, who_waits_for_whom};
use crate::{Places, Selection, Split, Task};
use tracer_format::schema::{Name, Nanos, Wait};

const MAX_CYCLES: usize = 16;

/// It serializes as the list of its threads.
#[derive(Clone)]
pub struct Deadlock<'a> {
    /// Each waits for the next, and the last for the first.
    pub threads: Vec<DeadlockedThread<'a>>,
    /// The time for which all of them were seen to wait.
    pub time: Range<Nanos>,
    /// The other threads that cannot go on, and how many of those wait for a lock.
    pub behind: Vec<&'a Task>,
    pub behind_on_locks: usize,
}

#[derive(Clone, Serialize)]
pub struct DeadlockedThread<'a> {
    pub pid: Option<i32>,
    pub tid: Option<i32>,
    pub comm: &'a str,
    pub container: Option<&'a Name>,
    pub reason: Option<&'static str>,
    pub object: Option<Name>,
    #[serde(rename = "where")]
    pub place: Option<Name>,
    /// The stack, leaf first.
    pub functions: Vec<Name>,
    #[serde(skip)]
    pub task: &'a Task,
    #[serde(skip)]
    pub waits_for: WaitsFor,
}

impl Serialize for Deadlock<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        self.threads.serialize(out)
    }
}

/// Returns the deadlocks that hold up a chosen thread, the latest to begin first.
pub fn deadlocks(selection: &Selection) -> Result<Vec<Deadlock<'_>>> {
    let waits = last_waits(selection)?;
    if waits.values().all(|(_, wait)| wait.holder_task_id.is_none()) {
        return Ok(Vec::new());
    }
    let graph = Graph::of_stuck(who_waits_for_whom(selection, &waits)?);
    let wait_of = |node: &Node| match node {
        Node::Thread(thread) => waits.get(thread),
        Node::Process(_) => None,
    };
    let mut cycles = graph.cycles();
    cycles.retain(|it| it.nodes.iter().chain(&it.behind).filter_map(wait_of).any(|it| it.0.chosen));
    let mut certain = Vec::new();
    for Cycle { nodes, behind } in cycles.into_iter().take(MAX_CYCLES) {
        let needed = graph.reachable(nodes[0]);
        let needed = Vec::from_iter(needed.iter().filter_map(wait_of).map(|(_, wait)| wait));
        let ends = || needed.iter().map(|wait| Split::of(wait).end);
        let start = needed.iter().map(|wait| wait.ts).max().unwrap_or(0);
        let (end, last) = (ends().min().unwrap_or(0), ends().max().unwrap_or(0));
        let mut threads = Vec::from_iter(nodes.iter().filter_map(wait_of));
        let first =
            (0..threads.len()).min_by_key(|&at| (WaitsFor::of(&threads[at].1), threads[at].1.ts));
        threads.rotate_left(first.unwrap_or(0));
        if start < end
            && last.saturating_sub(end) <= SAME_MOMENT
            && selection.window.overlaps(start, end)
            && !matches!(threads[..], [(_, wait)] if is_ended_by_others(selection, wait)?)
        {
            certain.push((threads, start..end, Vec::from_iter(behind.iter().filter_map(wait_of))));
        }
    }
    if certain.is_empty() {
        return Ok(Vec::new());
    }
    certain.sort_by_key(|(_, time, _)| std::cmp::Reverse(time.start));
    let stacks = certain.iter().flat_map(|it| &it.0).filter_map(|(_, wait)| wait.stack_id);
    let functions = Functions::read(&selection.trace, stacks)?;
    let places = Places::read(&selection.trace)?;
    let deadlocks = certain.into_iter().map(|(threads, time, behind)| Deadlock {
        threads: Vec::from_iter(threads.into_iter().map(|&(task, ref wait)| DeadlockedThread {
            pid: task.pid,
            tid: task.tid,
            comm: &task.comm,
            container: task.container_label(),
            reason: wait.reason.map(|it| it.as_str()),
            object: wait.object.clone().filter(|_| WaitsFor::of(wait) != WaitsFor::Exit),
            place: wait.stack_id.and_then(|_| places.name(places.of(wait.stack_id))),
            functions: functions.of(wait.stack_id),
            task,
            waits_for: WaitsFor::of(wait),
        })),
        time,
        behind_on_locks: behind.iter().filter(|it| WaitsFor::of(&it.1) != WaitsFor::Exit).count(),
        behind: behind.iter().map(|it| it.0).collect(),
    });
    Ok(deadlocks.collect())
}

/// Some programs park a thread on a mutex that it has, for another to unlock. This returns whether
/// an earlier wait at the same place shows that.
fn is_ended_by_others(selection: &Selection, wait: &Wait) -> Result<bool> {
    for other in selection.rows::<Wait>() {
        let other = other?;
        if (other.object_id, other.stack_id) == (wait.object_id, wait.stack_id)
            && other.waker_task_id.is_some()
            && other.signaled == Some(false)
        {
            return Ok(true);
        }
    }
    Ok(false)
}
