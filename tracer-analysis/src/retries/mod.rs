//! Finds when a wait really began, and whose answer it was for.
//!
//! The kernel sees many waits where the program sees one. A thread that a timer or a signal wakes
//! often goes back to the same wait, and an event loop serves others until its answer comes.

mod sites;
#[cfg(test)]
mod tests;

use rustc_hash::FxHashMap;
pub use sites::Sites;

use self::sites::Site;
use super::{Split, add};
use tracer_format::schema::{Nanos, StackId, State, Wait, WaitReason, WakeSource};

/// Between two tries of one wait, a thread may do other things for this share of the first.
const BETWEEN_TRIES: Nanos = 10;
/// A try may always be followed by this much, which is what a signal handler or a log line takes.
const MIN_BETWEEN_TRIES: Nanos = 200_000;
/// By default, a wait of this length has a stack.
const LONG_WAIT: Nanos = 1_000_000;
/// Past this many pairs of threads, who woke whom is forgotten and learned again.
const MAX_PAIRS: usize = 1 << 20;

/// One wait, as the kernel saw it. Threads are numbered from 0.
pub struct Try<'a> {
    pub thread: usize,
    pub ts: Nanos,
    pub woke: Nanos,
    pub end: Nanos,
    pub state: State,
    pub reason: Option<WaitReason>,
    pub syscall: Option<&'a str>,
    pub stack: Option<StackId>,
    pub source: Option<WakeSource>,
    pub waker: Option<usize>,
    /// A signal ended it, other than the news that a child has exited.
    pub interrupted: bool,
}

impl<'a> Try<'a> {
    pub fn of(wait: &'a Wait, thread: usize, waker: Option<usize>) -> Self {
        let (&Wait { ts, state, reason, .. }, Split { woken, end, .. }) = (wait, Split::of(wait));
        let (syscall, stack, source) = (wait.syscall.as_deref(), wait.stack_id, wait.wake_source);
        let interrupted = wait.signaled == Some(true);
        Self {
            thread,
            ts,
            woke: woken,
            end,
            state,
            reason,
            syscall,
            stack,
            source,
            waker,
            interrupted,
        }
    }

    /// Whether it is the wait of an event loop, which stands for all that the loop waits for.
    pub fn is_multiplexed(&self) -> bool {
        self.syscall.is_some_and(is_multiplexer)
    }

    fn gave_up(&self) -> bool {
        self.interrupted || self.source == Some(WakeSource::Timer)
    }

    fn is_for_one_peer(&self) -> bool {
        match self.reason {
            Some(WaitReason::Io) => self.syscall.is_none_or(|name| !name.starts_with("accept")),
            Some(WaitReason::Poll) => matches!(self.syscall, Some("poll" | "ppoll")),
            _ => false,
        }
    }
}

pub fn is_multiplexer(syscall: &str) -> bool {
    syscall.starts_with("epoll_") || syscall == "io_uring_enter"
}

/// What a try is part of.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Whole {
    /// When the first try began.
    pub since: Nanos,
    /// For an event loop: when it woke the thread that has now answered, if it has idled since.
    pub requested: Option<Nanos>,
    /// It is an event loop that was mostly waiting before this try too.
    pub in_idle_loop: bool,
    /// If nobody answered: the peer that it had woken just before, and that has answered it before.
    pub asked: Option<usize>,
}

#[derive(Clone, Copy, PartialEq)]
struct Where {
    reason: WaitReason,
    multiplexed: bool,
    site: Option<Site>,
}

impl Where {
    /// A short wait has no stack, and is given the benefit of the doubt.
    fn may_be(self, other: Self) -> bool {
        (self.reason, self.multiplexed) == (other.reason, other.multiplexed)
            && self.site.zip(other.site).is_none_or(|(one, other)| one == other)
    }

    /// A long wait's stack can go missing, but a short wait could be for anything.
    fn goes_on_at(self, next: Self, blocked: Nanos) -> bool {
        self.may_be(next)
            && match (self.site, next.site) {
                (Some(_), Some(_)) => true,
                (None, None) => false,
                _ => blocked >= LONG_WAIT,
            }
    }
}

/// A wait that may be taken up again.
#[derive(Clone, Copy)]
struct Pending {
    place: Where,
    since: Nanos,
    asked: Option<usize>,
    /// How much longer the thread may do other things.
    allowance: Nanos,
}

#[derive(Clone, Copy, Default)]
struct Thread {
    /// The end of its last wait, and of its last that was not a preemption.
    resumed: Option<Nanos>,
    unblocked: Option<Nanos>,
    /// Its time on a CPU between the waits that were seen.
    ran: Nanos,
    pending: Option<Pending>,
    /// Where all its waits have been since a time, if that is an event loop's.
    looping: Option<(Where, Nanos)>,
    /// The last that it woke of the threads that have woken it, and when.
    asked: Option<(usize, Nanos)>,
}

