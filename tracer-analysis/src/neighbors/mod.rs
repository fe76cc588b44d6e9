//! Who kept whom waiting for a CPU. Every nanosecond for which a victim was runnable is charged
//! once, and to a name only where the trace shows who held the CPU.

mod crowd;
#[cfg(test)]
mod crowd_tests;
mod holds;
mod parties;
mod queue;
mod quotas;
mod route;
mod sight;
#[cfg(test)]
mod simulation;
mod sweep;
#[cfg(test)]
mod tests;
mod timeline;
mod verdict;

use std::cmp::Reverse;
use std::collections::BTreeMap;

use anyhow::Result;

pub use self::crowd::MAX_CULPRITS;
pub(super) use self::holds::holds;
use self::parties::Parties;
pub use self::parties::{Party, Unit};
pub(super) use self::queue::Stay;
pub(super) use self::quotas::Quotas;
pub(super) use self::route::Route;
pub(super) use self::sight::Sight;
use self::sweep::{Ledger, Owed};
pub(super) use self::timeline::{Held, Timeline};
pub use self::verdict::Victim;
use super::{Selection, add};
use tracer_format::schema::Nanos;

/// Why time has no culprit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Why {
    /// A task outside the scope may have had the CPU.
    Scope,
    /// Switches were lost.
    Gap,
    /// It is not known in which CPU's queue the victim was.
    Moved,
    /// It is not known which part of the wait was throttled.
    Throttling,
    /// The wait outlasted the memory for runs.
    Forgotten,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Holder {
    Party(u32),
    /// Neighbors that are too many to name.
    Others,
    Throttled,
    Idle,
    Unknown(Why),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cause {
    Neighbor,
    Throttled,
    /// The victim's other threads.
    Own,
    Idle,
    Unknown,
}

pub struct Charge<'a> {
    /// An index into [`Neighbors::victims`].
    pub victim: usize,
    pub cause: Cause,
    /// For a neighbor, or the victim itself. `None` for the small neighbors in a crowd, together.
    pub culprit: Option<Party<'a>>,
    pub dur: Nanos,
    /// How often the culprit had the CPU just before the victim got it.
    pub handovers: u64,
}

impl Charge<'_> {
    /// Whether tasks are to blame, named or not.
    pub fn blames_tasks(&self) -> bool {
        matches!(self.cause, Cause::Neighbor | Cause::Own)
    }
}

pub struct Neighbors<'a> {
    /// Those that waited longest first.
    pub victims: Vec<Victim<'a>>,
    /// The largest first.
    pub charges: Vec<Charge<'a>>,
    pub unknown: BTreeMap<Why, Nanos>,
    /// Run-queue time that may have been throttling, which the kernel did not show.
    pub maybe_throttled: Nanos,
}

pub fn neighbors(selection: &Selection, unit: Unit) -> Result<Neighbors<'_>> {
    let parties = Parties::new(&selection.tasks, unit);
    let mut found = settle(sweep::sweep(selection, &parties)?, &parties);
    let mut quotas = super::Limits::by_group(selection, |task| parties.of(task) as usize)?;
    for victim in &mut found.victims {
        victim.quotas = quotas.remove(&victim.party.position).unwrap_or_default();
    }
    Ok(found)
}

fn settle<'a>(ledger: Ledger, parties: &Parties<'a>) -> Neighbors<'a> {
    let mut unknown = BTreeMap::new();
    let mut accounts = BTreeMap::<u32, BTreeMap<(Cause, Option<u32>), Owed>>::new();
    accounts.extend(ledger.cpu.keys().map(|&victim| (victim, BTreeMap::new())));
    for ((victim, holder), owed) in ledger.owed {
        let key = match holder {
            Holder::Party(party) if party == victim => (Cause::Own, Some(party)),
            Holder::Party(party) => (Cause::Neighbor, Some(party)),
            Holder::Others => (Cause::Neighbor, None),
            Holder::Throttled => (Cause::Throttled, None),
            // That a CPU was idle at the last instant says nothing of the time before.
            Holder::Idle if owed.dur == 0 => continue,
            Holder::Idle => (Cause::Idle, None),
            Holder::Unknown(why) => {
                add(unknown.entry(why).or_default(), owed.dur);
                (Cause::Unknown, None)
            }
        };
        let sum = accounts.entry(victim).or_default().entry(key).or_default();
        add(&mut sum.dur, owed.dur);
        sum.handovers += owed.handovers;
    }
    let mut accounts = Vec::from_iter(accounts);
    accounts.sort_by_cached_key(|(_, account)| {
        Reverse(account.values().map(|owed| owed.dur).fold(0, Nanos::saturating_add))
    });

    let (mut victims, mut charges) = (Vec::new(), Vec::new());
    for (victim, (party, account)) in accounts.into_iter().enumerate() {
        let first = charges.len();
        charges.extend(account.into_iter().map(|((cause, culprit), Owed { dur, handovers })| {
            Charge {
                victim,
                cause,
                culprit: culprit.map(|it| parties.describe(it)),
                dur,
                handovers,
            }
        }));
        let cpu = ledger.cpu.get(&party).copied().unwrap_or(0);
        victims.push(Victim::new(parties.describe(party), cpu, &charges[first..]));
    }
    charges.sort_by_key(|charge| Reverse((charge.dur, charge.handovers)));
    Neighbors { victims, charges, unknown, maybe_throttled: ledger.maybe_throttled }
}
