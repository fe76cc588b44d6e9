//! Follows each thread's waits, and joins the tries of one wait.

use rustc_hash::FxHashMap;

use super::sites::{Site, Sites};
use super::waits::{KernelWait, LogicalWait};
use crate::add;
use tracer_format::schema::{Nanos, State, WaitReason, WakeSource};

/// Between two tries of one wait, a thread may do other things for the length of the first divided
/// by this.
const BETWEEN_TRIES_DIVISOR: Nanos = 10;
/// A try may always be followed by this much other work, which is what a signal handler or a log
/// line takes.
const MIN_BETWEEN_TRIES: Nanos = 200_000;
/// By default, a wait of this length has a stack.
const LONG_WAIT: Nanos = 1_000_000;
/// Past this many pairs of threads, the record of which woke which is cleared and learned again.
const MAX_PAIRS: usize = 1 << 20;

/// Where in the program a thread waits.
#[derive(Clone, Copy, PartialEq)]
struct WaitLocation {
    reason: WaitReason,
    multiplexed: bool,
    site: Option<Site>,
}

impl WaitLocation {
    /// Returns whether the two may be the same. A short wait has no stack, so it matches any site.
    fn may_be(self, other: Self) -> bool {
        (self.reason, self.multiplexed) == (other.reason, other.multiplexed)
            && self.site.zip(other.site).is_none_or(|(one, other)| one == other)
    }

    /// Returns whether a wait at `next`, which was `blocked` for so long, continues one here. A
    /// long wait's stack can go missing, but a short wait without a stack could be for anything.
    fn goes_on_at(self, next: Self, blocked: Nanos) -> bool {
        self.may_be(next)
            && match (self.site, next.site) {
                (Some(_), Some(_)) => true,
                (None, None) => false,
                _ => blocked >= LONG_WAIT,
            }
    }
}

/// A wait that may be retried.
#[derive(Clone, Copy)]
struct Pending {
    location: WaitLocation,
    since: Nanos,
    asked: Option<usize>,
    /// The time for which the thread may still do other things before its next try.
    allowance: Nanos,
    /// The length of the last try, if a timer ended it.
    timeout: Option<Nanos>,
}

#[derive(Clone, Copy, Default)]
struct Thread {
    /// The end of the thread's last wait.
    resumed: Option<Nanos>,
    /// The end of its last wait that was not a preemption.
    unblocked: Option<Nanos>,
    /// The thread's time on a CPU between the waits that were seen.
    ran: Nanos,
    pending: Option<Pending>,
    /// If the thread is an event loop: where all its recent waits have been, and since when.
    looping: Option<(WaitLocation, Nanos)>,
    /// The peer that this thread woke last, and when. A peer is a thread that has also woken this
    /// one.
    asked: Option<(usize, Nanos)>,
}

pub struct Retries<'a> {
    sites: &'a Sites,
    threads: Vec<Thread>,
    /// By waker and woken thread: the time of the last wakeup, and how long the waker had run by
    /// then.
    wakeups: FxHashMap<(u32, u32), (Nanos, Nanos)>,
}

impl<'a> Retries<'a> {
    pub fn new(sites: &'a Sites, threads: usize) -> Self {
        Self { sites, threads: vec![Thread::default(); threads], wakeups: FxHashMap::default() }
    }

    /// Returns the logical wait of a try. Each thread's waits must come in order, preemptions
    /// included.
    pub fn add(&mut self, wait: &KernelWait) -> LogicalWait {
        let mut thread = self.threads[wait.thread];
        let ran = thread.resumed.map_or(0, |end| wait.ts.saturating_sub(end));
        if ran < 0 {
            thread = Thread::default();
        }
        add(&mut thread.ran, ran.max(0));
        thread.resumed = Some(wait.end);
        thread.pending = thread.pending.and_then(|pending| pending.less(ran));
        let logical = match wait.reason.filter(|_| wait.state != State::Stopped) {
            Some(reason) => self.blocked(&mut thread, wait, reason),
            None => {
                LogicalWait { since: wait.ts, requested: None, in_idle_loop: false, asked: None }
            }
        };
        if wait.state == State::Stopped {
            (thread.pending, thread.looping) = (None, None);
        }
        self.threads[wait.thread] = thread;
        if let Some(waker) = wait.waker
            && !wait.interrupted
        {
            self.note_wakeup(waker, wait);
        }
        logical
    }

