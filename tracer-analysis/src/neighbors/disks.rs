//! The answer of `tracer neighbors --resource disk`: whose traffic each victim's waits stood behind.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::charge::Cause;
use super::groups::{BlameGroup, BlameGroups, Unit};
use super::view::ChargeRow;
use crate::blocked::Blocked;
use crate::disks::{DiskBlame, DiskHolder, DiskWait, IoLimit, Owner};
use crate::totals::process_titles;
use crate::{Selection, Title, add};
use tracer_format::schema::{Class, Name, Nanos, ProcessId, Wait};

/// The classes of records whose gaps can affect the answer.
pub const DISK_CLASSES: [Class; 4] = [Class::Disk, Class::Sched, Class::Wakeups, Class::Lifecycle];

pub struct DiskNeighbors<'a> {
    /// The victim that waited longest comes first.
    pub victims: Vec<DiskVictim<'a>>,
    /// The largest charge comes first.
    pub charges: Vec<DiskCharge<'a>>,
    titles: FxHashMap<ProcessId, Title>,
}

pub struct DiskVictim<'a> {
    pub group: BlameGroup<'a>,
    pub waited: Nanos,
    by_cause: BTreeMap<Cause, Nanos>,
    /// The indices of its charges, with the largest first.
    pub charges: Vec<usize>,
}

pub struct DiskCharge<'a> {
    /// The victim's index.
    pub victim: usize,
    pub culprit: DiskCulprit<'a>,
    pub dur: Nanos,
    /// The device that has most of that time.
    pub device: Option<Name>,
}

pub enum DiskCulprit<'a> {
    Neighbor(BlameGroup<'a>),
    /// A neighbor of which only the cgroup is known.
    Cgroup(Name),
    /// The limit that has most of the time.
    Limit(IoLimit),
    Own,
    Journal,
    Unknown,
}

/// A [`DiskCulprit`] while its time is summed.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Key {
    Group(u32),
    Cgroup(usize),
    Limit,
    Journal,
    Unknown,
}

/// The time of one charge, by device and limit.
type Parts = BTreeMap<(Option<u32>, Option<u32>), Nanos>;

pub fn disk_neighbors(selection: &Selection, unit: Unit) -> Result<DiskNeighbors<'_>> {
    let mut blame = DiskBlame::new(selection, &selection.window.bounds)?;
    let groups = BlameGroups::new(&selection.tasks, unit);
    let mut sums = BTreeMap::<(u32, Key), Parts>::new();
    let by_cgroup = groups_by_cgroup(selection, &groups);
    for ((victim, device, holder), dur) in sweep(selection, &groups, &mut blame)? {
        let (key, limit) = match holder {
            DiskHolder::Own => (Key::Group(victim), None),
            DiskHolder::Limit(limit) => (Key::Limit, Some(limit)),
            DiskHolder::Traffic(Owner::Task(leader)) => (Key::Group(leader as u32), None),
            DiskHolder::Traffic(Owner::Cgroup(cgroup)) => {
                let group = by_cgroup.get(blame.cgroup(cgroup));
                (group.map_or(Key::Cgroup(cgroup), |&group| Key::Group(group)), None)
            }
            DiskHolder::Traffic(Owner::Journal) => (Key::Journal, None),
            DiskHolder::Traffic(Owner::Unknown) | DiskHolder::Unknown => (Key::Unknown, None),
        };
        add(sums.entry((victim, key)).or_default().entry((device, limit)).or_default(), dur);
    }

    let total = |parts: &Parts| parts.values().copied().fold(0, Nanos::saturating_add);
    let mut waited = BTreeMap::new();
    sums.iter()
        .for_each(|((victim, _), parts)| add(waited.entry(*victim).or_default(), total(parts)));
    let mut waited = Vec::from_iter(waited);
    waited.sort_by_key(|&(_, dur)| Reverse(dur));
    let index = FxHashMap::from_iter(waited.iter().enumerate().map(|(at, it)| (it.0, at)));
    let mut victims = Vec::from_iter(waited.into_iter().map(|(group, waited)| {
        let group = groups.describe(group);
        DiskVictim { group, waited, by_cause: BTreeMap::new(), charges: Vec::new() }
    }));
    let mut charges = Vec::from_iter(sums.iter().map(|(&(victim, key), parts)| {
        let (device, limit) = parts.iter().max_by_key(|it| it.1).map_or((None, None), |it| *it.0);
        let culprit = match (key, limit) {
            (_, Some(limit)) => DiskCulprit::Limit(blame.limit(limit).clone()),
            (Key::Group(group), _) if group == victim => DiskCulprit::Own,
            (Key::Group(group), _) => DiskCulprit::Neighbor(groups.describe(group)),
            (Key::Cgroup(cgroup), _) => DiskCulprit::Cgroup(blame.cgroup(cgroup).clone()),
            (Key::Journal, _) => DiskCulprit::Journal,
            (Key::Limit | Key::Unknown, _) => DiskCulprit::Unknown,
        };
        let device = device.map(|device| blame.device(device).clone());
        DiskCharge { victim: index[&victim], culprit, dur: total(parts), device }
    }));
    charges.sort_by_key(|charge| Reverse(charge.dur));
    for (at, charge) in charges.iter().enumerate() {
        victims[charge.victim].charges.push(at);
        add(victims[charge.victim].by_cause.entry(charge.cause()).or_default(), charge.dur);
    }
    Ok(DiskNeighbors { victims, charges, titles: FxHashMap::default() })
}

