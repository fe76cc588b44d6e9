//! Sums the charges of one victim, and decides what slowed it.

use std::cmp::Reverse;

use super::charge::{Cause, Charge};
use super::groups::BlameGroup;
use crate::add;
use tracer_format::schema::Nanos;

const CAUSES: [Cause; 5] =
    [Cause::Neighbor, Cause::Throttled, Cause::Own, Cause::Idle, Cause::Unknown];

pub struct Victim<'a> {
    pub group: BlameGroup<'a>,
    /// The quotas that were reached by the cgroups of the victim's tasks, or by their ancestors.
    pub quotas: Vec<crate::Quota>,
    /// The victim's own time on a CPU.
    pub cpu: Nanos,
    by_cause: [Nanos; CAUSES.len()],
    /// The neighbor with the largest charge, and that charge.
    pub worst: Option<(BlameGroup<'a>, Nanos)>,
    /// The number of times that any task handed a CPU over to the victim.
    pub handovers: u64,
}

impl<'a> Victim<'a> {
    pub(super) fn new(group: BlameGroup<'a>, cpu: Nanos, charges: &[Charge<'a>]) -> Self {
        let mut by_cause = [0; CAUSES.len()];
        charges.iter().for_each(|charge| add(&mut by_cause[charge.cause as usize], charge.dur));
        let neighbors =
            charges.iter().filter(|it| it.cause == Cause::Neighbor && it.culprit.is_some());
        let worst = neighbors.max_by_key(|charge| charge.dur);
        let worst = worst.and_then(|charge| Some((charge.culprit?, charge.dur)));
        let handovers = charges.iter().filter(|it| it.blames_tasks()).map(|it| it.handovers).sum();
        Self { group, quotas: Vec::new(), cpu, by_cause, worst, handovers }
    }

    pub fn lost_to(&self, cause: Cause) -> Nanos {
        self.by_cause[cause as usize]
    }

    pub fn waited(&self) -> Nanos {
        self.by_cause.into_iter().fold(0, Nanos::saturating_add)
    }

    /// Returns the causes that took at least a tenth of the time for which the victim wanted a CPU,
    /// with the largest first. If only their sum reaches a tenth, the result is the largest cause.
    /// If not even the sum does, waiting did not slow the victim, and the result is empty.
    pub fn main_causes(&self) -> Vec<Cause> {
        let matters = |dur: Nanos| dur > 0 && dur >= self.cpu.saturating_add(self.waited()) / 10;
        let mut causes = CAUSES.to_vec();
        causes.sort_by_key(|&cause| Reverse(self.lost_to(cause)));
        let large = causes.iter().filter(|&&cause| matters(self.lost_to(cause))).count();
        causes.truncate(large.max(usize::from(matters(self.waited()))));
        causes
    }
}
