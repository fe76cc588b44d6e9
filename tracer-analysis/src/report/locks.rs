//! `--by lock`: the locks that delayed work, with those who waited and those who held them.

use std::collections::BTreeSet;

use anyhow::Result;
use serde::Serialize;

use super::identity::{GroupName, Placement};
use super::view::View;
use crate::locks::{Functions, Holders, Lock, LockKind, Waiters, contended};
use crate::{Places, Selection};
use tracer_format::schema::{Name, Nanos, StackId};

/// A row lists at most this many groups of waiters, and as many of holders.
const MAX_GROUPS: usize = 5;

#[derive(Default, Serialize)]
pub struct LockRow {
    /// A symbol, an address or a path. A runtime's lock has none.
    pub object: Option<Name>,
    pub object_id: Option<i64>,
    pub kind: LockKind,
    /// The pid, if all waiters are of one process.
    pub pid: Option<i32>,
    pub comm: Name,
    pub threads: u64,
    pub waits: u64,
    pub delay_dur: Nanos,
    pub max_dur: Nanos,
    #[serde(flatten)]
    pub placement: Placement,
    pub waiters: Vec<WaiterStack>,
    pub holders: Vec<HolderStack>,
    #[serde(skip)]
    pub who: GroupName,
    /// The part of `delay_dur` in waits that a release ended.
    #[serde(skip)]
    pub released_dur: Nanos,
}

#[derive(Serialize)]
pub struct WaiterStack {
    pub comm: Name,
    pub delay_dur: Nanos,
    /// The stack of the longest wait, leaf first.
    pub functions: Vec<Name>,
    pub pid: Option<i32>,
    pub tid: Option<i32>,
    pub waits: u64,
    #[serde(rename = "where")]
    pub place: Option<Name>,
    #[serde(skip)]
    pub who: GroupName,
}

#[derive(Serialize)]
pub struct HolderStack {
    pub comm: Name,
    /// How long others waited while these threads had the lock.
    pub delay_dur: Nanos,
    /// Where they spent the most time with the lock, or else where they let go of it.
    pub functions: Vec<Name>,
    pub pid: Option<i32>,
    pub release_functions: Vec<Name>,
    pub released_in: Option<Name>,
    pub tid: Option<i32>,
    #[serde(rename = "where")]
    pub place: Option<Name>,
    #[serde(skip)]
    pub who: GroupName,
}

/// Names a set of tasks, which is not empty, after the one that stands first.
pub(super) fn name_of(selection: &Selection, tasks: &BTreeSet<usize>) -> GroupName {
    let tasks = Vec::from_iter(tasks.iter().copied());
    GroupName::of(&selection.tasks.group(tasks[0], &tasks))
}

pub fn by_lock(selection: &Selection, limit: Option<usize>) -> Result<View<'_, LockRow>> {
    let places = Places::read(&selection.trace)?;
    let locks = contended(selection, &places)?;
    let stacks = locks.iter().take(limit.unwrap_or(usize::MAX)).flat_map(|lock| {
        let holders = lock.holders.iter().flat_map(|it| [it.held_in(), it.released_in]);
        lock.waiters.iter().map(|it| it.longest.1).chain(holders).flatten()
    });
    let functions = Functions::read(&selection.trace, stacks)?;
    Ok(View::new(locks, limit, move |lock| row(selection, &places, &functions, lock)))
}

fn row(selection: &Selection, places: &Places, functions: &Functions, lock: &Lock) -> LockRow {
    // A process that exits has no code of its own left by the time that it lets go of its files.
    let place =
        |stack: Option<StackId>| match functions.of(stack).iter().any(|it| &**it == "do_exit") {
            true => Some("[exit]".into()),
            false => stack.and_then(|_| places.name(places.of(stack))),
        };
    let waiter = |it: &Waiters| {
        let who = name_of(selection, &it.tasks);
        WaiterStack {
            comm: who.comm.clone(),
            delay_dur: it.delay,
            functions: functions.of(it.longest.1),
            pid: who.pid,
            tid: who.tid.filter(|_| lock.kind != LockKind::Async),
            waits: it.waits,
            place: it.longest.1.and_then(|_| places.name(it.place)),
            who,
        }
    };
    let holder = |it: &Holders| {
        let (who, stack) = (name_of(selection, &it.tasks), it.held_in().or(it.released_in));
        HolderStack {
            comm: who.comm.clone(),
            delay_dur: it.delay,
            functions: functions.of(stack),
            pid: who.pid,
            release_functions: functions.of(it.released_in),
            released_in: place(it.released_in),
            tid: who.tid,
            place: place(stack),
            who,
        }
    };
    let all = lock.waiters.iter().flat_map(|it| it.tasks.iter().copied());
    let leader = all.clone().next().unwrap_or_default();
    let group = selection.tasks.group(leader, &Vec::from_iter(BTreeSet::from_iter(all)));
    LockRow {
        object: lock.object.clone(),
        object_id: lock.object_id,
        kind: lock.kind,
        pid: group.pid,
        comm: group.leader.comm.clone(),
        threads: group.threads,
        waits: lock.waiters.iter().map(|it| it.waits).sum(),
        delay_dur: lock.delay(),
        max_dur: lock.waiters.iter().map(|it| it.longest.0).max().unwrap_or(0),
        placement: Placement::of(group.leader),
        waiters: lock.waiters.iter().take(MAX_GROUPS).map(waiter).collect(),
        holders: lock.holders.iter().take(MAX_GROUPS).map(holder).collect(),
        who: GroupName::of(&group),
        released_dur: lock.waiters.iter().fold(0, |sum, it| sum.saturating_add(it.released)),
    }
}
