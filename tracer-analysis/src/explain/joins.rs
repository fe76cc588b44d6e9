//! Finds the waits for one's own offspring in which that offspring was the long step.
//!
//! Nothing that its creator did meanwhile made such a one finish sooner. But a creator can also tell
//! its offspring to stop through memory, which no record shows. So this holds only if the creator
//! mostly waited for its offspring, and that one did not mostly poll.

use super::lives::Lives;
use super::past::{Activity, Facts, Waited};
use crate::add;
use tracer_format::schema::Nanos;

/// Before Linux 6.16 a thread wakes its joiner first, and its exit is recorded a little later.
pub const EXITING: Nanos = 20_000_000;
/// A thread that reports its result and then ends may take this share of its life to do so.
const CLEANING_UP: Nanos = 10;

#[derive(Clone, Copy, PartialEq)]
pub enum Join {
    No,
    /// The offspring only reported some progress.
    GoesOn,
    Ends,
}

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
}

impl Joins {
    pub fn new(lives: &Lives) -> Self {
        let mut threads = vec![Thread::default(); lives.threads.len()];
        for (&child, birth) in &lives.births {
            threads[lives.threads[birth.creator]].unborn.push((birth.ts, child));
        }
        threads.iter_mut().for_each(|thread| thread.unborn.sort_unstable_by(|a, b| b.cmp(a)));
        Self { threads }
    }

    /// Takes each thread's activities in order, and a wait after those of its waker.
    pub fn add(&mut self, lives: &Lives, activity: &Activity, facts: &Facts) -> Join {
        let thread = lives.threads[facts.task];
        let before = |ts: Nanos| ts.min(activity.woke).saturating_sub(activity.ts).max(0);
        while let Some((ts, child)) = self.threads[thread].unborn.pop_if(|it| it.0 <= activity.end)
        {
            self.threads[child].creators = self.threads[thread].own.saturating_add(before(ts));
        }
        let (wait, dur) = (facts.wait.as_ref(), before(activity.end));
        let (earlier_tries, naps) =
            (activity.ts.saturating_sub(activity.since), &mut self.threads[thread].naps);
        if wait.is_some_and(Waited::timed_out) {
            naps.0 += 1;
            add(&mut naps.1, dur);
        }
        let waker = wait.and_then(|wait| wait.waker).map(|waker| lives.threads[waker]);
        let Some((waker, (child, born))) =
            waker.and_then(|waker| Some((waker, lives.line(thread, waker)?)))
        else {
            add(&mut self.threads[thread].own, dur);
            return Join::No;
        };
        // The earlier tries were counted as its own time and as naps, and now turn out to have been waits for its offspring.
        let Thread { own, naps, .. } = &mut self.threads[thread];
        (*own, naps.1) = (own.saturating_sub(earlier_tries), naps.1.saturating_sub(earlier_tries));

        let life = activity.woke.saturating_sub(born);
        let (half, soon) =
            (life / 2, activity.woke.saturating_add(EXITING.max(life / CLEANING_UP)));
        let ends = lives.exits.get(&waker).is_some_and(|&ts| ts <= soon);
        let (naps, napped) = self.threads[waker].naps;
        let own = self.threads[thread].own.saturating_sub(self.threads[child].creators);
        match own <= half && (naps < 2 || napped <= half) {
            true if ends => Join::Ends,
            true => Join::GoesOn,
            false => Join::No,
        }
    }
}
