//! Sums the time that the chosen tasks lost to memory, to interrupts and to the hypervisor.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use anyhow::Result;
use indexmap::IndexMap;

use crate::{Grouping, Lack, MemoryLimit, Selection, Split, Taker, Task, UsageByTask, add};
use tracer_format::schema::{Name, Nanos, Run, Wait, WaitReason};

/// Some interrupts are part of any work, so they matter from the CPU time divided by this.
const MIN_TAKEN_DIVISOR: Nanos = 5;

/// The time that was lost to one memory limit, to the host's lack of memory, or to dirty pages.
pub struct MemoryDelay<'a> {
    pub limit: Option<MemoryLimit>,
    pub dur: Nanos,
    /// What the time went to, greatest first. It is empty for dirty pages.
    pub parts: Vec<(Lack, Nanos)>,
    /// A task of the name and container that lost the most.
    pub task: &'a Task,
    /// The number of other names that lost time.
    pub others: usize,
}

#[derive(Default)]
struct Sums {
    parts: BTreeMap<Lack, Nanos>,
    by_name: BTreeMap<usize, Nanos>,
}

/// Returns the delays, greatest first. Kernel threads are left out, since some exist to reclaim.
pub fn memory_delays(selection: &Selection) -> Result<Vec<MemoryDelay<'_>>> {
    let Selection { window, tasks, .. } = selection;
    let leaders = tasks.leaders(Grouping::Name);
    let mut all = IndexMap::<(bool, Option<Name>), Sums>::new();
    let mut note = |task_id, lack: Option<Lack>, cgroup, dur: Nanos| -> Result<()> {
        let at = tasks.chosen(task_id)?.filter(|&at| dur > 0 && !tasks.all()[at].kernel_thread);
        if let Some(at) = at {
            let sums = all.entry((lack.is_some(), cgroup)).or_default();
            add(sums.by_name.entry(leaders[at]).or_default(), dur);
            lack.into_iter().for_each(|lack| add(sums.parts.entry(lack).or_default(), dur));
        }
        Ok(())
    };
    for wait in selection.rows::<Wait>() {
        let wait = wait?;
        if matches!(wait.reason, Some(WaitReason::Memory | WaitReason::Writeback)) {
            let dur = window.clip(wait.ts, Split::of(&wait).woken);
            note(wait.task_id, Lack::of(&wait), wait.limit_cgroup, dur)?;
        }
    }
    for run in selection.rows::<Run>() {
        let run = run?;
        if let [.., Some(dur @ 1..)] =
            run.taken_in(window.clip(run.ts, run.ts.saturating_add(run.dur)))
        {
            note(run.task_id, Some(Lack::Reclaim), run.limit_cgroup, dur)?;
        }
    }
    let mut delays = Vec::from_iter(all.into_iter().filter_map(|((_, cgroup), sums)| {
        let task = &tasks.all()[*sums.by_name.iter().max_by_key(|(_, dur)| **dur)?.0];
        let mut parts = Vec::from_iter(sums.parts);
        parts.sort_by_key(|&(_, dur)| Reverse(dur));
        Some(MemoryDelay {
            limit: cgroup.map(|cgroup| MemoryLimit::of(task, cgroup)),
            dur: sums.by_name.values().copied().fold(0, Nanos::saturating_add),
            parts,
            task,
            others: sums.by_name.len() - 1,
        })
    }));
    delays.sort_by_key(|delay| Reverse(delay.dur));
    Ok(delays)
}

/// The time that interrupts or the hypervisor took from the threads of one name and container.
pub struct TakenDelay<'a> {
    pub taker: Taker,
    pub task: &'a Task,
    pub dur: Nanos,
    /// All of those threads' time on a CPU.
    pub cpu: Nanos,
}

/// Returns the worst victim of each, among those that lost much of their time. The greater is first.
pub fn taken_delays(selection: &Selection) -> Result<Vec<TakenDelay<'_>>> {
    let groups = UsageByTask::from_runs(selection)?.grouped(Grouping::Name);
    let worst = |taker: Taker| {
        let victims = groups.iter().filter_map(|(group, usage)| {
            let taken = usage.taken;
            let dur = if taker == Taker::Interrupts { taken.irq_dur } else { taken.steal_dur }?;
            (dur > usage.cpu / MIN_TAKEN_DIVISOR).then_some((dur, usage.cpu, group.leader))
        });
        let (dur, cpu, task) = victims.max_by_key(|(dur, ..)| *dur)?;
        Some(TakenDelay { taker, task, dur, cpu })
    };
    let mut delays =
        Vec::from_iter([Taker::Interrupts, Taker::Hypervisor].into_iter().filter_map(worst));
    delays.sort_by_key(|delay| Reverse(delay.dur));
    Ok(delays)
}
