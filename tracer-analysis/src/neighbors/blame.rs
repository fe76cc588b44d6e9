//! Turns the totals of a sweep into victims and their charges.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use anyhow::Result;
use serde::Serialize;

use super::charge::{Cause, Charge};
use super::groups::{BlameGroups, Unit};
use super::holder::{Holder, NoCulprit};
use super::sweep::{self, BlameTotals, BlamedTime};
use super::victim::Victim;
use crate::{QuotaLimits, Selection, add};
use tracer_format::schema::Nanos;

pub struct Neighbors<'a> {
    /// The victim that waited longest comes first.
    pub victims: Vec<Victim<'a>>,
    /// The largest charge comes first.
    pub charges: Vec<Charge<'a>>,
    unknown: BTreeMap<NoCulprit, Nanos>,
    /// Run-queue time that may have been throttling, which the kernel did not show.
    maybe_throttled: Nanos,
}

/// A reason why time has no named culprit, or may be charged to the wrong one.
#[derive(Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Caveat {
    Unknown {
        why: NoCulprit,
        dur: Nanos,
    },
    /// The kernel did not show throttling for this much waiting.
    HiddenThrottling {
        dur: Nanos,
    },
    /// Some neighbors are summed without their names.
    UnnamedCulprits,
}

impl Neighbors<'_> {
    /// Returns the caveats, except those about less than a hundredth of all waiting.
    pub fn caveats(&self) -> Vec<Caveat> {
        let min = self.victims.iter().map(Victim::waited).fold(0, Nanos::saturating_add) / 100;
        let unknown = self.unknown.iter().filter(|&(_, &dur)| dur >= min);
        let mut all = Vec::from_iter(unknown.map(|(&why, &dur)| Caveat::Unknown { why, dur }));
        if self.maybe_throttled > min {
            all.push(Caveat::HiddenThrottling { dur: self.maybe_throttled });
        }
        if self.charges.iter().any(|it| it.cause == Cause::Neighbor && it.culprit.is_none()) {
            all.push(Caveat::UnnamedCulprits);
        }
        all
    }
}

pub fn neighbors(selection: &Selection, unit: Unit) -> Result<Neighbors<'_>> {
    let groups = BlameGroups::new(&selection.tasks, unit);
    let mut found = into_charges(sweep::sweep(selection, &groups)?, &groups);
    let mut quotas = QuotaLimits::by_group(selection, |task| groups.of(task) as usize)?;
    for victim in &mut found.victims {
        victim.quotas = quotas.remove(&victim.group.position).unwrap_or_default();
    }
    Ok(found)
}

fn into_charges<'a>(totals: BlameTotals, groups: &BlameGroups<'a>) -> Neighbors<'a> {
    let mut unknown = BTreeMap::new();
    let mut by_victim = BTreeMap::<u32, BTreeMap<(Cause, Option<u32>), BlamedTime>>::new();
    by_victim.extend(totals.cpu.keys().map(|&victim| (victim, BTreeMap::new())));
    for ((victim, holder), blamed) in totals.blamed {
        let key = match holder {
            Holder::Group(group) if group == victim => (Cause::Own, Some(group)),
            Holder::Group(group) => (Cause::Neighbor, Some(group)),
            Holder::Others => (Cause::Neighbor, None),
            Holder::Throttled => (Cause::Throttled, None),
            // A CPU that was idle at the last instant of a wait may have been busy before, so a
            // handover from idleness means nothing.
            Holder::Idle if blamed.dur == 0 => continue,
            Holder::Idle => (Cause::Idle, None),
            Holder::Unknown(why) => {
                add(unknown.entry(why).or_default(), blamed.dur);
                (Cause::Unknown, None)
            }
        };
        let sum = by_victim.entry(victim).or_default().entry(key).or_default();
        add(&mut sum.dur, blamed.dur);
        sum.handovers += blamed.handovers;
    }
    let mut by_victim = Vec::from_iter(by_victim);
    by_victim.sort_by_cached_key(|(_, blamed_times)| {
        Reverse(blamed_times.values().map(|blamed| blamed.dur).fold(0, Nanos::saturating_add))
    });

    let mut victims = Vec::new();
    let mut charges = Vec::new();
    for (victim, (group, blamed_times)) in by_victim.into_iter().enumerate() {
        let first = charges.len();
        charges.extend(blamed_times.into_iter().map(
            |((cause, culprit), BlamedTime { dur, handovers })| Charge {
                victim,
                cause,
                culprit: culprit.map(|it| groups.describe(it)),
                dur,
                handovers,
            },
        ));
        let cpu = totals.cpu.get(&group).copied().unwrap_or(0);
        victims.push(Victim::new(groups.describe(group), cpu, &charges[first..]));
    }
    charges.sort_by_key(|charge| Reverse((charge.dur, charge.handovers)));
    Neighbors { victims, charges, unknown, maybe_throttled: totals.maybe_throttled }
}
