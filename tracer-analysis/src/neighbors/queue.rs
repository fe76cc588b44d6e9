//! Works out which run queue a runnable thread was in at each moment, and so who ran ahead of it.
//!
//! The wait's [`QueuePath`] usually names the queues. If the trace has only the CPUs that the thread
//! ran on, idle periods bound the time of a migration, since a CPU does not go idle with a thread
//! in its queue.

use std::collections::BTreeMap;
use std::ops::Range;

use super::holder::{Holder, NoCulprit};
use super::migrations::QueuePath;
use super::timeline::{CpuSlice, Timeline};
use crate::add;
use tracer_format::intervals::Intervals;
use tracer_format::schema::Nanos;

/// An idle CPU starts running a queued thread within this time.
const MAX_IDLE_WAKEUP: Nanos = 1_000_000;

/// The run queue that a thread was in, as far as it is known.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Queue {
    Of(i32),
    /// The thread was in one of two queues, so a holder is blamed only while it had both CPUs.
    Either([i32; 2]),
    /// Both CPUs have gone idle, so the thread may have been in a third queue.
    EitherOrThird([i32; 2]),
    Unknown,
    /// The thread may have been in no queue, because a quota throttled it.
    MaybeThrottled,
}

impl Queue {
    pub fn cpus(&self) -> &[i32] {
        match self {
            Self::Of(cpu) => std::slice::from_ref(cpu),
            Self::Either(cpus) | Self::EitherOrThird(cpus) => cpus,
            Self::Unknown | Self::MaybeThrottled => &[],
        }
    }

    /// Calls `charge` with slices that cover `time` with no gap or overlap.
    pub fn holders(
        self,
        timeline: &Timeline,
        time: Range<Nanos>,
        mut charge: impl FnMut(CpuSlice),
    ) {
        match self {
            _ if time.is_empty() => {}
            Self::Of(cpu) => timeline.holders(cpu, time).for_each(charge),
            Self::Either(cpus) => either(timeline, cpus, time).for_each(charge),
            Self::EitherOrThird(cpus) => {
                either(timeline, cpus, time).for_each(|slice| match slice.holder {
                    Holder::Group(_) => charge(moved(slice.start..slice.end)),
                    _ => charge(slice),
                })
            }
            Self::Unknown => charge(moved(time)),
            Self::MaybeThrottled => {
                charge(CpuSlice { holder: Holder::Unknown(NoCulprit::Throttling), ..moved(time) })
            }
        }
    }
}

/// The runnable part of a wait.
pub struct RunnableSpan {
    pub time: Range<Nanos>,
    /// The CPU on which the thread ran before the wait.
    pub last_cpu: Option<i32>,
    /// Whether the thread stayed runnable, and so began in the queue of `last_cpu`.
    pub preempted: bool,
    /// Whether the thread was throttled. A throttled thread is in no queue, so its CPU can go idle.
    pub throttled: bool,
    /// The CPU on which the thread ran after the wait.
    pub cpu: Option<i32>,
    /// Whether that CPU was idle just before the thread ran.
    pub ended_idle: bool,
    pub queue_path: QueuePath,
    /// The time of the last migration, from [`QueuePath::moved_at`].
    pub moved_at: Nanos,
}

impl RunnableSpan {
    /// Returns the CPU on which a quota would have throttled the thread, or -1 if it is unknown.
    pub fn quota_cpu(&self) -> i32 {
        match self.queue_path {
            QueuePath::Stayed(cpu) => cpu,
            // The throttles of one CPU do not show when the thread was throttled on the other.
            QueuePath::Moved { .. } if self.throttled => -1,
            QueuePath::Moved { from: Some(cpu) } => cpu,
            _ => self.last_cpu.filter(|_| self.preempted).or(self.cpu).unwrap_or(-1),
        }
    }

    /// Returns each holder's time within `window` and outside `throttles`.
    pub fn outside(
        &self,
        timeline: &Timeline,
        throttles: &Intervals,
        window: &Range<Nanos>,
    ) -> BTreeMap<Holder, Nanos> {
        let mut shares = BTreeMap::new();
        self.follow(timeline, |slice| {
            let (start, end) = (slice.start.max(window.start), slice.end.min(window.end));
            if start < end {
                let free = end.saturating_sub(start) - throttles.cover(start, end);
                add(shares.entry(slice.holder).or_default(), free);
            }
        });
        shares
    }

    /// Divides the span's time in `window` between throttling and the holders.
    ///
    /// `throttled` is how long the thread was throttled, if that is known, and `throttles` is when.
    /// `shares` is the result of [`Self::outside`]. If the throttles cover less than `throttled`,
    /// the rest could have fallen in any holder's time, so it is subtracted from each of them.
    pub fn shares(
        &self,
        mut shares: BTreeMap<Holder, Nanos>,
        throttles: &Intervals,
        window: &Range<Nanos>,
        throttled: Option<Nanos>,
    ) -> BTreeMap<Holder, Nanos> {
        let Range { start, end } = self.time;
        let whole = end.saturating_sub(start);
        let from = start.max(window.start);
        let to = end.min(window.end);
        let inside = to.saturating_sub(from).max(0);
        let surplus = throttled.map_or(0, |dur| dur.min(whole) - throttles.cover(start, end));
        let throttled_inside = throttled.map_or(0, |dur| {
            let placed = if inside > 0 { throttles.cover(from, to) + surplus.min(0) } else { 0 };
            placed.max(dur - (whole - inside)).clamp(0, inside)
        });
        let mut left = inside - throttled_inside;
        for dur in shares.values_mut() {
            *dur = (*dur - surplus.max(0)).clamp(0, left);
            left -= *dur;
        }
        add(shares.entry(Holder::Unknown(NoCulprit::Throttling)).or_default(), left);
        shares.insert(Holder::Throttled, throttled_inside);
        shares
    }

