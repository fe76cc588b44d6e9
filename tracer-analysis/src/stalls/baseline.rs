//! A thread's baseline: where it waits and for how long, with its longest waits and runs.

use std::ops::Range;

use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::criteria::{MIN_STALL, keep_longest, overlap};
use super::histogram::Histogram;
use crate::add;
use crate::blocked::Blocked;
use tracer_format::schema::Nanos;

/// The kind of a wait, and the place in the code at which a thread makes it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct WaitPoint {
    /// An index into [`Baselines::kinds`].
    pub kind: usize,
    /// An index into the [`Places`](crate::Places), or `None` for a wait without a stack.
    pub place: Option<usize>,
}

/// An interval of one thread: a wait with all its tries, a sleep loop, a burst or an occupied
/// period. [`ThreadBaseline`] defines those.
#[derive(Clone)]
pub struct Episode {
    pub task: usize,
    pub time: Range<Nanos>,
    /// The time that the thread was blocked, or for a burst the time that it ran.
    pub dur: Nanos,
    /// The thread that ended the wait, or that did not answer.
    pub peer: Option<usize>,
    /// The number of tries that a timer ended.
    pub timeouts: u32,
    /// A timer ended the last try.
    pub timed_out: bool,
    pub slept: bool,
    /// The episode was under way when the trace began.
    pub from_start: bool,
    pub unfinished: bool,
    /// The number of waits that the thread had finished before this episode.
    pub after: u64,
    /// The points at which the thread waited during a long occupied period.
    pub visited: Vec<WaitPoint>,
}

/// The statistics of one thread's episodes of one kind.
#[derive(Default)]
pub struct Baseline {
    /// The durations of the episodes that were seen to end.
    pub durations: Histogram,
    pub total: Nanos,
    pub longest: Nanos,
    /// The number of episodes that something other than a timer ended.
    pub answered: u64,
    /// The duration of the episode that was under way when the trace began.
    pub from_start: Nanos,
    pub last_began: Nanos,
    /// The number of user frames in the stack.
    pub depth: Option<usize>,
    /// The longest episodes that overlap the time in question.
    pub long: Vec<Episode>,
    /// The candidate of a Boyer-Moore majority vote among the episodes' peers, and its lead.
    leading_peer: Option<usize>,
    lead: u64,
}

#[derive(Default)]
pub struct ThreadBaseline {
    pub points: FxHashMap<WaitPoint, Baseline>,
    /// A sleep loop is a series of sleeps at one point, as when a thread backs off and tries again.
    pub sleep_loops: FxHashMap<WaitPoint, Baseline>,
    /// A burst lasts from one blocking wait to the next.
    pub bursts: Baseline,
    /// An occupied period lasts from one wait in which the thread listened for work to the next.
    pub occupied_periods: Baseline,
    pub waits: u64,
    pub has_run: bool,
    /// The thread was created during the trace.
    pub is_new: bool,
    /// The last wait, which may yet be retried. The next three fields are the other episodes in
    /// progress.
    pub last: Option<(WaitPoint, Episode)>,
    sleep_loop: Option<(WaitPoint, Episode)>,
    pub burst: Option<Episode>,
    pub period: Option<Episode>,
    /// The end of the thread's last wait.
    pub resumed: Option<Nanos>,
}

pub struct Baselines {
    pub kinds: IndexSet<Blocked, FxBuildHasher>,
    /// The key is the position of a thread's leading task.
    pub threads: FxHashMap<usize, ThreadBaseline>,
}

impl ThreadBaseline {
    /// Adds a finished wait. `time` is the time in question.
    pub fn note(&mut self, point: WaitPoint, wait: Episode, time: &Range<Nanos>) {
        self.waits += 1;
        match &mut self.sleep_loop {
            Some((same, sleeps)) if wait.slept && (*same == point || point.place.is_none()) => {
                (sleeps.time.end, sleeps.unfinished) = (wait.time.end, wait.unfinished);
                sleeps.timeouts = sleeps.timeouts.saturating_add(1);
                add(&mut sleeps.dur, wait.dur);
            }
            _ => {
                self.end_sleep_loop(time);
                self.sleep_loop = wait.slept.then(|| (point, wait.clone()));
            }
        }
        self.points.entry(point).or_default().note(wait, time);
    }

    pub fn end_sleep_loop(&mut self, time: &Range<Nanos>) {
        if let Some((point, sleeps)) = self.sleep_loop.take() {
            self.sleep_loops.entry(point).or_default().note(sleeps, time);
        }
    }

    pub fn end_occupied_period(&mut self, mut period: Episode, ts: Nanos, time: &Range<Nanos>) {
        let since = period.time.start;
        (period.time.end, period.dur) = (ts, ts.saturating_sub(since));
        if period.dur >= MIN_STALL {
            let visited = self.points.iter().filter(|(_, baseline)| baseline.last_began >= since);
            period.visited.extend(visited.map(|(point, _)| *point));
        }
        self.occupied_periods.note(period, time);
    }
}

impl Baseline {
    pub fn note(&mut self, episode: Episode, time: &Range<Nanos>) {
        if !episode.unfinished {
            self.durations.add(episode.dur);
            self.answered += u64::from(!episode.timed_out);
            if self.lead == 0 {
                self.leading_peer = episode.peer;
            }
            self.lead =
                if self.leading_peer == episode.peer { self.lead + 1 } else { self.lead - 1 };
        }
        if episode.from_start {
            self.from_start = episode.dur;
        }
        add(&mut self.total, episode.dur);
        (self.longest, self.last_began) = (self.longest.max(episode.dur), episode.time.start);
        if episode.dur >= MIN_STALL && overlap(&episode.time, time) > 0 {
            keep_longest(&mut self.long, episode, |episode| episode.dur);
        }
    }

    /// Returns the thread that ended most of the episodes, if one clearly did.
    pub fn usual_peer(&self) -> Option<usize> {
        self.leading_peer.filter(|_| self.lead > self.durations.count() / 2)
    }

    /// Returns the durations of all episodes but this one.
    pub fn others(&self, episode: &Episode) -> Histogram {
        if episode.unfinished {
            self.durations.clone()
        } else {
            self.durations.without(episode.dur)
        }
    }
}
