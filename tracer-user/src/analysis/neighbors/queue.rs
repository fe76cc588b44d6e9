//! Whom a runnable thread stood behind, from moment to moment.
//!
//! A trace says where a thread ran before and after a wait, but not when it changed queues. What
//! bounds that is idleness: a CPU does not go idle with a thread in its queue.

use std::ops::Range;

use super::timeline::{Held, Timeline};
use super::{Holder, Why};
use crate::schema::Nanos;

/// An idle CPU starts a thread in its queue sooner than this.
const WAKING_UP: Nanos = 1_000_000;
const MOVED: Holder = Holder::Unknown(Why::Moved);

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
    /// Where a quota would have held it.
    pub fn first_cpu(&self) -> Option<i32> {
        self.last_cpu.filter(|_| self.preempted).or(self.cpu)
    }

    /// Gives stretches that tile its time.
    pub fn follow(&self, timeline: &Timeline, mut charge: impl FnMut(Held)) {
        let Range { start, end } = self.time;
        let unknown = |start, end| Held { start, end, holder: MOVED };
        match (self.last_cpu.filter(|_| self.preempted), self.cpu) {
            (Some(from), Some(to)) if from == to => {
                timeline.holders(to, start..end).for_each(charge)
            }
            (Some(from), Some(to)) => {
                let left_by = self.left_by(timeline, from);
                let came_after = self.last_idle(timeline, to).map_or(start, |idle| idle.end);
                let between = left_by.min(came_after)..left_by.max(came_after);
                timeline.holders(from, start..between.start).for_each(&mut charge);
                // In either queue, or else perhaps in a third.
                let in_either = came_after < left_by;
                for old in timeline.holders(from, between.clone()) {
                    for new in timeline.holders(to, old.start..old.end) {
                        let agreed = old.holder == new.holder
                            && (in_either || !matches!(new.holder, Holder::Party(_)));
                        charge(if agreed { new } else { unknown(new.start, new.end) });
                    }
                }
                timeline.holders(to, between.end..end).for_each(charge);
            }
            (Some(from), None) => {
                let left_by = self.left_by(timeline, from);
                timeline.holders(from, start..left_by).for_each(&mut charge);
                charge(unknown(left_by, end));
            }
            (None, Some(to)) => {
                let came_after = match self.last_idle(timeline, to).filter(|_| !self.throttled) {
                    Some(Held { start, end, holder: Holder::Idle })
                        if end.saturating_sub(start) > WAKING_UP && self.last_cpu != Some(to) =>
                    {
                        end
                    }
                    Some(idle) => idle.start,
                    None => start,
                };
                charge(unknown(start, came_after));
                timeline.holders(to, came_after..end).for_each(charge);
            }
            (None, None) => charge(unknown(start, end)),
        }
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
