//! Says why the waits for a disk on a path took their time: others' traffic, a limit, or neither.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::Result;
use rustc_hash::FxHashSet;

use crate::critical_path::Segment;
use crate::disks::{DiskBlame, DiskHolder, DiskWait, IoLimit, Owner};
use crate::{Grouping, Selection, Task, add};
use tracer_format::schema::{Class, Name, Nanos};

/// A finding needs the path's time divided by this.
const NOTABLE_DIVISOR: Nanos = 5;
const MAX_FINDINGS: usize = 2;

#[derive(Clone, Debug, PartialEq)]
pub struct DiskFinding {
    pub time: Nanos,
    pub device: Name,
    pub cause: DiskCause,
}

#[derive(Clone, Debug, PartialEq)]
pub enum DiskCause {
    /// The label of a process, of several with one name, of a container or of a cgroup.
    Traffic(String),
    /// The traffic of many, none of whom stands out. The label is that of the largest.
    Crowd(String),
    /// Traffic whose cause the trace does not show.
    Unnamed,
    Limit(IoLimit),
    /// The file system's journal, which everyone shares.
    Journal,
    /// No other traffic accounts for the time.
    Own,
}

/// The waits for disks on one path, which are summed as its segments pass.
pub struct DiskSums<'a> {
    selection: &'a Selection,
    time: Range<Nanos>,
    /// This is made at the first wait for a disk, which most paths lack.
    blame: Option<DiskBlame<'a>>,
    /// By device, the position of the task that was held up, and holder.
    sums: BTreeMap<(u32, usize, DiskHolder), Nanos>,
}

