//! Whom a runnable thread stood behind, from moment to moment.
//!
//! Its [`Route`] says in whose queue it was. Where a trace has only the CPUs that it ran on, what
//! bounds a move is idleness: a CPU does not go idle with a thread in its queue.

use std::collections::BTreeMap;
use std::ops::Range;

use super::route::Route;
use super::timeline::{Held, Timeline};
use super::{Holder, Why};
use crate::add;
use tracer_format::intervals::Intervals;
use tracer_format::schema::Nanos;

/// An idle CPU starts a thread in its queue sooner than this.
const WAKING_UP: Nanos = 1_000_000;

/// Where a thread was queued, as far as that is known.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Queue {
    Of(i32),
    /// It stood behind whoever held both.
    Either([i32; 2]),
    /// Each has gone idle, so it may have been in a third queue.
    EitherOrThird([i32; 2]),
    Unknown,
    /// Perhaps in none, for a quota.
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

    /// Gives stretches that tile `time`.
    pub fn holders(self, timeline: &Timeline, time: Range<Nanos>, mut charge: impl FnMut(Held)) {
        match self {
            _ if time.is_empty() => {}
            Self::Of(cpu) => timeline.holders(cpu, time).for_each(charge),
            Self::Either(cpus) => either(timeline, cpus, time).for_each(charge),
            Self::EitherOrThird(cpus) => {
                either(timeline, cpus, time).for_each(|held| match held.holder {
                    Holder::Party(_) => charge(moved(held.start..held.end)),
                    _ => charge(held),
                })
            }
            Self::Unknown => charge(moved(time)),
            Self::MaybeThrottled => {
                charge(Held { holder: Holder::Unknown(Why::Throttling), ..moved(time) })
            }
        }
    }
}

/// The runnable part of a wait.
pub struct Stay {
    pub time: Range<Nanos>,
    /// Where it ran before.
    pub last_cpu: Option<i32>,
    /// It stayed runnable, and so began in the queue of `last_cpu`.
    pub preempted: bool,
    /// A throttled thread is in no queue, so its CPU can go idle.
    pub throttled: bool,
    /// Where it ran next.
    pub cpu: Option<i32>,
    /// That CPU was idle just before.
    pub ended_idle: bool,
    pub route: Route,
    /// From [`Route::moved_at`].
    pub moved_at: Nanos,
}

impl Stay {
    /// The CPU on which a quota would have held it, or -1.
    pub fn quota_cpu(&self) -> i32 {
        match self.route {
            Route::Stayed(cpu) => cpu,
            // The throttles of one CPU do not say when it was held on the other.
            Route::Moved { .. } if self.throttled => -1,
            Route::Moved { from: Some(cpu) } => cpu,
            _ => self.last_cpu.filter(|_| self.preempted).or(self.cpu).unwrap_or(-1),
        }
    }

    /// Each holder's time in `window`, less the time in `rows`.
    pub fn outside(
        &self,
        timeline: &Timeline,
        rows: &Intervals,
        window: &Range<Nanos>,
    ) -> BTreeMap<Holder, Nanos> {
        let mut shares = BTreeMap::new();
        self.follow(timeline, |held| {
            let (start, end) = (held.start.max(window.start), held.end.min(window.end));
            if start < end {
                let free = end.saturating_sub(start) - rows.cover(start, end);
                add(shares.entry(held.holder).or_default(), free);
            }
        });
        shares
    }

