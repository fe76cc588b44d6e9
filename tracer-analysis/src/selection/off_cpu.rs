//! The time that a thread spent off the CPU, divided by what kept it off.

use serde::Serialize;

use super::split::Split;
use super::window::Window;
use crate::sums::{add, add_known};
use tracer_format::schema::{Nanos, Wait};

/// Time off the CPU, in parts that do not overlap.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct OffCpu {
    #[serde(rename = "blocked_dur")]
    pub blocked: Nanos,
    /// Time that was either blocked or runnable, since the wakeup was not recorded.
    #[serde(rename = "unknown_dur")]
    pub unknown: Nanos,
    /// This is `None` if the kernel did not show throttling.
    #[serde(rename = "throttled_dur")]
    pub throttled: Option<Nanos>,
    #[serde(rename = "runq_dur")]
    pub runq: Nanos,
}

impl OffCpu {
    /// Returns the part of a wait that lies in the window, with its throttled time spread evenly.
    /// `Selection::off_cpu` is more exact, since it knows when the throttles were.
    pub fn of(wait: &Wait, window: &Window) -> Self {
        let split = Split::of(wait);
        let runq = wait.runq_dur;
        let inside = window.clip(wait.ts, split.end);
        let runnable_inside = window.clip(split.woken, split.end);
        let throttled = split.throttled_in(runnable_inside);
        let rest = inside - runnable_inside;
        Self {
            blocked: if runq.is_some() { rest } else { 0 },
            runq: runnable_inside - throttled,
            throttled: wait.throttled_dur.map(|_| throttled),
            unknown: if runq.is_some() { 0 } else { rest },
        }
    }

    pub fn runnable(&self) -> Nanos {
        self.runq.saturating_add(self.throttled.unwrap_or(0))
    }

    pub fn total(&self) -> Nanos {
        self.runnable().saturating_add(self.blocked).saturating_add(self.unknown)
    }

    pub fn merge(&mut self, other: &Self) {
        add(&mut self.blocked, other.blocked);
        add(&mut self.runq, other.runq);
        add_known(&mut self.throttled, other.throttled);
        add(&mut self.unknown, other.unknown);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use tracer_format::fixtures::wait;
    use tracer_format::schema::WaitReason;

    #[test]
    fn a_wait_cut_anywhere_adds_up_to_the_whole() {
        let whole = Wait { throttled_dur: Some(7), ..wait(1, 10, 50, Some(WaitReason::Io), 13) };
        for cut in 0..60 {
            let [mut sum, after] = [0..cut, cut..60]
                .map(|bounds| OffCpu::of(&whole, &Window { trace: 0..60, bounds }));
            assert_eq!(sum.blocked, (cut - 10).clamp(0, 20));
            sum.merge(&after);
            assert_eq!((sum.blocked, sum.runnable(), sum.unknown), (20, 20, 0));
            assert!(matches!(sum.throttled, Some(6 | 7)));
        }
    }
}