/// Those whose traffic is summed under one name.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Neighbor<'a> {
    Container(&'a Name),
    Command(&'a Name),
    Cgroup(&'a Name),
}

impl<'a> DiskSums<'a> {
    pub fn new(selection: &'a Selection, time: Range<Nanos>) -> Self {
        Self { selection, time, blame: None, sums: BTreeMap::new() }
    }

    pub fn add(&mut self, segment: &Segment) -> Result<()> {
        let Some(blocked) = segment.state.blocked() else { return Ok(()) };
        let tasks = &self.selection.tasks;
        let wait =
            DiskWait::new(tasks.position(segment.task.task_id)?, segment.time.clone(), blocked);
        let Some(wait) = wait.filter(|_| !self.selection.lacks(Class::Disk)) else { return Ok(()) };
        // A journal's thread waits on behalf of the thread that waits for it.
        let mut waiters =
            [segment.task].into_iter().chain(segment.via.iter().rev().map(|it| it.task));
        let victim = waiters.find(|task| !task.kernel_thread).unwrap_or(segment.task);
        let victim = tasks.position(victim.task_id)?;
        let blame = match &mut self.blame {
            Some(blame) => blame,
            none => none.insert(DiskBlame::new(self.selection, &self.time)?),
        };
        blame.judge(&wait, |device, holder, dur| {
            if let Some(device) = device {
                add(self.sums.entry((device, victim, holder)).or_default(), dur);
            }
        })
    }

    /// Returns what is notable in a path of `total` time, with the greatest first.
    pub fn findings(&self, total: Nanos) -> Vec<DiskFinding> {
        let Some(blame) = &self.blame else { return Vec::new() };
        let mut devices = Vec::from_iter(self.sums.keys().map(|key| key.0));
        devices.dedup();
        let mut found = Vec::from_iter(devices.into_iter().flat_map(|device| {
            let finding = move |(cause, time)| DiskFinding {
                time,
                device: blame.device(device).clone(),
                cause,
            };
            self.causes(blame, device).into_iter().map(finding)
        }));
        found.retain(|finding| finding.time >= total / NOTABLE_DIVISOR);
        found.sort_by_key(|finding| Reverse(finding.time));
        found.truncate(MAX_FINDINGS);
        found
    }

    /// Returns the causes that have at least a third of the time on one device. Shares of a disk are
    /// estimates, so a smaller one is no verdict.
    fn causes(&self, blame: &DiskBlame, device: u32) -> Vec<(DiskCause, Nanos)> {
        let tasks = self.selection.tasks.all();
        let processes = self.selection.tasks.leaders(Grouping::Process);
        let [mut all, mut own, mut journal, mut unnamed, mut named] = [0; 5];
        let mut limits = BTreeMap::<u32, Nanos>::new();
        let mut neighbors = BTreeMap::<Neighbor, (Nanos, Vec<(Nanos, &Task)>)>::new();
        for (&(_, victim, holder), &dur) in self.sums.iter().filter(|(key, _)| key.0 == device) {
            add(&mut all, dur);
            let victim = &tasks[victim];
            let mut blame_on = |neighbor, task: Option<_>| {
                let (sum, members) = neighbors.entry(neighbor).or_default();
                members.extend(task.map(|task| (dur, task)));
                add(sum, dur);
                add(&mut named, dur);
            };
            match holder {
                DiskHolder::Own => add(&mut own, dur),
                DiskHolder::Limit(limit) => add(limits.entry(limit).or_default(), dur),
                DiskHolder::Traffic(Owner::Task(owner)) => match &tasks[processes[owner]] {
                    owner if owner.process_id == victim.process_id => add(&mut own, dur),
                    owner => blame_on(Neighbor::of(owner, victim), Some(owner)),
                },
                DiskHolder::Traffic(Owner::Cgroup(cgroup)) => match blame.cgroup(cgroup) {
                    path if Some(path) == victim.cgroup.as_ref() => add(&mut unnamed, dur),
                    path => blame_on(Neighbor::Cgroup(path), None),
                },
                DiskHolder::Traffic(Owner::Journal) => add(&mut journal, dur),
                DiskHolder::Traffic(Owner::Unknown) => add(&mut unnamed, dur),
                DiskHolder::Unknown => {}
            }
        }
        let is_large = |dur: Nanos| dur >= all / 3;
        let mut neighbors =
            Vec::from_iter(neighbors.iter().map(|(who, (dur, tasks))| (who.label(tasks), *dur)));
        neighbors.sort_by_key(|(_, dur)| Reverse(*dur));
        let mut causes = match neighbors.first() {
            Some((label, dur)) if !is_large(*dur) => vec![(DiskCause::Crowd(label.clone()), named)],
            _ => {
                neighbors.into_iter().map(|(label, dur)| (DiskCause::Traffic(label), dur)).collect()
            }
        };
        let limit = |(limit, dur)| (DiskCause::Limit(blame.limit(limit).clone()), dur);
        causes.extend(limits.into_iter().map(limit));
        causes.push((DiskCause::Unnamed, unnamed));
        causes.retain(|(_, dur)| is_large(*dur));
        // A commit that is slow for a neighbor's traffic is not the journal's fault.
        if causes.is_empty() && named.saturating_add(unnamed) <= all / 10 {
            let cause = if journal > own { DiskCause::Journal } else { DiskCause::Own };
            causes.push((cause, own.saturating_add(journal)));
        }
        causes
    }
}

impl<'a> Neighbor<'a> {
    fn of(task: &'a Task, victim: &Task) -> Self {
        let other = task.container_label().filter(|&it| Some(it) != victim.container_label());
        other.map_or(Self::Command(&task.comm), Self::Container)
    }

    /// `tasks` are its members, each with a part of its time.
    fn label(&self, tasks: &[(Nanos, &Task)]) -> String {
        let processes = FxHashSet::from_iter(tasks.iter().map(|it| it.1.process_id)).len();
        match (self, tasks.iter().max_by_key(|it| it.0)) {
            (Self::Container(name) | Self::Command(name) | Self::Cgroup(name), None) => {
                format!("the cgroup {name}")
            }
            (_, Some((_, task))) if processes == 1 => {
                let pid = task.pid.map(|pid| format!(" {pid}")).unwrap_or_default();
                format!("{}{pid}{}", task.comm, task.place())
            }
            (_, Some((_, task))) => format!("{} ({processes} processes)", task.label_without_ids()),
        }
    }
}
