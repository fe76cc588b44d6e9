//! `--by container` and `--by pod`.

use anyhow::Result;
use rustc_hash::FxHashMap;
use serde::Serialize;

use super::counters::{CounterColumns, Counters, CountersByGroup};
use super::identity::{Placement, PodColumns};
use super::view::View;
use crate::totals::queueing;
use crate::{Grouping, Quota, QuotaLimits, Selection, Task, Usage, functions_by};
use tracer_format::schema::{Class, Name, Nanos};

const MAX_TOP_FUNCTIONS: usize = 5;

/// A row of a container or of a pod. `I` has the columns that identify it.
#[derive(Default, Serialize)]
pub struct ContainerRow<I> {
    #[serde(flatten)]
    pub identity: I,
    pub processes: u64,
    pub threads: u64,
    /// These keys are absent if context switches were not recorded.
    #[serde(flatten)]
    pub sched: Option<RunQueue>,
    #[serde(flatten)]
    pub counters: Counters,
    pub top_functions: Vec<TopFunction>,
    /// The label of the container or pod. It is `None` for the tasks that are in none.
    #[serde(skip)]
    pub label: Option<Name>,
    /// The CPU quotas that were reached.
    #[serde(skip)]
    pub quotas: Vec<Quota>,
}

#[derive(Default, Serialize)]
pub struct ContainerColumns {
    #[serde(flatten)]
    pub placement: Placement,
    pub image: Option<Name>,
}

/// Usage, with the percentiles of run-queue latency.
#[derive(Default, Serialize)]
pub struct RunQueue {
    #[serde(flatten)]
    pub usage: Usage,
    pub p50_runq_dur: Option<Nanos>,
    pub p99_runq_dur: Option<Nanos>,
    pub exact_percentiles: bool,
}

#[derive(Clone, Serialize)]
pub struct TopFunction {
    pub event: Name,
    pub function: Name,
    pub module: Option<Name>,
    pub self_dur: Option<Nanos>,
    pub self_samples: u64,
    /// The function's own part of the samples of its container or pod.
    pub share: f64,
}

/// Returns a row for each container, with the most CPU time first.
pub fn by_container(
    selection: &Selection,
    limit: Option<usize>,
) -> Result<View<'_, ContainerRow<ContainerColumns>, CounterColumns>> {
    read(selection, Grouping::Container, limit, |task| {
        let image = task.container.as_ref().and_then(|container| container.image.clone());
        let columns = ContainerColumns { placement: Placement::of(task), image };
        (columns, task.container_label().cloned())
    })
}

/// Returns a row for each pod, with the most CPU time first.
pub fn by_pod(
    selection: &Selection,
    limit: Option<usize>,
) -> Result<View<'_, ContainerRow<PodColumns>, CounterColumns>> {
    read(selection, Grouping::Pod, limit, |task| {
        (PodColumns::of(task), task.pod().map(|pod| pod.label.clone()))
    })
}

/// `identify` returns the identifying columns and the label of a task's group.
fn read<I: Default + 'static>(
    selection: &Selection,
    grouping: Grouping,
    limit: Option<usize>,
    identify: fn(&Task) -> (I, Option<Name>),
) -> Result<View<'_, ContainerRow<I>, CounterColumns>> {
    let functions = top_functions(selection, grouping)?;
    let queueing = queueing(selection, grouping)?;
    let has_sched = !selection.lacks(Class::Sched);
    // Without context switches every chosen group gets a row, since it may have samples or counts.
    let groups: Vec<_> = match has_sched {
        true => queueing.usage.grouped(grouping),
        false => selection.tasks.groups(grouping).map(|it| (it, Usage::default())).collect(),
    };
    let leaders = selection.tasks.leaders(grouping);
    let quotas = QuotaLimits::by_group(selection, |position| leaders[position])?;
    let counters = CountersByGroup::read(selection, grouping)?;
    let columns = counters.columns.clone();
    let percentiles = queueing.runq;
    let mut view = View::new(groups, limit, move |(group, usage)| {
        let (identity, label) = identify(group.leader);
        let runq = percentiles.get(&group.position).copied().unwrap_or_default();
        ContainerRow {
            identity,
            processes: group.processes,
            threads: group.threads,
            sched: has_sched.then(|| RunQueue {
                usage: usage.clone(),
                p50_runq_dur: runq.p50,
                p99_runq_dur: runq.p99,
                exact_percentiles: !runq.approximate,
            }),
            counters: counters.of(group),
            top_functions: functions.get(&group.position).cloned().unwrap_or_default(),
            label,
            quotas: quotas.get(&group.position).cloned().unwrap_or_default(),
        }
    });
    view.blank.sched = has_sched.then(RunQueue::default);
    Ok(view.with_columns(columns))
}

/// Returns the hottest functions of each group's first event, by the position of the group's leader.
fn top_functions(
    selection: &Selection,
    grouping: Grouping,
) -> Result<FxHashMap<usize, Vec<TopFunction>>> {
    let mut groups = FxHashMap::<_, Vec<TopFunction>>::default();
    for cost in functions_by(selection, grouping)? {
        let top = groups.entry(cost.group).or_default();
        let is_first_event = top.first().is_none_or(|first| first.event == cost.event);
        if is_first_event && cost.own.samples > 0 && top.len() < MAX_TOP_FUNCTIONS {
            top.push(TopFunction {
                share: cost.self_share(),
                event: cost.event,
                function: cost.function,
                module: cost.module,
                self_dur: cost.own.dur,
                self_samples: cost.own.samples,
            });
        }
    }
    Ok(groups)
}