    /// Calls `charge` with slices that cover the span with no gap or overlap.
    pub fn follow(&self, timeline: &Timeline, mut charge: impl FnMut(CpuSlice)) {
        self.queues(timeline, |queue, time| queue.holders(timeline, time, &mut charge));
    }

    /// Calls `each` with the thread's queues, for time ranges that cover the span with no gap or
    /// overlap. Some ranges may be empty.
    pub fn queues(&self, timeline: &Timeline, mut each: impl FnMut(Queue, Range<Nanos>)) {
        let Range { start, end } = self.time;
        match (self.queue_path, self.cpu) {
            (QueuePath::Stayed(cpu), _) => each(Queue::Of(cpu), start..end),
            (QueuePath::Moved { from }, to) => {
                let moved_at = self.moved_at.min(end).max(start);
                each(from.map_or(Queue::Unknown, Queue::Of), start..moved_at);
                each(to.map_or(Queue::Unknown, Queue::Of), moved_at..end);
            }
            (QueuePath::Inferred, Some(to)) => self.infer_queues(timeline, to, each),
            (QueuePath::Inferred | QueuePath::Unknown, _) => each(Queue::Unknown, start..end),
            (QueuePath::MaybeThrottled, _) => each(Queue::MaybeThrottled, start..end),
        }
    }

    fn infer_queues(
        &self,
        timeline: &Timeline,
        to: i32,
        mut each: impl FnMut(Queue, Range<Nanos>),
    ) {
        let Range { start, end } = self.time;
        match self.last_cpu.filter(|_| self.preempted) {
            Some(from) if from == to => each(Queue::Of(to), start..end),
            Some(from) => {
                let left_by = self.left_by(timeline, from);
                let came_after = self.last_idle(timeline, to).map_or(start, |idle| idle.end);
                each(Queue::Of(from), start..left_by.min(came_after));
                each(Queue::Either([from, to]), came_after..left_by);
                each(Queue::EitherOrThird([from, to]), left_by..came_after);
                each(Queue::Of(to), left_by.max(came_after)..end);
            }
            None => self.queues_of_woken(timeline, to, each),
        }
    }

    /// The first queue of a woken thread is not recorded. It is probably that of the CPU where the
    /// thread ran before, or of the one where it ran next.
    fn queues_of_woken(
        &self,
        timeline: &Timeline,
        to: i32,
        mut each: impl FnMut(Queue, Range<Nanos>),
    ) {
        let Range { start, end } = self.time;
        let is_long = |start: Nanos, end: Nanos| end.saturating_sub(start) > MAX_IDLE_WAKEUP;
        let came_after = match self.last_idle(timeline, to).filter(|_| !self.throttled) {
            Some(CpuSlice { start, end, holder: Holder::Idle })
                if is_long(start, end) && self.last_cpu != Some(to) =>
            {
                end
            }
            Some(idle) => idle.start,
            None => start,
        };
        each(Queue::Unknown, start..came_after);
        let mut came_by = came_after;
        if let Some(from) = self.last_cpu.filter(|&from| from != to && is_long(start, end)) {
            came_by = self.left_by(timeline, from).max(came_after);
            each(Queue::Either([from, to]), came_after..came_by);
        }
        each(Queue::Of(to), came_by..end);
    }

    /// Returns the time by which the thread must have left the CPU's queue, since the CPU went idle.
    fn left_by(&self, timeline: &Timeline, cpu: i32) -> Nanos {
        let idle = timeline.first_idle(cpu, &self.time).filter(|_| !self.throttled);
        idle.map_or(self.time.end, |idle| idle.start)
    }

    /// Returns the last slice at whose end `cpu`, where the thread ran next, was idle.
    fn last_idle(&self, timeline: &Timeline, cpu: i32) -> Option<CpuSlice> {
        let last = timeline.just_before(cpu, &self.time, self.time.end)?;
        match last.holder {
            Holder::Idle => Some(last),
            Holder::Unknown(_) if self.ended_idle => Some(last),
            _ if last.start == self.time.start => None,
            _ => timeline.last_idle(cpu, &self.time),
        }
    }
}

fn moved(Range { start, end }: Range<Nanos>) -> CpuSlice {
    CpuSlice { start, end, holder: Holder::Unknown(NoCulprit::Moved) }
}

/// Returns slices that name a holder where it had both CPUs, and are unknown elsewhere.
fn either(
    timeline: &Timeline,
    cpus: [i32; 2],
    time: Range<Nanos>,
) -> impl Iterator<Item = CpuSlice> {
    timeline.holders(cpus[0], time).flat_map(move |one| {
        timeline.holders(cpus[1], one.start..one.end).map(move |other| match other.holder {
            holder if holder == one.holder => other,
            _ => moved(other.start..other.end),
        })
    })
}
