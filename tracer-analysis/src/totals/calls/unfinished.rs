//! Lower bounds from the calls whose end was not recorded. Such a call took at least as long as it
//! was seen in progress.

use super::slowest::SlowCall;
use crate::totals::distribution::Distribution;
use crate::totals::lower_bounds::raised_percentile;
use tracer_format::schema::Nanos;

#[derive(Default)]
pub struct Unfinished<'a> {
    /// How long each call was seen in progress, for the calls where that is known.
    pub(super) seen: Distribution,
    /// The longest call comes first.
    pub slowest: Vec<SlowCall<'a>>,
    /// The time of these calls in the window. Every level of a recursion adds to it.
    pub total: Nanos,
    /// The part of the time of all calls, finished or not, that is inside a call of the same
    /// function.
    pub(super) nested_dur: Nanos,
    /// Lower bounds for the percentiles. Each is set only if these calls raise it.
    pub p50: Option<Nanos>,
    pub p99: Option<Nanos>,
    /// The start of the first call that was cut with no evidence of whether it was still in
    /// progress.
    pub first_unresolved: Option<Nanos>,
}

impl Unfinished<'_> {
    pub fn seen_calls(&self) -> u64 {
        self.seen.count()
    }

    pub(super) fn rank_among(&mut self, timed: &mut Distribution) {
        [self.p50, self.p99] =
            [50, 99].map(|percent| raised_percentile(timed, &mut self.seen, percent));
    }
}
