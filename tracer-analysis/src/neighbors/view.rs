//! The answer of `tracer neighbors`: the largest charges, as serializable rows.

use anyhow::Result;
use rustc_hash::FxHashMap;
use serde::{Serialize, Serializer};

use super::blame::{Caveat, Neighbors, neighbors};
use super::charge::{Cause, Charge};
use super::groups::{BlameGroup, Unit};
use super::victim::Victim;
use crate::totals::process_titles;
use crate::{Selection, Title};
use tracer_format::schema::{Class, Name, Nanos, ProcessId};

/// The classes of records whose gaps can affect the answer.
pub const CLASSES: [Class; 4] = [Class::Sched, Class::Wakeups, Class::Throttles, Class::Lifecycle];

pub struct Question {
    pub unit: Unit,
    pub threshold: Threshold,
    /// The maximum number of victims, and of charges.
    pub limit: Option<usize>,
    /// Whether to look up the culprits' titles, which reads two more tables.
    pub with_titles: bool,
}

/// Decides which charges are kept. A culprit outside the scope can have handovers and no time.
#[derive(Clone, Copy)]
pub enum Threshold {
    All,
    /// A charge needs some time, or a tenth of its victim's handovers.
    TimeOrHandovers,
    /// A charge needs some time.
    Time,
}

/// This serializes as the list of its [`ChargeRow`]s.
pub struct NeighborsView<'a> {
    found: Neighbors<'a>,
    limit: usize,
    titles: FxHashMap<ProcessId, Title>,
}

#[derive(Default, Serialize)]
pub struct ChargeRow<'a> {
    pub victim: &'a str,
    pub culprit: &'a str,
    pub dur: Nanos,
    pub cause: Cause,
    /// This is `None` unless the time is charged to tasks.
    pub handovers: Option<u64>,
    pub victim_pid: Option<i32>,
    pub culprit_pid: Option<i32>,
    pub victim_container: Option<&'a Name>,
    pub culprit_container: Option<&'a Name>,
    pub culprit_title: Option<&'a Title>,
    pub culprit_title_kind: Option<&'static str>,
}

pub fn view<'a>(selection: &'a Selection, question: &Question) -> Result<NeighborsView<'a>> {
    let mut found = neighbors(selection, question.unit)?;
    let Neighbors { charges, victims, .. } = &mut found;
    charges.retain(|charge| match question.threshold {
        Threshold::All => true,
        Threshold::TimeOrHandovers => {
            charge.dur > 0 || charge.handovers >= victims[charge.victim].handovers / 10
        }
        Threshold::Time => charge.dur > 0,
    });
    let titles = match question.with_titles {
        true => process_titles(selection, charges.iter().filter_map(|it| it.culprit?.process))?,
        false => FxHashMap::default(),
    };
    Ok(NeighborsView { found, limit: question.limit.unwrap_or(usize::MAX), titles })
}

impl<'a> NeighborsView<'a> {
    /// Returns the victims within the limit, beginning with the one that waited longest.
    pub fn victims(&self) -> &[Victim<'a>] {
        &self.found.victims[..self.total_victims().min(self.limit)]
    }

    /// Returns the charges within the limit, beginning with the largest.
    pub fn charges(&self) -> &[Charge<'a>] {
        &self.found.charges[..self.total_charges().min(self.limit)]
    }

    pub fn total_victims(&self) -> usize {
        self.found.victims.len()
    }

    pub fn total_charges(&self) -> usize {
        self.found.charges.len()
    }

    pub fn caveats(&self) -> Vec<Caveat> {
        self.found.caveats()
    }

    pub fn victim_of(&self, charge: &Charge) -> &Victim<'a> {
        &self.found.victims[charge.victim]
    }

    /// Makes each row as it is needed, since there can be a charge for every pair of processes.
    pub fn rows(&self) -> impl Iterator<Item = ChargeRow<'_>> {
        self.charges().iter().map(|charge| self.row(charge))
    }

    pub fn row(&self, charge: &Charge<'a>) -> ChargeRow<'_> {
        let victim: BlameGroup = self.victim_of(charge).group;
        let culprit = charge.culprit.and_then(|culprit| culprit.process);
        let title = culprit.and_then(|task| self.titles.get(&task.process_id));
        ChargeRow {
            victim: victim.name,
            culprit: match (charge.culprit, charge.cause) {
                (Some(culprit), _) => culprit.name,
                (None, Cause::Neighbor) => "[others]",
                (None, Cause::Throttled) => "[throttled]",
                (None, Cause::Idle) => "[idle]",
                (None, Cause::Own | Cause::Unknown) => "[unknown]",
            },
            dur: charge.dur,
            cause: charge.cause,
            handovers: charge.blames_tasks().then_some(charge.handovers),
            victim_pid: victim.process.and_then(|task| task.pid),
            culprit_pid: culprit.and_then(|task| task.pid),
            victim_container: victim.process.and_then(|task| task.container_label()),
            culprit_container: culprit.and_then(|task| task.container_label()),
            culprit_title: title,
            culprit_title_kind: title.map(Title::kind),
        }
    }
}

impl Serialize for NeighborsView<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.collect_seq(self.rows())
    }
}