    /// Shares out its time in `window`, if quotas may have held it back.
    ///
    /// The wait says for how long, if that is known, and the `rows` of `throttles` say when. `shares`
    /// has the time [outside](Self::outside) those. Where they leave too much time, the surplus
    /// could have been anyone's, so it is taken from each holder.
    pub fn shares(
        &self,
        mut shares: BTreeMap<Holder, Nanos>,
        rows: &Intervals,
        window: &Range<Nanos>,
        throttled: Option<Nanos>,
    ) -> BTreeMap<Holder, Nanos> {
        let Range { start, end } = self.time;
        let (whole, from, to) =
            (end.saturating_sub(start), start.max(window.start), end.min(window.end));
        let inside = to.saturating_sub(from).max(0);
        let surplus = throttled.map_or(0, |dur| dur.min(whole) - rows.cover(start, end));
        let held = throttled.map_or(0, |dur| {
            let placed = if inside > 0 { rows.cover(from, to) + surplus.min(0) } else { 0 };
            placed.max(dur - (whole - inside)).clamp(0, inside)
        });
        let mut left = inside - held;
        for dur in shares.values_mut() {
            *dur = (*dur - surplus.max(0)).clamp(0, left);
            left -= *dur;
        }
        add(shares.entry(Holder::Unknown(Why::Throttling)).or_default(), left);
        shares.insert(Holder::Throttled, held);
        shares
    }

    /// Gives stretches that tile its time.
    pub fn follow(&self, timeline: &Timeline, mut charge: impl FnMut(Held)) {
        self.queues(timeline, |queue, time| queue.holders(timeline, time, &mut charge));
    }

    /// Says where it was queued, in stretches that tile its time. Some may be empty.
    pub fn queues(&self, timeline: &Timeline, mut each: impl FnMut(Queue, Range<Nanos>)) {
        let Range { start, end } = self.time;
        match (self.route, self.cpu) {
            (Route::Stayed(cpu), _) => each(Queue::Of(cpu), start..end),
            (Route::Moved { from }, to) => {
                let moved_at = self.moved_at.min(end).max(start);
                each(from.map_or(Queue::Unknown, Queue::Of), start..moved_at);
                each(to.map_or(Queue::Unknown, Queue::Of), moved_at..end);
            }
            (Route::Inferred, Some(to)) => self.infer_queues(timeline, to, each),
            (Route::Inferred | Route::Unknown, _) => each(Queue::Unknown, start..end),
            (Route::MaybeThrottled, _) => each(Queue::MaybeThrottled, start..end),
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

    /// Its first queue is not recorded. The likely ones are where it ran before, and where it ran next.
    fn queues_of_woken(
        &self,
        timeline: &Timeline,
        to: i32,
        mut each: impl FnMut(Queue, Range<Nanos>),
    ) {
        let Range { start, end } = self.time;
        let is_long = |start: Nanos, end: Nanos| end.saturating_sub(start) > WAKING_UP;
        let came_after = match self.last_idle(timeline, to).filter(|_| !self.throttled) {
            Some(Held { start, end, holder: Holder::Idle })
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

    fn left_by(&self, timeline: &Timeline, cpu: i32) -> Nanos {
        let idle = timeline.first_idle(cpu, &self.time).filter(|_| !self.throttled);
        idle.map_or(self.time.end, |idle| idle.start)
    }

    /// The last stretch at whose end the CPU on which it ran next was idle.
    fn last_idle(&self, timeline: &Timeline, cpu: i32) -> Option<Held> {
        let last = timeline.just_before(cpu, &self.time, self.time.end)?;
        match last.holder {
            Holder::Idle => Some(last),
            Holder::Unknown(_) if self.ended_idle => Some(last),
            _ if last.start == self.time.start => None,
            _ => timeline.last_idle(cpu, &self.time),
        }
    }
}

fn moved(Range { start, end }: Range<Nanos>) -> Held {
    Held { start, end, holder: Holder::Unknown(Why::Moved) }
}

/// Whoever held both CPUs.
fn either(timeline: &Timeline, cpus: [i32; 2], time: Range<Nanos>) -> impl Iterator<Item = Held> {
    timeline.holders(cpus[0], time).flat_map(move |one| {
        timeline.holders(cpus[1], one.start..one.end).map(move |other| match other.holder {
            holder if holder == one.holder => other,
            _ => moved(other.start..other.end),
        })
    })
}
