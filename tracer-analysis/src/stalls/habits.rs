//! Learns where each thread waits and for how long, and keeps its longest waits and runs.

use std::ops::Range;

use anyhow::Result;
use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::histogram::Histogram;
use super::{MIN_STALL, keep, overlap};
use crate::explain::Blocked;
use crate::retries::{Retries, Sites, Try};
use crate::{Grouping, Places, Selection, Split, add};
use tracer_format::intervals::Intervals;
use tracer_format::schema::{Nanos, Run, State, Wait, WaitReason, WakeSource};

const MAX_UNSEEN: Nanos = MIN_STALL / 4;

/// Where a thread waits.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Spot {
    /// An index into [`Learned::kinds`].
    pub kind: usize,
    /// `None` for a wait without a stack.
    pub place: Option<usize>,
}

/// A wait with all its tries, the time between two waits, or that between two of listening for work.
#[derive(Clone)]
pub struct Episode {
    pub task: usize,
    pub time: Range<Nanos>,
    /// Blocked, or on a CPU.
    pub dur: Nanos,
    pub peer: Option<usize>,
    /// Those that a timer ended, and whether the last was one.
    pub timeouts: u32,
    pub timed_out: bool,
    slept: bool,
    pub from_start: bool,
    pub unfinished: bool,
    /// How many waits the thread had finished before it.
    pub after: u64,
    /// For a long absence: where the thread waited meanwhile.
    pub visited: Vec<Spot>,
}

#[derive(Default)]
pub struct Habit {
    /// Of those that were seen to end.
    pub durations: Histogram,
    pub total: Nanos,
    pub longest: Nanos,
    /// How many were ended by something other than a timer.
    pub answered: u64,
    /// How long the one that was under way as the trace began went on.
    pub from_start: Nanos,
    pub last_began: Nanos,
    /// The frames of its stack.
    pub depth: Option<usize>,
    /// The longest that touch the time in question.
    pub long: Vec<Episode>,
}

#[derive(Default)]
pub struct Thread {
    pub spots: FxHashMap<Spot, Habit>,
    /// Each is a series of sleeps at one place, as in a loop that backs off and tries again.
    pub naps: FxHashMap<Spot, Habit>,
    /// From each wait to the next.
    pub bursts: Habit,
    /// From each time that it listened for work to the next.
    pub absences: Habit,
    pub waits: u64,
    pub has_run: bool,
    pub is_new: bool,
    /// The last wait, which may yet be taken up again.
    last: Option<(Spot, Episode)>,
    napping: Option<(Spot, Episode)>,
    burst: Option<Episode>,
    absence: Option<Episode>,
    resumed: Option<Nanos>,
}

pub struct Learned {
    pub kinds: IndexSet<Blocked, FxBuildHasher>,
    /// By the position of a thread's leading task.
    pub threads: FxHashMap<usize, Thread>,
}

pub struct Habits<'a> {
    selection: &'a Selection,
    places: &'a Places,
    sites: &'a Sites,
    time: Range<Nanos>,
    leaders: Vec<usize>,
    blind: &'a Intervals,
    retries: Retries<'a>,
    learned: Learned,
}

impl<'a> Habits<'a> {
    pub fn new(
        selection: &'a Selection,
        places: &'a Places,
        sites: &'a Sites,
        blind: &'a Intervals,
        time: Range<Nanos>,
    ) -> Self {
        let leaders = selection.tasks.leaders(Grouping::Thread);
        let learned = Learned { kinds: IndexSet::default(), threads: FxHashMap::default() };
        let retries = Retries::new(sites, leaders.len());
        Self { selection, places, sites, time, leaders, blind, retries, learned }
    }

    /// Takes each thread's waits in order. Returns how long the thread had run since its last.
    pub fn add(&mut self, task: usize, wait: &Wait) -> Result<Nanos> {
        let (Selection { tasks, window, .. }, leader) = (self.selection, self.leaders[task]);
        let Split { woken, end, .. } = Split::of(wait);
        let waker = wait.waker_task_id.map(|id| tasks.position(id)).transpose()?;
        let waker = waker.map(|waker| self.leaders[waker]);
        let whole = self.retries.add(&Try::of(wait, leader, waker));

        let thread = self.learned.threads.entry(leader).or_default();
        let unfinished = wait.is_unfinished_at(window.trace.end);
        // What lies before a cut wait, or in a gap, may have been anything.
        let resumed = thread.resumed.filter(|_| !wait.cut || end >= window.trace.end);
        let resumed = resumed.filter(|&since| is_seen(self.blind, since..wait.ts));
        let ran = resumed.map_or(0, |resumed| wait.ts.saturating_sub(resumed).max(0));
        thread.resumed = thread.resumed.max(Some(end));
        thread.has_run |= wait.cpu.is_some() || ran > 0;
        thread.is_new |= wait.state == State::New;
        thread.burst = thread.burst.take().filter(|_| resumed.is_some());
        thread.absence = thread.absence.take().filter(|_| resumed.is_some());
        if let Some(burst) = &mut thread.burst {
            add(&mut burst.dur, ran);
            burst.time.end = wait.ts;
        }
        if wait.reason.is_none() && wait.state != State::Stopped {
            return Ok(ran);
        }

        let timed_out = wait.wake_source == Some(WakeSource::Timer);
        let mut episode = Episode {
            task,
            time: whole.since..woken,
            dur: woken.saturating_sub(whole.since),
            peer: whole.asked.or(waker),
            timeouts: timed_out.into(),
            timed_out,
            slept: wait.reason == Some(WaitReason::Sleep),
            from_start: whole.since <= window.trace.start,
            unfinished,
            after: thread.waits,
            visited: Vec::new(),
        };
        let burst = Episode {
            time: end..end,
            dur: 0,
            unfinished: false,
            from_start: false,
            ..episode.clone()
        };
        let kind = self.learned.kinds.insert_full(Blocked::of(wait)).0;
        let absence =
            self.learned.kinds[kind].is_listening().then(|| thread.absence.replace(burst.clone()));
        let burst = thread.burst.replace(burst);
        let place = Some(self.places.of(wait.stack_id)).filter(|&it| it != self.places.of(None));
        let mut spot = Spot { kind, place };
        match thread.last.take() {
            Some((earlier, tries)) if tries.time.start == whole.since && whole.since < wait.ts => {
                episode.timeouts = episode.timeouts.saturating_add(tries.timeouts);
                spot.place = spot.place.or(earlier.place);
            }
            last => {
                last.into_iter().for_each(|(spot, last)| thread.note(spot, last, &self.time));
                burst.into_iter().for_each(|burst| thread.bursts.note(burst, &self.time));
                absence
                    .flatten()
                    .into_iter()
                    .for_each(|it| thread.came_back(it, wait.ts, &self.time));
            }
        }
        if let Some(depth) = self.sites.of(wait.stack_id).and_then(|site| site.depth) {
            thread.spots.entry(spot).or_default().depth = Some(depth);
        }
        thread.last = Some((spot, episode));
        Ok(ran)
    }

