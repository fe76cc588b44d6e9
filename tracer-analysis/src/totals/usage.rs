//! How tasks spent the window: on a CPU, waiting for one, or blocked.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use anyhow::Result;
use serde::Serialize;

use crate::{Group, Grouping, OffCpu, Selection, TakenTime, add};
use tracer_format::schema::{Nanos, Run, State, Wait};

#[derive(Clone, Debug, Default, Serialize)]
pub struct Usage {
    #[serde(rename = "cpu_dur")]
    pub cpu: Nanos,
    #[serde(flatten)]
    pub off_cpu: OffCpu,
    /// The longest run-queue time of a single wait.
    #[serde(rename = "max_runq_dur")]
    pub max_runq: Nanos,
    pub switches: u64,
    pub preemptions: u64,
    /// The parts of `cpu` that were not the tasks' own work.
    #[serde(flatten)]
    pub taken: TakenTime,
}

impl Usage {
    pub fn merge(&mut self, other: &Self) {
        add(&mut self.cpu, other.cpu);
        self.off_cpu.merge(&other.off_cpu);
        self.max_runq = self.max_runq.max(other.max_runq);
        self.switches += other.switches;
        self.preemptions += other.preemptions;
        self.taken.merge(&other.taken);
    }
}

/// The usage of every task, including those that the filter does not choose.
pub struct UsageByTask<'a> {
    selection: &'a Selection,
    /// The index is the task's position. A task with no run or wait in the window has `None`.
    usage: Vec<Option<Usage>>,
}

impl<'a> UsageByTask<'a> {
    pub fn read(selection: &'a Selection) -> Result<Self> {
        let Selection { window, tasks, .. } = selection;
        let mut this = Self::from_runs(selection)?;
        for wait in selection.rows::<Wait>() {
            let wait = wait?;
            if window.overlaps(wait.ts, wait.ts.saturating_add(wait.dur)) {
                let position = tasks.position(wait.task_id)?;
                this.add_wait(position, &selection.off_cpu(&wait, position));
            }
        }
        Ok(this)
    }

    /// Reads only the runs, for a caller that does not need the waits or reads them itself.
    pub(crate) fn from_runs(selection: &'a Selection) -> Result<Self> {
        let Selection { window, tasks, .. } = selection;
        let mut usage = vec![None::<Usage>; tasks.all().len()];
        for run in selection.rows::<Run>() {
            let run = run?;
            let end = run.ts.saturating_add(run.dur);
            let switched = window.contains(end) && run.end_state.is_switch();
            if switched || window.overlaps(run.ts, end) {
                let usage = usage[tasks.position(run.task_id)?].get_or_insert_default();
                let dur = window.clip(run.ts, end);
                add(&mut usage.cpu, dur);
                usage.taken.merge(&TakenTime::of(&run, dur));
                usage.switches += u64::from(switched);
                usage.preemptions += u64::from(switched && run.end_state == State::Preempted);
            }
        }
        Ok(Self { selection, usage })
    }

    pub(crate) fn add_wait(&mut self, position: usize, off_cpu: &OffCpu) {
        let usage = self.usage[position].get_or_insert_default();
        usage.off_cpu.merge(off_cpu);
        usage.max_runq = usage.max_runq.max(off_cpu.runq);
    }

    /// Returns the position and the usage of each task that ran or waited.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (usize, &Usage)> {
        self.usage.iter().enumerate().filter_map(|(at, usage)| Some((at, usage.as_ref()?)))
    }

    /// Returns the recorder's threads that are not chosen as one group, with their usage.
    pub(crate) fn of_recorder(&self) -> Option<(Group<'a>, Usage)> {
        let tasks = &self.selection.tasks;
        let mut members = Vec::new();
        let mut sum = Usage::default();
        for (position, usage) in self.iter() {
            if tasks.all()[position].recorder && !tasks.all()[position].chosen {
                members.push(position);
                sum.merge(usage);
            }
        }
        Some((tasks.group(*members.first()?, &members), sum))
    }

    /// Returns the groups of the chosen tasks, with the most CPU time first.
    pub fn grouped(&self, grouping: Grouping) -> Vec<(Group<'a>, Usage)> {
        let tasks = &self.selection.tasks;
        let leaders = tasks.leaders(grouping);
        let mut groups = BTreeMap::<usize, (Vec<usize>, Usage)>::new();
        for (position, usage) in self.iter().filter(|&(at, _)| tasks.all()[at].chosen) {
            let (members, sum) = groups.entry(leaders[position]).or_default();
            members.push(position);
            sum.merge(usage);
        }
        let mut rows: Vec<_> = (groups.into_iter())
            .map(|(leader, (members, usage))| (tasks.group(leader, &members), usage))
            .collect();
        rows.sort_by_key(|(_, usage)| Reverse((usage.cpu, usage.off_cpu.runnable())));
        rows
    }
}
