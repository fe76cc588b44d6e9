//! One victim's charges, summed up.

use std::cmp::Reverse;

use super::{Cause, Charge, Party};
use crate::add;
use tracer_format::schema::Nanos;

const CAUSES: [Cause; 5] =
    [Cause::Neighbor, Cause::Throttled, Cause::Own, Cause::Idle, Cause::Unknown];

pub struct Victim<'a> {
    pub party: Party<'a>,
    /// Those above its tasks that were reached.
    pub quotas: Vec<crate::Quota>,
    /// Its own time on a CPU.
    pub cpu: Nanos,
    by_cause: [Nanos; CAUSES.len()],
    /// The neighbor with the largest charge, and that charge.
    pub worst: Option<(Party<'a>, Nanos)>,
    /// How often any task handed the CPU over to it.
    pub handovers: u64,
}

impl<'a> Victim<'a> {
    pub(super) fn new(party: Party<'a>, cpu: Nanos, charges: &[Charge<'a>]) -> Self {
        let mut by_cause = [0; CAUSES.len()];
        charges.iter().for_each(|charge| add(&mut by_cause[charge.cause as usize], charge.dur));
        let neighbors =
            charges.iter().filter(|it| it.cause == Cause::Neighbor && it.culprit.is_some());
        let worst = neighbors.max_by_key(|charge| charge.dur);
        let worst = worst.and_then(|charge| Some((charge.culprit?, charge.dur)));
        let handovers = charges.iter().filter(|it| it.blames_tasks()).map(|it| it.handovers).sum();
        Self { party, quotas: Vec::new(), cpu, by_cause, worst, handovers }
    }

    pub fn lost_to(&self, cause: Cause) -> Nanos {
        self.by_cause[cause as usize]
    }

    pub fn waited(&self) -> Nanos {
        self.by_cause.into_iter().fold(0, Nanos::saturating_add)
    }

    /// The causes that took a tenth or more of the time for which it wanted a CPU, the largest
    /// first. If only all together did, the largest; none if waiting is not what slowed it.
    pub fn main_causes(&self) -> Vec<Cause> {
        let matters = |dur: Nanos| dur > 0 && dur >= self.cpu.saturating_add(self.waited()) / 10;
        let mut causes = CAUSES.to_vec();
        causes.sort_by_key(|&cause| Reverse(self.lost_to(cause)));
        let large = causes.iter().filter(|&&cause| matters(self.lost_to(cause))).count();
        causes.truncate(large.max(usize::from(matters(self.waited()))));
        causes
    }
}