    /// The waits were read up to `end`.
    pub fn finish(mut self, end: Nanos) -> Result<Learned> {
        let Selection { trace, tasks, window, .. } = self.selection;
        let last_moment = end.saturating_sub(1)..end;
        for run in trace.rows::<Run>(Some(last_moment.clone())) {
            let Run { ts, dur, task_id, .. } = run?;
            if overlap(&(ts..ts.saturating_add(dur)), &last_moment) > 0 {
                let leader = self.leaders[tasks.position(task_id)?];
                let thread = self.learned.threads.entry(leader).or_default();
                let ran =
                    thread.resumed.replace(end).map_or(0, |resumed| end.saturating_sub(resumed));
                thread.has_run = true;
                if !is_seen(self.blind, end.saturating_sub(ran)..end) {
                    (thread.burst, thread.absence) = (None, None);
                }
                thread.burst.iter_mut().for_each(|burst| add(&mut burst.dur, ran.max(0)));
            }
        }
        for thread in self.learned.threads.values_mut() {
            if let Some((spot, last)) = thread.last.take() {
                thread.note(spot, last, &self.time);
            }
            thread.end_naps(&self.time);
            // Any other thread has exited, or is in its last wait.
            if let Some(burst) = thread.burst.take().filter(|_| thread.resumed >= Some(end)) {
                let (time, unfinished) = (burst.time.start..end, end >= window.trace.end);
                thread.bursts.note(Episode { time, unfinished, ..burst }, &self.time);
            }
            if let Some(absence) = thread.absence.take().filter(|_| thread.resumed >= Some(end)) {
                thread.came_back(
                    Episode { unfinished: end >= window.trace.end, ..absence },
                    end,
                    &self.time,
                );
            }
        }
        Ok(self.learned)
    }
}

/// Some kernels leave many tiny gaps, which hide nothing that matters.
fn is_seen(blind: &Intervals, time: Range<Nanos>) -> bool {
    time.end.saturating_sub(time.start) < MAX_UNSEEN
        || blind.cover(time.start, time.end) < MAX_UNSEEN
}

impl Thread {
    fn note(&mut self, spot: Spot, wait: Episode, time: &Range<Nanos>) {
        self.waits += 1;
        match &mut self.napping {
            Some((same, naps)) if wait.slept && (*same == spot || spot.place.is_none()) => {
                (naps.time.end, naps.unfinished) = (wait.time.end, wait.unfinished);
                naps.timeouts = naps.timeouts.saturating_add(1);
                add(&mut naps.dur, wait.dur);
            }
            _ => {
                self.end_naps(time);
                self.napping = wait.slept.then(|| (spot, wait.clone()));
            }
        }
        self.spots.entry(spot).or_default().note(wait, time);
    }

    fn end_naps(&mut self, time: &Range<Nanos>) {
        if let Some((spot, naps)) = self.napping.take() {
            self.naps.entry(spot).or_default().note(naps, time);
        }
    }

    fn came_back(&mut self, mut absence: Episode, ts: Nanos, time: &Range<Nanos>) {
        let since = absence.time.start;
        (absence.time.end, absence.dur) = (ts, ts.saturating_sub(since));
        if absence.dur >= MIN_STALL {
            let visited = self.spots.iter().filter(|(_, habit)| habit.last_began >= since);
            absence.visited.extend(visited.map(|(spot, _)| *spot));
        }
        self.absences.note(absence, time);
    }
}

impl Habit {
    fn note(&mut self, episode: Episode, time: &Range<Nanos>) {
        if !episode.unfinished {
            self.durations.add(episode.dur);
            self.answered += u64::from(!episode.timed_out);
        }
        if episode.from_start {
            self.from_start = episode.dur;
        }
        add(&mut self.total, episode.dur);
        (self.longest, self.last_began) = (self.longest.max(episode.dur), episode.time.start);
        if episode.dur >= MIN_STALL && overlap(&episode.time, time) > 0 {
            keep(&mut self.long, episode, |episode| episode.dur);
        }
    }

    pub fn others(&self, episode: &Episode) -> Histogram {
        if episode.unfinished {
            self.durations.clone()
        } else {
            self.durations.without(episode.dur)
        }
    }
}
