//! Makes the rows of `gaps`, and remembers recent losses so that no duration is measured across
//! one.

use std::collections::{BTreeMap, VecDeque};
use std::ops::RangeInclusive;

use tracer_format::schema::{Class, Gap, GapReason, Nanos, Rows};

use crate::records::{Loss, class, synthetic_class};

const MAX_RECENT_GAPS: usize = 64;

/// Converts the class in a record to the class in a row.
pub fn class_of(class: u8) -> Option<Class> {
    Some(match class {
        class::LIFECYCLE => Class::Lifecycle,
        class::SCHED => Class::Sched,
        class::WAIT_STACKS => Class::WaitStacks,
        class::THROTTLES => Class::Throttles,
        class::DISK => Class::Disk,
        class::CALLS => Class::Calls,
        class::REQUESTS => Class::Requests,
        class::ASYNC => Class::Async,
        class::EVENTS => Class::Events,
        class::COUNTERS => Class::Counters,
        synthetic_class::WAKEUPS => Class::Wakeups,
        synthetic_class::SAMPLES => Class::Samples,
        synthetic_class::MAPPINGS => Class::Mappings,
        _ => return None,
    })
}

/// The losses of one class on one CPU.
#[derive(Default)]
struct RingLosses {
    /// The kernel's running count of lost records, as last reported.
    total: u64,
    /// The part of an ongoing loss that has no row yet.
    open: Option<Gap>,
    /// The time ranges of the latest losses, oldest first.
    recent: VecDeque<RangeInclusive<Nanos>>,
}

#[derive(Default)]
pub struct Losses {
    rings: BTreeMap<(Class, u32), RingLosses>,
    /// When each class last lost a record.
    latest: BTreeMap<Class, Nanos>,
    /// The gap for threads that were left out at the limit on threads, since the latest flush.
    refused: Option<Gap>,
    flushed_at: Nanos,
    /// The sum of `lost` over the rows that have been made.
    pub counted: u64,
}

impl Losses {
    pub fn begin(&mut self, start: Nanos) {
        (self.flushed_at, self.counted) = (start, 0);
        for gap in self.rings.values_mut().filter_map(|ring| ring.open.as_mut()) {
            (gap.ts, gap.dur, gap.lost) = (start, 0, Some(0));
        }
    }

    /// Adds the row of a gap, and remembers that records of its class are missing there.
    pub fn add(&mut self, gap: Gap, rows: &mut Rows) {
        let latest = self.latest.entry(gap.class).or_default();
        *latest = (gap.ts + gap.dur).max(*latest);
        if (gap.class, gap.reason) == (Class::Calls, GapReason::KernelSkipped) {
            // The gap belongs to no CPU's ring, so it is kept under a number that no CPU has.
            const NO_RING: u32 = u32::MAX;
            let recent = &mut self.rings.entry((gap.class, NO_RING)).or_default().recent;
            recent.drain(..recent.len().saturating_sub(MAX_RECENT_GAPS - 1));
            recent.push_back(gap.ts..=gap.ts + gap.dur);
        }
        self.counted += gap.lost.unwrap_or(0) as u64;
        rows.gaps.push(gap);
    }

    pub fn refuse_thread(&mut self, now: Nanos) {
        let class = Class::Lifecycle;
        let reason = GapReason::RateLimited;
        let gap = self.refused.get_or_insert(Gap {
            ts: now,
            dur: 0,
            cpu: None,
            class,
            reason,
            lost: None,
        });
        (gap.dur, gap.lost) = (now - gap.ts, Some(gap.lost.unwrap_or(0) + 1));
    }

    /// Handles a record of a loss on one CPU's ring. `last` is when the latest record was dropped.
    pub fn update(&mut self, cpu: u32, loss: &Loss, last: Nanos, now: Nanos, rows: &mut Rows) {
        let Some(class) = class_of(loss.class) else { return };
        let ring = self.rings.entry((class, cpu)).or_default();
        let new = loss.total.saturating_sub(ring.total);
        ring.total += new;
        if ring.open.is_none() && (new > 0 || loss.phase == Loss::BEGINS) {
            // A CPU that has no ring yet cannot mark where its loss begins, so the latest flush
            // stands in.
            let ts = match loss.phase {
                Loss::BEGINS if class == Class::Counters => last,
                Loss::BEGINS => now,
                _ => self.flushed_at.min(last),
            };
            let reason =
                if loss.pool_full != 0 { GapReason::PoolFull } else { GapReason::RingFull };
            ring.open =
                Some(Gap { ts, dur: 0, cpu: Some(cpu as i32), class, reason, lost: Some(0) });
            if ring.recent.len() == MAX_RECENT_GAPS {
                ring.recent.pop_front();
            }
            ring.recent.push_back(ts..=ts);
        }
        let Some(gap) = &mut ring.open else { return };
        gap.dur = gap.dur.max(last - gap.ts);
        gap.lost = gap.lost.map(|lost| lost + new as i64);
        if let Some(recent) = ring.recent.back_mut() {
            *recent = *recent.start()..=gap.ts + gap.dur;
        }
        if let Some(gap) = ring.open.take_if(|_| loss.phase == Loss::ENDED) {
            self.add_unless_empty(gap, rows);
        }
    }

    /// Adds a row for each ongoing loss, with what has been lost so far.
    pub fn flush(&mut self, now: Nanos, rows: &mut Rows) {
        self.flushed_at = now;
        let open = self.rings.values_mut().filter_map(|ring| ring.open.as_mut());
        let rest = |gap: &Gap| Gap { ts: gap.ts + gap.dur, dur: 0, lost: Some(0), ..gap.clone() };
        let so_far: Vec<_> = open.map(|gap| std::mem::replace(gap, rest(gap))).collect();
        for gap in so_far.into_iter().chain(self.refused.take()) {
            self.add_unless_empty(gap, rows);
        }
    }

    fn add_unless_empty(&mut self, gap: Gap, rows: &mut Rows) {
        if gap.lost != Some(0) || gap.dur > 0 {
            self.add(gap, rows);
        }
    }

    /// Returns whether a record of the class may have been lost at `ts` or later.
    pub fn any_since(&self, class: Class, ts: Nanos) -> bool {
        self.latest.get(&class).is_some_and(|&latest| latest >= ts)
            || self.rings.range((class, 0)..=(class, u32::MAX)).any(|(_, ring)| ring.open.is_some())
    }

    /// Returns the earliest time from `ts` on at which a record of the class may have been dropped.
    /// Unlike [`Self::any_since`], this ignores the gaps in which no probe was there to make
    /// records.
    pub fn first_since(&self, class: Class, ts: Nanos) -> Option<Nanos> {
        let first = |ring: &RingLosses| {
            let is_forgotten = ring.recent.len() == MAX_RECENT_GAPS && *ring.recent[0].end() >= ts;
            let ongoing = ring.recent.back().filter(|_| ring.open.is_some());
            let gap = ring.recent.iter().find(|gap| *gap.end() >= ts).or(ongoing)?;
            Some(if is_forgotten { ts } else { ts.max(*gap.start()) })
        };
        self.rings.range((class, 0)..=(class, u32::MAX)).filter_map(|(_, ring)| first(ring)).min()
    }

    /// Returns the end of the CPU's `sched` gap around `ts`, or `ts` if none is known.
    pub fn end_of_sched_gap(&self, cpu: u32, ts: Nanos) -> Nanos {
        let mut recent =
            self.rings.get(&(Class::Sched, cpu)).into_iter().flat_map(|ring| &ring.recent);
        recent.rfind(|gap| gap.contains(&ts)).map_or(ts, |gap| *gap.end())
    }
}