/// Time by group, device and holder. A task is given as its group.
type Sums = FxHashMap<(u32, Option<u32>, DiskHolder), Nanos>;

/// Sums the waits of the chosen tasks.
fn sweep(selection: &Selection, groups: &BlameGroups, blame: &mut DiskBlame) -> Result<Sums> {
    let (mut sums, window) = (FxHashMap::default(), &selection.window);
    let has_requests = blame.has_requests();
    for wait in selection.rows::<Wait>().take_while(|_| has_requests) {
        let wait = wait?;
        let Some(task) = selection.tasks.chosen(wait.task_id)? else { continue };
        let runnable = wait.runq_dur.unwrap_or(0).saturating_add(wait.throttled_dur.unwrap_or(0));
        let woken = wait.ts.saturating_add(wait.dur).saturating_sub(runnable);
        let Some(wait) = DiskWait::new(task, wait.ts..woken, &Blocked::of(&wait)) else { continue };
        // A wait that the window cuts is judged whole, since only its end shows what it was for.
        let (inside, whole) =
            (window.clip(wait.time.start, woken), wait.time.end - wait.time.start);
        if inside <= 0 || selection.tasks.all()[task].kernel_thread {
            continue;
        }
        blame.judge(&wait, |device, mut holder, dur| {
            if let DiskHolder::Traffic(Owner::Task(owner)) = &mut holder {
                *owner = groups.of(*owner) as usize;
            }
            let share = (i128::from(dur) * i128::from(inside) / i128::from(whole)) as Nanos;
            add(sums.entry((groups.of(task), device, holder)).or_default(), share);
        })?;
    }
    Ok(sums)
}

/// Returns the group that stands for each cgroup, unless that is only one of its processes.
fn groups_by_cgroup<'a>(
    selection: &'a Selection,
    groups: &BlameGroups,
) -> FxHashMap<&'a Name, u32> {
    let tasks = selection.tasks.all().iter().enumerate();
    let all = tasks.filter_map(|(at, task)| Some((task.cgroup.as_ref()?, groups.of(at))));
    all.filter(|&(_, group)| groups.describe(group).process.is_none()).collect()
}

impl DiskVictim<'_> {
    pub fn lost_to(&self, cause: Cause) -> Nanos {
        self.by_cause.get(&cause).copied().unwrap_or(0)
    }

    /// Returns the causes that took at least a third of its waiting, with the largest first, or else
    /// the largest. Shares of a disk are estimates, so a smaller one is no verdict.
    pub fn main_causes(&self) -> Vec<Cause> {
        let mut causes = Vec::from_iter(self.by_cause.keys().copied());
        causes.sort_by_key(|&cause| Reverse(self.lost_to(cause)));
        let large = causes.partition_point(|&cause| self.lost_to(cause) >= self.waited / 3);
        causes.truncate(large.max(1));
        causes
    }
}

impl<'a> DiskCharge<'a> {
    pub fn cause(&self) -> Cause {
        match self.culprit {
            DiskCulprit::Neighbor(_) | DiskCulprit::Cgroup(_) => Cause::Neighbor,
            DiskCulprit::Limit(_) => Cause::Throttled,
            DiskCulprit::Own => Cause::Own,
            DiskCulprit::Journal | DiskCulprit::Unknown => Cause::Unknown,
        }
    }

    fn neighbor(&self) -> Option<BlameGroup<'a>> {
        if let DiskCulprit::Neighbor(group) = self.culprit { Some(group) } else { None }
    }
}

impl DiskNeighbors<'_> {
    /// Looks up the culprits' titles, which reads two more tables.
    pub fn with_titles(self, selection: &Selection) -> Result<Self> {
        let culprits = self.charges.iter().filter_map(|charge| charge.neighbor()?.process);
        Ok(Self { titles: process_titles(selection, culprits)?, ..self })
    }

    pub fn row<'r>(&'r self, charge: &'r DiskCharge) -> ChargeRow<'r> {
        let victim = self.victims[charge.victim].group;
        let (name, culprit) = match &charge.culprit {
            DiskCulprit::Neighbor(group) => (&**group.name, group.process),
            DiskCulprit::Own => (&**victim.name, victim.process),
            DiskCulprit::Cgroup(path) => (&**path, None),
            DiskCulprit::Limit(_) => ("[throttled]", None),
            DiskCulprit::Journal => ("[journal]", None),
            DiskCulprit::Unknown => ("[unknown]", None),
        };
        let title = culprit.and_then(|task| self.titles.get(&task.process_id));
        ChargeRow {
            victim: victim.name,
            culprit: name,
            dur: charge.dur,
            cause: charge.cause(),
            handovers: None,
            victim_pid: victim.process.and_then(|task| task.pid),
            culprit_pid: culprit.and_then(|task| task.pid),
            victim_container: victim.process.and_then(|task| task.container_label()),
            culprit_container: culprit.and_then(|task| task.container_label()),
            culprit_title: title,
            culprit_title_kind: title.map(Title::kind),
        }
    }
}
