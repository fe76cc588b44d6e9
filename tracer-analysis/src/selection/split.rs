//! Splits a wait into its blocked and its runnable part, even if the numbers in its row are
//! inconsistent.

use tracer_format::schema::{Nanos, Wait};

/// The thread is blocked until `woken`, and queued or throttled from then until `end`. An unknown
/// duration is 0.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Split {
    pub woken: Nanos,
    pub end: Nanos,
    pub runq: Nanos,
    pub throttled: Nanos,
}

impl Split {
    pub fn of(wait: &Wait) -> Self {
        let end = wait.ts.saturating_add(wait.dur.max(0));
        let [runq, throttled] =
            [wait.runq_dur, wait.throttled_dur].map(|dur| dur.unwrap_or(0).max(0));
        let woken = end.saturating_sub(runq.saturating_add(throttled)).max(wait.ts);
        Self { woken, end, runq, throttled }
    }

    /// Returns the throttled time within `part` of the runnable time. The wait does not record when
    /// the thread was throttled, so the result is proportional.
    pub fn throttled_in(&self, part: Nanos) -> Nanos {
        let runnable = self.runq.saturating_add(self.throttled);
        match self.throttled {
            0 => 0,
            dur => (i128::from(dur) * i128::from(part) / i128::from(runnable)) as Nanos,
        }
    }
}
