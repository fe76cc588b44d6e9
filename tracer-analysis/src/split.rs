//! Where a wait's blocked part ends, whatever numbers its row holds.

use tracer_format::schema::{Nanos, Wait};

/// It is blocked until `woken`, and from there to `end` queued or throttled. What is unknown is 0.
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

    /// Of `part` of its runnable time. The trace does not say which came first, so that is a share.
    pub fn throttled_in(&self, part: Nanos) -> Nanos {
        let runnable = self.runq.saturating_add(self.throttled);
        match self.throttled {
            0 => 0,
            dur => (i128::from(dur) * i128::from(part) / i128::from(runnable)) as Nanos,
        }
    }
}
