//! Whom a runnable thread stood behind, from moment to moment.
//!
//! A trace says where a thread ran before and after a wait, but not when it changed queues. What
//! bounds that is idleness: a CPU does not go idle with a thread in its queue.

use std::collections::BTreeMap;
use std::ops::Range;

use super::timeline::{Held, Timeline};
use super::{Holder, Why};
use crate::analysis::add;
use crate::schema::Nanos;

/// An idle CPU starts a thread in its queue sooner than this.
const WAKING_UP: Nanos = 1_000_000;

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
}

impl Stay {
    /// Shares out its time in `window`, if the quotas of `groups` may have held it back.
    ///
    /// The wait says for how long, if that is known, and `throttles` says when. Where those rows leave
    /// too much time, the surplus could have been anyone's, so it is taken from each holder.
    pub fn shares(
        &self,
        timeline: &Timeline,
        groups: impl Iterator<Item = usize>,
        window: &Range<Nanos>,
        throttled: Option<Nanos>,
    ) -> BTreeMap<Holder, Nanos> {
        let Range { start, end } = self.time;
        let clip = |start: Nanos, end: Nanos| (start.max(window.start), end.min(window.end));
        let (whole, (from, to)) = (end.saturating_sub(start), clip(start, end));
        let inside = to.saturating_sub(from).max(0);
        let cpu = self.last_cpu.filter(|_| self.preempted).or(self.cpu);
        let rows = timeline.throttled(cpu.unwrap_or(-1), groups, start);
        let surplus = throttled.map_or(0, |dur| dur.min(whole) - rows.cover(start, end));
        let held = throttled.map_or(0, |dur| {
            let placed = if inside > 0 { rows.cover(from, to) + surplus.min(0) } else { 0 };
            placed.max(dur - (whole - inside)).clamp(0, inside)
        });
        let mut shares = BTreeMap::new();
        self.follow(timeline, |held| {
            let (start, end) = clip(held.start, held.end);
            if start < end {
                let free = end.saturating_sub(start) - rows.cover(start, end);
                add(shares.entry(held.holder).or_default(), free);
            }
        });
        let mut left = inside - held;
        for dur in shares.values_mut() {
            *dur = (*dur - surplus.max(0)).clamp(0, left);
            left -= *dur;
        }
        shares.extend([(Holder::Unknown(Why::Throttling), left), (Holder::Throttled, held)]);
        shares
    }

    /// Gives stretches that tile its time.
    pub fn follow(&self, timeline: &Timeline, mut charge: impl FnMut(Held)) {
        let Range { start, end } = self.time;
        match (self.last_cpu.filter(|_| self.preempted), self.cpu) {
            (Some(from), Some(to)) if from == to => {
                timeline.holders(to, start..end).for_each(charge)
            }
            (Some(from), Some(to)) => {
                let left_by = self.left_by(timeline, from);
                let came_after = self.last_idle(timeline, to).map_or(start, |idle| idle.end);
                timeline.holders(from, start..left_by.min(came_after)).for_each(&mut charge);
                either(timeline, [from, to], came_after..left_by).for_each(&mut charge);
                // Each has gone idle, so it may have been in a third queue.
                either(timeline, [from, to], left_by..came_after).for_each(|held| {
                    match held.holder {
                        Holder::Party(_) => charge(moved(held.start..held.end)),
                        _ => charge(held),
                    }
                });
                timeline.holders(to, left_by.max(came_after)..end).for_each(charge);
            }
            (Some(from), None) => {
                let left_by = self.left_by(timeline, from);
                timeline.holders(from, start..left_by).for_each(&mut charge);
                charge(moved(left_by..end));
            }
            (None, Some(to)) => self.follow_woken(timeline, to, charge),
            (None, None) => charge(moved(start..end)),
        }
    }

    /// Its first queue is not recorded. The likely ones are where it ran before, and where it ran next.
    fn follow_woken(&self, timeline: &Timeline, to: i32, mut charge: impl FnMut(Held)) {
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
        charge(moved(start..came_after));
        let mut came_by = came_after;
        if let Some(from) = self.last_cpu.filter(|&from| from != to && is_long(start, end)) {
            came_by = self.left_by(timeline, from).max(came_after);
            either(timeline, [from, to], came_after..came_by).for_each(&mut charge);
        }
        timeline.holders(to, came_by..end).for_each(charge);
    }

    fn left_by(&self, timeline: &Timeline, cpu: i32) -> Nanos {
        let mut holders = timeline.holders(cpu, self.time.clone()).filter(|_| !self.throttled);
        holders.find(|held| held.holder == Holder::Idle).map_or(self.time.end, |idle| idle.start)
    }

    /// The last stretch at whose end the CPU on which it ran next was idle.
    fn last_idle(&self, timeline: &Timeline, cpu: i32) -> Option<Held> {
        let is_idle = |held: &Held| match held.holder {
            Holder::Idle => true,
            Holder::Unknown(_) => self.ended_idle && held.end == self.time.end,
            _ => false,
        };
        timeline.holders(cpu, self.time.clone()).filter(is_idle).last()
    }
}

fn moved(Range { start, end }: Range<Nanos>) -> Held {
    Held { start, end, holder: Holder::Unknown(Why::Moved) }
}

/// For a thread in the queue of one of two CPUs: whoever held both.
fn either(timeline: &Timeline, cpus: [i32; 2], time: Range<Nanos>) -> impl Iterator<Item = Held> {
    timeline.holders(cpus[0], time).flat_map(move |one| {
        timeline.holders(cpus[1], one.start..one.end).map(move |other| match other.holder {
            holder if holder == one.holder => other,
            _ => moved(other.start..other.end),
        })
    })
}
