//! When a wait or a call that does not end fires its rule.

use std::ops::Range;

use rustc_hash::FxHashSet;

use super::Rules;
use super::rule::Condition;
use crate::excerpt::Catalog;
use crate::schema::{Nanos, Rows, TaskId, Trigger};

/// Which of the open waits and calls are asked for.
pub enum Open {
    /// Those that were seen to begin in this time.
    Begun(Range<Nanos>),
    /// The waits that were found under way in it.
    Found(Range<Nanos>),
}

pub struct Hangs {
    window: Nanos,
    looked_at: Nanos,
    /// Something has fired, other than threads that were found waiting.
    pub has_fired: bool,
    /// By rule: the threads that fired it as they were found, and have not run since. They are found
    /// again after each pause of `sched`, and after each thaw.
    found: FxHashSet<(usize, TaskId)>,
}

impl Hangs {
    pub fn new(start: Nanos, window: Nanos) -> Self {
        Self { window, looked_at: start, has_fired: false, found: FxHashSet::default() }
    }

    /// A hang fires when it is about to outlast the window, or at the `last` look, since it may never
    /// end. But many blocked threads are idle, and their incident must not come after one that matters
    /// and so pass for the newest. So a block that was found under way fires at its threshold, and one
    /// at the last look only if nothing else has fired.
    pub fn look(
        &mut self,
        (now, last): (Nanos, bool),
        rules: &Rules,
        catalog: &Catalog,
        mut open: impl FnMut(Open) -> Rows,
    ) -> Vec<Trigger> {
        let (then, mut fired) = (std::mem::replace(&mut self.looked_at, now), Vec::new());
        let had_fired = self.has_fired;
        for (index, rule) in rules.iter().enumerate().filter(|(_, rule)| rule.can_hang()) {
            let limit = rule.threshold.max(self.window);
            let is_due = last && (!had_fired || matches!(rule.condition, Condition::Call(_)));
            let begun = then - limit..now - if is_due { rule.threshold } else { limit };
            fired.extend(rules.check_stuck(index, &open(Open::Begun(begun)), now, catalog));

            let found = open(Open::Found(then - rule.threshold..now - rule.threshold));
            let found = rules.check_stuck(index, &found, now, catalog).into_iter();
            let new = found.filter(|it| it.task().is_some_and(|id| self.found.insert((index, id))));
            fired.extend(new.map(|trigger| Trigger { preexisting: true, ..trigger }));
        }
        self.has_fired |= fired.iter().any(|trigger| !trigger.preexisting);
        self.found.retain(|&(_, task)| catalog.task(task).is_some());
        fired
    }

    /// For rows that have ended.
    pub fn note(&mut self, rows: &Rows, rules: &Rules) {
        if self.found.is_empty() {
            return;
        }
        for wait in rows.waits.iter().filter(|wait| wait.cut && wait.cpu.is_some()) {
            for index in 0..rules.iter().count() {
                self.found.remove(&(index, wait.task_id));
            }
        }
    }
}
