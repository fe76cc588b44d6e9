//! Finds joins: the waits of a thread for one of its descendants, in which that descendant was the
//! long step.
//!
//! Nothing that the creator did meanwhile made such a descendant finish sooner, so the path follows
//! the descendant back to its creation. But a creator can also tell a descendant to stop through
//! shared memory, which no record shows. So a wait is a join only if the creator mostly waited for
//! its descendants, and the descendant did not mostly poll.

use super::activity::{Activity, ActivityFields, Join, WaitFields};
use super::lifetimes::Lifetimes;
use crate::add;
use tracer_format::schema::Nanos;

/// Before Linux 6.16 a thread wakes its joiner first, and its exit is recorded a little later.
pub const MAX_EXIT_DELAY: Nanos = 20_000_000;
/// A thread that reports its result and then exits may take its lifetime divided by this to do so.
pub const CLEANUP_DIVISOR: Nanos = 10;

#[derive(Clone, Default)]
struct Thread {
    /// The time that the thread ran, or was blocked for anything but its descendants.
    own: Nanos,
    /// The value of its creator's `own` when the thread was created.
    creators: Nanos,
    /// The number of waits that a timer ended, and their total time.
    timeouts: (usize, Nanos),
    /// The children that the thread has yet to create, with the next one last.
    future_children: Vec<(Nanos, usize)>,
}

pub struct Joins {
    threads: Vec<Thread>,
}

impl Joins {
    pub fn new(lifetimes: &Lifetimes) -> Self {
        let mut threads = vec![Thread::default(); lifetimes.threads.len()];
        for (&child, creation) in &lifetimes.creations {
            threads[lifetimes.threads[creation.creator]].future_children.push((creation.ts, child));
        }
        threads
            .iter_mut()
            .for_each(|thread| thread.future_children.sort_unstable_by(|a, b| b.cmp(a)));
        Self { threads }
    }

    /// Returns whether the activity is a join. Each thread's activities must come in order, and a
    /// wait must come after the activities of its waker.
    pub fn add(
        &mut self,
        lifetimes: &Lifetimes,
        activity: &Activity,
        fields: &ActivityFields,
    ) -> Join {
        let thread = lifetimes.threads[fields.task];
        let before = |ts: Nanos| ts.min(activity.woke).saturating_sub(activity.ts).max(0);
        while let Some((ts, child)) =
            self.threads[thread].future_children.pop_if(|it| it.0 <= activity.end)
        {
            self.threads[child].creators = self.threads[thread].own.saturating_add(before(ts));
        }
        let wait = fields.wait.as_ref();
        let dur = before(activity.end);
        let earlier_tries = activity.ts.saturating_sub(activity.since);
        let timeouts = &mut self.threads[thread].timeouts;
        if wait.is_some_and(WaitFields::timed_out) {
            timeouts.0 += 1;
            add(&mut timeouts.1, dur);
        }
        let waker = wait.and_then(|wait| wait.waker).map(|waker| lifetimes.threads[waker]);
        let Some((waker, (child, created))) =
            waker.and_then(|waker| Some((waker, lifetimes.child_toward(thread, waker)?)))
        else {
            add(&mut self.threads[thread].own, dur);
            return Join::No;
        };
        // The earlier tries were counted as the thread's own time and as timeouts, but turn out to
        // have been waits for a descendant.
        let Thread { own, timeouts, .. } = &mut self.threads[thread];
        (*own, timeouts.1) =
            (own.saturating_sub(earlier_tries), timeouts.1.saturating_sub(earlier_tries));

        let life = activity.woke.saturating_sub(created);
        let half = life / 2;
        let soon = activity.woke.saturating_add(MAX_EXIT_DELAY.max(life / CLEANUP_DIVISOR));
        let ends = lifetimes.exits.get(&waker).is_some_and(|&ts| ts <= soon);
        let (timeouts, timeout_dur) = self.threads[waker].timeouts;
        let own = self.threads[thread].own.saturating_sub(self.threads[child].creators);
        match own <= half && (timeouts < 2 || timeout_dur <= half) {
            true if ends => Join::Exit,
            true => Join::Progress,
            false => Join::No,
        }
    }
}
