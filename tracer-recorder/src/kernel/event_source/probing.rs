//! Monitors the probes' hit counters. It reports the calls that were left out, and detaches
//! functions that exceed the rate limit.

use std::sync::Arc;

use crate::kernel::clock;
use crate::kernel::uprobes::{HitCounters, Mailbox, Uprobes};
use crate::records::{Detached, Queue, Skipped, class};

const SECOND: u64 = 1_000_000_000;

pub struct Probing {
    pub mailbox: Arc<Mailbox>,
    meter: Arc<HitCounters>,
    max_rate: Option<u64>,
    /// When the current second of the rate limit began.
    second_began: u64,
    /// Each function's count of entries at `second_began`. A detached function has `None`.
    entries_before: Vec<Option<u64>>,
    filtered: u64,
    skipped: u64,
}

impl Probing {
    pub fn new(uprobes: &Uprobes, max_rate: Option<u64>) -> Self {
        let mailbox = uprobes.mailbox.clone();
        let meter = uprobes.meter.clone();
        Self {
            mailbox,
            meter,
            max_rate,
            second_began: 0,
            entries_before: Vec::new(),
            filtered: 0,
            skipped: 0,
        }
    }

    /// Discards the counts from before the trace begins.
    pub fn start(&mut self) {
        let totals = self.meter.totals();
        self.second_began = clock::now();
        self.entries_before = totals.iter().map(|total| Some(total.entries)).collect();
        self.report(0, &mut Queue::default());
    }

    pub fn maintain(&mut self, records: &mut Queue) {
        self.mailbox.collect(false, records);
        self.mailbox.collect_followed(records);
        self.limit_rate(records);
    }

    fn limit_rate(&mut self, records: &mut Queue) {
        let Some(limit) = self.max_rate else { return };
        let totals = self.meter.totals();
        let now = clock::now();
        let elapsed = now - self.second_began;
        // This poll may be late, and several seconds' calls must not be compared with the limit for
        // one.
        let allowed = (u128::from(limit) * u128::from(elapsed.max(SECOND)) / u128::from(SECOND))
            .try_into()
            .unwrap_or(u64::MAX);
        for (function, (total, before)) in
            (0..=u16::MAX).zip(totals.iter().zip(&mut self.entries_before))
        {
            if before.take_if(|before| total.entries - *before > allowed).is_some() {
                records.push(&Detached::new(clock::now(), function, Detached::OVER_RATE));
                self.meter.note_over_rate(function);
                self.mailbox.wake();
            } else if elapsed >= SECOND
                && let Some(before) = before
            {
                *before = total.entries;
            }
        }
        if elapsed >= SECOND {
            self.second_began = now;
        }
    }

    pub fn report(&mut self, since: u64, records: &mut Queue) {
        self.mailbox.collect(true, records);
        let totals = self.meter.totals();
        // A call is two records.
        let filtered = totals.iter().map(|total| 2 * total.filtered).sum();
        let skipped = totals.iter().map(|total| total.skipped).sum();
        for (why, total, reported) in [
            (Skipped::FILTERED, filtered, &mut self.filtered),
            (Skipped::BY_KERNEL, skipped, &mut self.skipped),
        ] {
            let time = since..clock::now();
            let lost = total - std::mem::replace(reported, total);
            if lost > 0 {
                records.push(&Skipped::new(class::CALLS, why, Skipped::ALL_CPUS, time, lost));
            }
        }
    }
}
