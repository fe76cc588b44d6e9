//! How tasks spent the window: on a CPU, waiting for one, or blocked.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use anyhow::Result;

use super::{Group, Grouping, Selection, Split, Window, add, add_known};
use tracer_format::schema::{Nanos, Run, State, Wait};

/// Time off the CPU, in parts that do not overlap.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct OffCpu {
    pub blocked: Nanos,
    pub runq: Nanos,
    /// `None` where the kernel does not show throttling.
    pub throttled: Option<Nanos>,
    /// Blocked or runnable: the wakeup was not seen.
    pub unknown: Nanos,
}

impl OffCpu {
    /// The part of a wait that lies in the window, with throttled time spread evenly.
    /// [`Selection::off_cpu`] puts that where it was.
    pub fn of(wait: &Wait, window: &Window) -> Self {
        let (split, runq) = (Split::of(wait), wait.runq_dur);
        let inside = window.clip(wait.ts, split.end);
        let runnable_inside = window.clip(split.woken, split.end);
        let throttled = split.throttled_in(runnable_inside);
        let rest = inside - runnable_inside;
        Self {
            blocked: if runq.is_some() { rest } else { 0 },
            runq: runnable_inside - throttled,
            throttled: wait.throttled_dur.map(|_| throttled),
            unknown: if runq.is_some() { 0 } else { rest },
        }
    }

    pub fn runnable(&self) -> Nanos {
        self.runq.saturating_add(self.throttled.unwrap_or(0))
    }

    pub fn total(&self) -> Nanos {
        self.runnable().saturating_add(self.blocked).saturating_add(self.unknown)
    }

    pub fn merge(&mut self, other: &Self) {
        add(&mut self.blocked, other.blocked);
        add(&mut self.runq, other.runq);
        add_known(&mut self.throttled, other.throttled);
        add(&mut self.unknown, other.unknown);
    }
}

#[derive(Clone, Debug, Default)]
pub struct Usage {
    pub cpu: Nanos,
    pub off_cpu: OffCpu,
    /// The most run-queue time in one wait.
    pub max_runq: Nanos,
    pub switches: u64,
    pub preemptions: u64,
}

impl Usage {
    pub fn merge(&mut self, other: &Self) {
        add(&mut self.cpu, other.cpu);
        self.off_cpu.merge(&other.off_cpu);
        self.max_runq = self.max_runq.max(other.max_runq);
        self.switches += other.switches;
        self.preemptions += other.preemptions;
    }
}

/// For every task, chosen or not.
pub struct UsageByTask<'a> {
    selection: &'a Selection,
    /// By position. `None` for a task with no run or wait in the window.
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

    /// Without the waits, for a caller that has no use for them or reads them itself.
    pub(super) fn from_runs(selection: &'a Selection) -> Result<Self> {
        let Selection { window, tasks, .. } = selection;
        let mut usage = vec![None::<Usage>; tasks.all().len()];
        for run in selection.rows::<Run>() {
            let run = run?;
            let end = run.ts.saturating_add(run.dur);
            let switched = window.contains(end) && run.end_state.is_switch();
            if switched || window.overlaps(run.ts, end) {
                let usage = usage[tasks.position(run.task_id)?].get_or_insert_default();
                add(&mut usage.cpu, window.clip(run.ts, end));
                usage.switches += u64::from(switched);
                usage.preemptions += u64::from(switched && run.end_state == State::Preempted);
            }
        }
        Ok(Self { selection, usage })
    }

    pub(super) fn add_wait(&mut self, position: usize, off_cpu: &OffCpu) {
        let usage = self.usage[position].get_or_insert_default();
        usage.off_cpu.merge(off_cpu);
        usage.max_runq = usage.max_runq.max(off_cpu.runq);
    }

    /// Each task that ran or waited, by position.
    pub(super) fn iter(&self) -> impl Iterator<Item = (usize, &Usage)> {
        self.usage.iter().enumerate().filter_map(|(at, usage)| Some((at, usage.as_ref()?)))
    }

    /// That of the recorder's threads that are not chosen, with how many processes and threads they are.
    pub fn of_recorder(&self) -> Option<(Group<'a>, Usage)> {
        let (tasks, mut members, mut sum) = (&self.selection.tasks, Vec::new(), Usage::default());
        for (position, usage) in self.iter() {
            if tasks.all()[position].recorder && !tasks.all()[position].chosen {
                members.push(position);
                sum.merge(usage);
            }
        }
        Some((tasks.group(*members.first()?, &members), sum))
    }

    /// The chosen tasks, with the most CPU time first.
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

#[cfg(test)]
mod tests {
    use super::*;
    use tracer_format::fixtures::wait;
    use tracer_format::schema::WaitReason;

    #[test]
    fn a_wait_cut_anywhere_adds_up_to_the_whole() {
        let whole = Wait { throttled_dur: Some(7), ..wait(1, 10, 50, Some(WaitReason::Io), 13) };
        for cut in 0..60 {
            let [mut sum, after] = [0..cut, cut..60]
                .map(|bounds| OffCpu::of(&whole, &Window { trace: 0..60, bounds }));
            assert_eq!(sum.blocked, (cut - 10).clamp(0, 20));
            sum.merge(&after);
            assert_eq!((sum.blocked, sum.runnable(), sum.unknown), (20, 20, 0));
            assert!(matches!(sum.throttled, Some(6 | 7)));
        }
    }
}