pub struct Retries<'a> {
    sites: &'a Sites,
    threads: Vec<Thread>,
    /// By waker and woken: the last time, and how long the waker had run by then.
    wakeups: FxHashMap<(u32, u32), (Nanos, Nanos)>,
}

impl<'a> Retries<'a> {
    pub fn new(sites: &'a Sites, threads: usize) -> Self {
        Self { sites, threads: vec![Thread::default(); threads], wakeups: FxHashMap::default() }
    }

    /// Takes each thread's waits in order, preemptions included.
    pub fn add(&mut self, wait: &Try) -> Whole {
        let mut thread = self.threads[wait.thread];
        let ran = thread.resumed.map_or(0, |end| wait.ts.saturating_sub(end));
        if ran < 0 {
            thread = Thread::default();
        }
        add(&mut thread.ran, ran.max(0));
        thread.resumed = Some(wait.end);
        thread.pending = thread.pending.and_then(|pending| pending.less(ran));
        let whole = match wait.reason.filter(|_| wait.state != State::Stopped) {
            Some(reason) => self.blocked(&mut thread, wait, reason),
            None => Whole { since: wait.ts, requested: None, in_idle_loop: false, asked: None },
        };
        if wait.state == State::Stopped {
            (thread.pending, thread.looping) = (None, None);
        }
        self.threads[wait.thread] = thread;
        if let Some(waker) = wait.waker.filter(|_| !wait.interrupted) {
            self.note_wakeup(waker, wait);
        }
        whole
    }

    fn blocked(&self, thread: &mut Thread, wait: &Try, reason: WaitReason) -> Whole {
        let (multiplexed, site) = (wait.is_multiplexed(), self.sites.of(wait.stack));
        let place = Where { reason, multiplexed, site };
        let blocked = wait.woke.saturating_sub(wait.ts);
        let resumed = thread.pending.filter(|pending| pending.place.goes_on_at(place, blocked));
        let place = Where { site: site.or(resumed.and_then(|it| it.place.site)), ..place };
        let since = resumed.map_or(wait.ts, |pending| pending.since);
        let just_asked =
            thread.asked.filter(|&(_, at)| Some(at) >= thread.unblocked && at <= wait.ts);
        let asked = (resumed.and_then(|pending| pending.asked))
            .or(just_asked.map(|(peer, _)| peer))
            .filter(|_| wait.is_for_one_peer());

        let elsewhere =
            thread.pending.filter(|_| resumed.is_none()).and_then(|it| it.less(blocked));
        // A loop that only sleeps waits for nobody.
        let may_resume = wait.gave_up() && reason != WaitReason::Sleep;
        let allowance = (blocked / BETWEEN_TRIES).max(MIN_BETWEEN_TRIES.min(blocked));
        // Signals can cut a long wait into short tries.
        let allowance = allowance.max(resumed.map_or(0, |pending| pending.allowance));
        thread.pending =
            elsewhere.or(may_resume.then_some(Pending { place, since, asked, allowance }));

        let looping = thread.looping.filter(|(earlier, _)| earlier.may_be(place));
        let awake = thread.unblocked.replace(wait.end);
        let began = looping.map_or(awake.unwrap_or(Nanos::MIN), |(_, began)| began);
        thread.looping = multiplexed.then_some((place, began));
        let busy = awake.map_or(0, |awake| wait.ts.saturating_sub(awake));
        Whole {
            since,
            requested: looping.and_then(|_| self.requested(thread, wait, began)),
            in_idle_loop: looping.is_some() && busy <= blocked,
            asked: asked.filter(|_| wait.source.is_none() || wait.gave_up()),
        }
    }

    fn requested(&self, thread: &Thread, wait: &Try, began: Nanos) -> Option<Nanos> {
        let (own, peer) = (wait.thread as u32, wait.waker? as u32);
        let (at, ran) = *self.wakeups.get(&(own, peer))?;
        let is_unanswered = self.wakeups.get(&(peer, own)).is_none_or(|&(answer, _)| answer < at);
        let idled = thread.ran.saturating_sub(ran) <= wait.woke.saturating_sub(at) / 2;
        (is_unanswered && idled && (began..wait.ts).contains(&at)).then_some(at)
    }

    fn note_wakeup(&mut self, waker: usize, wait: &Try) {
        if self.wakeups.len() >= MAX_PAIRS {
            self.wakeups.clear();
        }
        let (pair, state) = ((waker as u32, wait.thread as u32), &mut self.threads[waker]);
        self.wakeups.insert(pair, (wait.woke, state.ran));
        // The reader of a log never answers, so it is not what a later timeout was about.
        if state.asked.is_some_and(|(peer, _)| peer == wait.thread)
            || self.wakeups.contains_key(&(pair.1, pair.0))
        {
            state.asked = Some((wait.thread, wait.woke));
        }
    }
}

impl Pending {
    fn less(self, spent: Nanos) -> Option<Self> {
        let allowance = self.allowance.saturating_sub(spent);
        (allowance >= 0).then_some(Self { allowance, ..self })
    }
}