    fn blocked(&self, thread: &mut Thread, wait: &KernelWait, reason: WaitReason) -> LogicalWait {
        let multiplexed = wait.is_multiplexed();
        let site = self.sites.of(wait.stack);
        let location = WaitLocation { reason, multiplexed, site };
        let blocked = wait.woke.saturating_sub(wait.ts);
        let resumed =
            thread.pending.filter(|pending| pending.location.goes_on_at(location, blocked));
        let location =
            WaitLocation { site: site.or(resumed.and_then(|it| it.location.site)), ..location };
        let since = resumed.map_or(wait.ts, |pending| pending.since);
        let just_asked = thread.asked.filter(|&(_, at)| {
            thread.unblocked.is_none_or(|unblocked| at >= unblocked) && at <= wait.ts
        });
        let asked = (resumed.and_then(|pending| pending.asked))
            .or(just_asked.map(|(peer, _)| peer))
            .filter(|_| wait.is_for_one_peer());

        let elsewhere =
            if resumed.is_none() { thread.pending.and_then(|it| it.less(blocked)) } else { None };
        // Some kernels withhold a wakeup. A try that lasted as long as the timeout before it has
        // timed out too, and must not split the wait.
        let known_timeout = resumed.and_then(|pending| pending.timeout);
        let timeout = match wait.source {
            Some(WakeSource::Timer) => Some(blocked),
            Some(_) => None,
            None => known_timeout.filter(|&known| is_same_timeout(known, blocked)),
        };
        // A loop that only sleeps waits for nobody.
        let may_resume = (wait.gave_up() || timeout.is_some()) && reason != WaitReason::Sleep;
        let allowance = (blocked / BETWEEN_TRIES_DIVISOR).max(MIN_BETWEEN_TRIES.min(blocked));
        // Signals can cut a long wait into short tries.
        let allowance = allowance.max(resumed.map_or(0, |pending| pending.allowance));
        thread.pending = elsewhere.or(may_resume.then_some(Pending {
            location,
            since,
            asked,
            allowance,
            timeout,
        }));

        let looping = thread.looping.filter(|(earlier, _)| earlier.may_be(location));
        let awake = thread.unblocked.replace(wait.end);
        let began = looping.map_or(awake.unwrap_or(Nanos::MIN), |(_, began)| began);
        thread.looping = multiplexed.then_some((location, began));
        let busy = awake.map_or(0, |awake| wait.ts.saturating_sub(awake));
        LogicalWait {
            since,
            requested: if looping.is_some() { self.requested(thread, wait, began) } else { None },
            in_idle_loop: looping.is_some() && busy <= blocked,
            asked: asked.filter(|_| wait.source.is_none() || wait.gave_up()),
        }
    }

    /// Returns when an event loop, which has looped since `began`, sent the request that this
    /// wait's waker answers.
    fn requested(&self, thread: &Thread, wait: &KernelWait, began: Nanos) -> Option<Nanos> {
        let own = wait.thread as u32;
        let peer = wait.waker? as u32;
        let (at, ran) = *self.wakeups.get(&(own, peer))?;
        let is_unanswered = self.wakeups.get(&(peer, own)).is_none_or(|&(answer, _)| answer < at);
        let idled = thread.ran.saturating_sub(ran) <= wait.woke.saturating_sub(at) / 2;
        (is_unanswered && idled && (began..wait.ts).contains(&at)).then_some(at)
    }

    fn note_wakeup(&mut self, waker: usize, wait: &KernelWait) {
        if self.wakeups.len() >= MAX_PAIRS {
            self.wakeups.clear();
        }
        let pair = (waker as u32, wait.thread as u32);
        let state = &mut self.threads[waker];
        self.wakeups.insert(pair, (wait.woke, state.ran));
        // The reader of a log never answers, so it is not what a later timeout was about.
        if state.asked.is_some_and(|(peer, _)| peer == wait.thread)
            || self.wakeups.contains_key(&(pair.1, pair.0))
        {
            state.asked = Some((wait.thread, wait.woke));
        }
    }
}

/// Returns whether a try that lasted `length` is within 5% of a `known` timeout.
fn is_same_timeout(known: Nanos, length: Nanos) -> bool {
    known.abs_diff(length) <= known.unsigned_abs() / 20
}

impl Pending {
    /// Spends some of the allowance. The wait can no longer be retried if that runs out.
    fn less(self, spent: Nanos) -> Option<Self> {
        let allowance = self.allowance.saturating_sub(spent);
        (allowance >= 0).then_some(Self { allowance, ..self })
    }
}
