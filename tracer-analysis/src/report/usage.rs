//! `--by process` and `--by thread`: time on a CPU, waiting for one, and blocked.

use anyhow::Result;
use serde::Serialize;

use super::counters::{CounterColumns, Counters, CountersByGroup};
use super::identity::{GroupName, Placement};
use super::view::View;
use crate::totals::process_titles;
use crate::{Group, Grouping, Selection, Title, Usage, UsageByTask};
use tracer_format::schema::Name;

#[derive(Default, Serialize)]
pub struct ProcessRow {
    pub process_id: i64,
    pub pid: Option<i32>,
    pub comm: Name,
    pub threads: u64,
    #[serde(flatten)]
    pub task: TaskColumns,
}

#[derive(Default, Serialize)]
pub struct ThreadRow {
    pub process_id: i64,
    pub thread_id: i64,
    pub pid: Option<i32>,
    pub tid: Option<i32>,
    pub comm: Name,
    #[serde(flatten)]
    pub task: TaskColumns,
}

/// The columns that processes and threads have in common.
#[derive(Default, Serialize)]
pub struct TaskColumns {
    #[serde(flatten)]
    pub placement: Placement,
    /// The process's pid in its own PID namespace.
    pub ns_pid: Option<i32>,
    /// The same as `ns_pid`, but only if that differs from the pid.
    #[serde(skip)]
    pub own_pid: Option<i32>,
    #[serde(flatten)]
    pub usage: Usage,
    #[serde(flatten)]
    pub counters: Counters,
    pub title: Option<Title>,
    pub title_kind: Option<&'static str>,
}

/// Returns a row for each process, with the most CPU time first.
pub fn by_process(
    selection: &Selection,
    limit: Option<usize>,
) -> Result<View<'_, ProcessRow, CounterColumns>> {
    read(selection, Grouping::Process, limit, |group, task| ProcessRow {
        process_id: group.leader.process_id.0,
        pid: group.pid,
        comm: group.leader.comm.clone(),
        threads: group.threads,
        task,
    })
}

/// Returns a row for each thread, with the most CPU time first.
pub fn by_thread(
    selection: &Selection,
    limit: Option<usize>,
) -> Result<View<'_, ThreadRow, CounterColumns>> {
    read(selection, Grouping::Thread, limit, |group, task| ThreadRow {
        process_id: group.leader.process_id.0,
        thread_id: group.leader.thread_id.0,
        pid: group.leader.pid,
        tid: group.leader.tid,
        comm: group.leader.comm.clone(),
        task,
    })
}

fn read<R: Default + 'static>(
    selection: &Selection,
    grouping: Grouping,
    limit: Option<usize>,
    row: fn(&Group, TaskColumns) -> R,
) -> Result<View<'_, R, CounterColumns>> {
    let groups = UsageByTask::read(selection)?.grouped(grouping);
    let counters = CountersByGroup::read(selection, grouping)?;
    let titles = process_titles(selection, groups.iter().map(|(group, _)| group.leader))?;
    let columns = counters.columns.clone();
    let view = View::new(groups, limit, move |(group, usage)| {
        let title = titles.get(&group.leader.process_id);
        let task = TaskColumns {
            placement: Placement::of(group.leader),
            ns_pid: group.leader.ns_pid,
            own_pid: group.leader.own_pid(),
            usage: usage.clone(),
            counters: counters.of(group),
            title: title.cloned(),
            title_kind: title.map(Title::kind),
        };
        row(group, task)
    });
    Ok(view.with_columns(columns))
}

/// A row of the summary: the usage of the processes that share a name and a container.
#[derive(Clone, Serialize)]
pub struct CommandRow {
    pub comm: Name,
    pub pid: Option<i32>,
    pub processes: u64,
    pub threads: u64,
    #[serde(flatten)]
    pub placement: Placement,
    #[serde(flatten)]
    pub usage: Usage,
    #[serde(skip)]
    pub name: GroupName,
}

impl CommandRow {
    pub(super) fn new((group, usage): &(Group, Usage)) -> Self {
        Self {
            comm: group.leader.comm.clone(),
            pid: group.pid,
            processes: group.processes,
            threads: group.threads,
            placement: Placement::of(group.leader),
            usage: usage.clone(),
            name: GroupName::of(group),
        }
    }
}
