//! The policy of `--max-overhead`: which class to shed (disable), and when to try it again. It has
//! no clock and does no I/O.

use tracer_format::schema::{Classes, OptionalClass};

/// A shed class stays off for this many intervals, and twice as many each time that it is shed
/// again soon.
const MIN_BACKOFF: u32 = 10;
const MAX_BACKOFF: u32 = 640;
/// A class is shed after this many intervals in a row over the limit. A single one is only a burst.
const INTERVALS_OVER_LIMIT: u32 = 2;

/// What the recording has cost in one interval, in shares of one CPU.
#[derive(Clone, Copy, Debug, Default)]
pub struct Costs {
    /// The cost of each class.
    pub classes: [f64; OptionalClass::ALL.len()],
    /// The cost that belongs to no class.
    pub rest: f64,
}

impl Costs {
    pub fn total(&self) -> f64 {
        self.classes.iter().sum::<f64>() + self.rest
    }
}

#[derive(Debug, PartialEq)]
pub enum Decision {
    Shed(OptionalClass),
    Restore(OptionalClass),
    /// The cost is over the limit, and no class is left to shed. This is decided only once.
    GiveUp,
}

#[derive(Clone, Copy, Default)]
struct ClassBackoff {
    /// While the class is shed, the interval in which it is tried again.
    due: Option<u32>,
    /// The length of the latest backoff in intervals, which ended at `restored_at`.
    backoff: u32,
    restored_at: u32,
}

pub struct Governor {
    pub limit: f64,
    classes: [ClassBackoff; OptionalClass::ALL.len()],
    interval: u32,
    over: u32,
    has_given_up: bool,
}

impl Governor {
    pub fn new(limit: f64) -> Self {
        Self { limit, classes: Default::default(), interval: 0, over: 0, has_given_up: false }
    }

    pub fn has_shed(&self, class: OptionalClass) -> bool {
        self.classes[class as usize].due.is_some()
    }

    /// Forgets that the class was shed, because the user has enabled or disabled it and that takes
    /// precedence.
    pub fn release(&mut self, class: OptionalClass) {
        self.classes[class as usize] = ClassBackoff::default();
    }

    /// Decides once for each interval, given the classes that were `on` at its end. Only one class
    /// changes at a time, since shedding one may remove much of another's cost too.
    pub fn decide(&mut self, costs: &Costs, on: Classes) -> Option<Decision> {
        self.interval += 1;
        let now = self.interval;
        // A disabled class is left out: it still costs while its probes are removed, but shedding
        // another cannot help that.
        let total = costs.rest + on.iter().map(|it| costs.classes[it as usize]).sum::<f64>();
        if total <= self.limit {
            self.over = 0;
            let shed = OptionalClass::ALL
                .into_iter()
                .filter_map(|it| Some((self.classes[it as usize].due?, it)));
            let (_, class) = shed.filter(|&(due, _)| due <= now).min_by_key(|&(due, _)| due)?;
            let state = &mut self.classes[class as usize];
            (state.due, state.restored_at) = (None, now);
            return Some(Decision::Restore(class));
        }
        self.over += 1;
        if self.over < INTERVALS_OVER_LIMIT {
            return None;
        }
        self.over = 0;
        let cost = |&class: &OptionalClass| costs.classes[class as usize];
        let candidates = on.iter().filter(|class| !self.has_shed(*class) && cost(class) > 0.0);
        let Some(class) = candidates.max_by(|a, b| cost(a).total_cmp(&cost(b))) else {
            return (!std::mem::replace(&mut self.has_given_up, true)).then_some(Decision::GiveUp);
        };
        let state = &mut self.classes[class as usize];
        let fails_again = now - state.restored_at <= state.backoff;
        state.backoff = if fails_again { MAX_BACKOFF.min(2 * state.backoff) } else { MIN_BACKOFF };
        state.due = Some(now + state.backoff);
        Some(Decision::Shed(class))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use OptionalClass::{Calls, Sched};

    /// Returns the decisions in so many intervals, if each class costs what `load` says while it is
    /// on.
    fn decisions(intervals: u32, load: impl Fn(u32, OptionalClass) -> f64) -> Vec<(u32, Decision)> {
        let (mut governor, mut on) = (Governor::new(0.05), Classes::ALL);
        let all = (1..=intervals).filter_map(|interval| {
            let classes =
                OptionalClass::ALL.map(|it| if on.has(it) { load(interval, it) } else { 0.0 });
            let decision = governor.decide(&Costs { classes, rest: 0.001 }, on)?;
            if let Decision::Shed(class) | Decision::Restore(class) = decision {
                on.set(class, decision == Decision::Restore(class));
            }
            Some((interval, decision))
        });
        all.collect()
    }

    #[test]
    fn the_most_expensive_class_is_shed_first_and_restored_when_the_load_is_gone() {
        let load = |interval, class| match (interval, class) {
            (..=8, Calls) => 0.5,
            (..=8, Sched) => 0.1,
            _ => 0.002,
        };
        let expected = [
            (2, Decision::Shed(Calls)),
            (4, Decision::Shed(Sched)),
            (12, Decision::Restore(Calls)),
            (14, Decision::Restore(Sched)),
        ];
        assert_eq!(decisions(100, load), expected);
    }

    #[test]
    fn a_burst_sheds_nothing_and_a_lasting_load_is_tried_ever_less_often() {
        assert_eq!(decisions(100, |interval, _| f64::from(interval % 2)), []);
        let all = decisions(7200, |_, class| if class == Sched { 0.5 } else { 0.001 });
        assert!(
            all.iter()
                .all(|(_, it)| matches!(it, Decision::Shed(Sched) | Decision::Restore(Sched)))
        );
        assert!((20..40).contains(&all.len()), "{all:?}");
    }
}
