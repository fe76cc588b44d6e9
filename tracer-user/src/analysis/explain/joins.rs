//! Finds the waits for the end of one's own offspring in which that offspring was the long step.
//!
//! Nothing that its creator did meanwhile made such a one end sooner. But a creator can also tell
//! its offspring to stop through memory, which no record shows. So this holds only if the creator
//! mostly waited for its offspring, and that one did not mostly poll.

use rustc_hash::FxHashMap;

use super::past::{Activity, Facts, Lives};
use crate::analysis::add;
use crate::schema::{Nanos, WakeSource};

/// Before Linux 6.16 a thread wakes its joiner first, and its exit is recorded a little later.
const EXITING: Nanos = 20_000_000;

#[derive(Clone, Default)]
struct Thread {
    /// Its time running, or blocked for anything but its offspring.
    own: Nanos,
    /// Its creator's `own` at its birth.
    creators: Nanos,
    /// The waits that a timer ended, and their time.
    naps: (usize, Nanos),
    /// The children that it has yet to make, the next one last.
    unborn: Vec<(Nanos, usize)>,
}

pub struct Joins {
    threads: Vec<Thread>,
    /// When the offspring's line began, by the `facts` and `end` of the wait.
    found: FxHashMap<(u32, Nanos), Nanos>,
}

impl Joins {
    pub fn new(lives: &Lives) -> Self {
        let mut threads = vec![Thread::default(); lives.threads.len()];
        for (&child, birth) in &lives.births {
            threads[lives.threads[birth.creator]].unborn.push((birth.ts, child));
        }
        threads.iter_mut().for_each(|thread| thread.unborn.sort_unstable_by(|a, b| b.cmp(a)));
        Self { threads, found: FxHashMap::default() }
    }

    /// Takes each thread's activities in order, and a wait after those of its waker.
    pub fn add(&mut self, lives: &Lives, activity: &Activity, facts: &Facts) {
        let thread = lives.threads[facts.task];
        let before = |ts: Nanos| ts.min(activity.woke).saturating_sub(activity.ts).max(0);
        while let Some((ts, child)) = self.threads[thread].unborn.pop_if(|it| it.0 <= activity.end)
        {
            self.threads[child].creators = self.threads[thread].own.saturating_add(before(ts));
        }
        let (wait, dur) = (facts.wait.as_ref(), before(activity.end));
        if wait.is_some_and(|wait| wait.source == Some(WakeSource::Timer)) {
            self.threads[thread].naps.0 += 1;
            add(&mut self.threads[thread].naps.1, dur);
        }
        let waker = wait.and_then(|wait| wait.waker).map(|waker| lives.threads[waker]);
        let Some((waker, (child, born))) =
            waker.and_then(|waker| Some((waker, lives.line(thread, waker)?)))
        else {
            return add(&mut self.threads[thread].own, dur);
        };
        let half = activity.woke.saturating_sub(born) / 2;
        let ends =
            lives.exits.get(&waker).is_some_and(|&ts| ts <= activity.woke.saturating_add(EXITING));
        let (naps, napped) = self.threads[waker].naps;
        let own = self.threads[thread].own.saturating_sub(self.threads[child].creators);
        if ends && own <= half && (naps < 2 || napped <= half) {
            self.found.insert((activity.facts, activity.end), born);
        }
    }

    /// If the wait is such a join, when the waiter made that offspring or its ancestor.
    pub fn born(&self, wait: &Activity) -> Option<Nanos> {
        self.found.get(&(wait.facts, wait.end)).copied()
    }
}
