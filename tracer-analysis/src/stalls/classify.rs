//! Decides which of the long waits and runs were stalls.

use std::cmp::Reverse;

use super::baseline::{Baseline, Baselines, Episode, ThreadBaseline, WaitPoint};
use super::criteria::{
    MAX_PER_KIND, MIN_HISTORY, MIN_STALL, UNUSUAL_FACTOR, is_chosen, is_victim, overlap,
};
use super::idleness::Idleness;
use super::stall::{Kind, Stall, Stalls};
use crate::subject::Subject;
use crate::{Places, Selection};
use tracer_format::schema::{Nanos, WaitReason};

/// The minimum duration for a thread's first wait for storage or for a reader to be a stall. Such a
/// wait has nothing to be measured against, and a sync often takes a while.
const MIN_FIRST_FORCED_WAIT: Nanos = 5 * MIN_STALL;

/// A wait that is this many frames deeper than where its thread idles is inside a piece of work.
const MIN_WORK_DEPTH: usize = 5;

enum Verdict {
    Usual,
    /// The wait is long for a place where the thread idles: either no work came, or no answer. The
    /// value is the usual duration there.
    Pause(Nanos),
    /// The value is the usual duration, if there were enough other waits.
    Stall(Option<Nanos>),
}

struct Classifier<'a> {
    baselines: &'a Baselines,
    idleness: &'a Idleness<'a>,
}

/// Finds the stalls among the longest episodes of every thread, and the most notable pause.
pub fn classify(
    selection: &Selection,
    places: &Places,
    baselines: &Baselines,
    idleness: &Idleness,
) -> Stalls {
    let classifier = Classifier { baselines, idleness };
    let mut stalls = Stalls::default();
    let mut pauses = Vec::new();
    let mut threads = Vec::from_iter(&baselines.threads);
    threads.sort_unstable_by_key(|(leader, _)| **leader);
    for &(&leader, thread) in &threads {
        let chosen = is_chosen(selection, leader);
        stalls.threads += usize::from(chosen);
        stalls.never_ran += usize::from(chosen && !thread.has_run);
        let mut verdicts = Vec::new();
        for (&point, baseline) in &thread.points {
            for wait in &baseline.long {
                verdicts.push((
                    point,
                    wait,
                    classifier.wait(leader, thread, point, baseline, wait),
                ));
            }
        }
        for (&point, baseline) in &thread.sleep_loops {
            for sleeps in &baseline.long {
                verdicts.push((
                    point,
                    sleeps,
                    classifier.sleep_loop(leader, thread, point, sleeps),
                ));
            }
        }
        for (point, wait, verdict) in verdicts {
            let (list, usual) = match verdict {
                Verdict::Usual => continue,
                Verdict::Pause(usual) => (&mut pauses, Some(usual)),
                Verdict::Stall(usual) => (&mut stalls.found, usual),
            };
            let blocked = baselines.kinds[point.kind].clone();
            let place = point.place.and_then(|place| places.name(place));
            let kind = if blocked.stopped {
                Kind::Stopped
            } else {
                Kind::Wait { blocked, place, primitive: idleness.primitive(point), usual }
            };
            list.push(stall(wait, kind));
        }
    }

    let mut awaited = rustc_hash::FxHashMap::<_, Vec<_>>::default();
    for stall in stalls.found.iter().chain(&pauses) {
        awaited.entry(stall.peer).or_default().push(stall.subject.time.clone());
    }
    for (&leader, thread) in threads {
        let in_event_loop = idleness.is_event_loop(leader);
        for burst in &thread.bursts.long {
            let waits = awaited.get(&Some(leader)).into_iter().flatten();
            let is_awaited =
                waits.map(|wait| overlap(wait, &burst.time)).any(|it| it >= burst.dur / 2);
            if let Some(usual) = classifier.burst(leader, thread, burst, is_awaited) {
                stalls.found.push(Stall {
                    peer: None,
                    in_event_loop,
                    ..stall(burst, Kind::Busy { usual })
                });
            }
        }
        for period in &thread.occupied_periods.long {
            if let Some(usual) = classifier.occupied_period(leader, thread, period) {
                let kind = Kind::Occupied { usual, all: None };
                stalls.found.push(Stall { peer: None, in_event_loop, ..stall(period, kind) });
            }
        }
    }
    stalls.found.retain(|stall| is_victim(selection, stall.subject.task));
    pauses.retain(|pause| is_chosen(selection, pause.subject.task));
    pauses.sort_by_key(|pause| Reverse((pause.subject.dur(), pause.subject.task)));
    stalls.pause = pauses.into_iter().take(MAX_PER_KIND).find(|pause| classifier.is_rare(pause));
    stalls
}

fn stall(episode: &Episode, kind: Kind) -> Stall {
    let Episode { task, unfinished, from_start, peer, .. } = *episode;
    let throughout = from_start && unfinished;
    Stall { unfinished, throughout, peer, ..Stall::new(task, episode.time.clone(), kind) }
}

impl Classifier<'_> {
    fn wait(
        &self,
        leader: usize,
        thread: &ThreadBaseline,
        point: WaitPoint,
        baseline: &Baseline,
        wait: &Episode,
    ) -> Verdict {
        let idleness = self.idleness;
        let kind = &self.baselines.kinds[point.kind];
        if kind.stopped || idleness.is_imposed(point) {
            return Verdict::Stall(None);
        }
        let mut others = baseline.others(wait);
        let mut answered = baseline.answered;
        let short = WaitPoint { place: None, ..point };
        if let Some(short) = thread
            .points
            .get(&short)
            .filter(|_| short != point && idleness.with_stack(thread, short) == point)
        {
            others.merge(&short.durations);
            answered += short.answered;
        }
        // A wait without a stack may have been at any place with that system call.
        let point = idleness.with_stack(thread, point);
        let usual = others.usual();
        let is_idle = idleness.is_idle(leader, point);
        let is_unusual = usual.is_none_or(|usual| wait.dur / UNUSUAL_FACTOR >= usual);
        let is_stall = match usual {
            _ if idleness.is_lock(point) => !is_idle,
            // The workers of some servers take turns at listening through a file lock.
            _ if kind.is_for_a_file_lock() && !is_idle => {
                !(wait.from_start && idleness.is_in_a_listening_pool(leader))
            }
            _ if !is_unusual => false,
            None if idleness.is_forced(point) => wait.dur >= MIN_FIRST_FORCED_WAIT,
            _ if idleness.is_forced(point) => true,
            _ if thread.waits <= MIN_HISTORY || is_starting(thread, wait) => false,
            Some(usual) if is_idle && answered >= MIN_HISTORY => return Verdict::Pause(usual),
            _ if is_idle => false,
            // The thread chose to sleep for so long, which is a stall only in the middle of serving
            // others.
            _ if idleness.is_sleep(point) || (wait.timed_out && answered == 0) => {
                self.is_serving(leader, baseline)
                    && self.is_within_work(leader, point, baseline, wait)
            }
            Some(_) if others.count() >= MIN_HISTORY => true,
            _ => self.is_within_work(leader, point, baseline, wait),
        };
        if is_stall {
            Verdict::Stall(usual.filter(|_| others.count() >= MIN_HISTORY))
        } else {
            Verdict::Usual
        }
    }

    /// Returns whether a pause is worth mentioning. Work comes at random, and threads take turns at
    /// it, so no thread of the pool may have paused for nearly as long at another time.
    fn is_rare(&self, pause: &Stall) -> bool {
        let (Subject { task, time, .. }, nearly) = (&pause.subject, pause.subject.dur() / 3);
        let threads = self
            .baselines
            .threads
            .iter()
            .filter(|(leader, _)| self.idleness.are_alike(**leader, *task));
        let busy = threads.filter(|(_, thread)| thread.waits > MIN_HISTORY);
        busy.flat_map(|(_, thread)| thread.points.values()).all(|baseline| {
            let meanwhile = baseline
                .long
                .iter()
                .filter(|it| !it.unfinished && overlap(&it.time, time) >= nearly);
            baseline.durations.count_from(nearly) <= meanwhile.count() as u64
        })
    }

    /// Returns whether others are likely to be waiting for the thread. A client may sleep whenever
    /// it likes, but not deep in the code that does its work.
    fn is_serving(&self, leader: usize, baseline: &Baseline) -> bool {
        let idle_depth = self.idleness.idle_point(leader).and_then(|(_, idle)| idle.depth);
        let depths = baseline.depth.zip(idle_depth);
        self.idleness.is_server(leader)
            || depths.is_some_and(|(own, idle)| own >= idle + MIN_WORK_DEPTH)
    }

    /// Judges a loop that backs off and tries again, which can be long although none of its sleeps
    /// is.
    fn sleep_loop(
        &self,
        leader: usize,
        thread: &ThreadBaseline,
        point: WaitPoint,
        sleeps: &Episode,
    ) -> Verdict {
        let (Some(baseline), usual) =
            (thread.points.get(&point), thread.sleep_loops[&point].others(sleeps).usual())
        else {
            return Verdict::Usual;
        };
        let is_stall = sleeps.timeouts > 1
            && usual.is_none_or(|usual| sleeps.dur / UNUSUAL_FACTOR >= usual)
            && !(self.idleness.is_idle(leader, point) || is_starting(thread, sleeps))
            && self.is_serving(leader, baseline)
            && (sleeps.unfinished || self.is_within_work(leader, point, baseline, sleeps));
        if is_stall { Verdict::Stall(None) } else { Verdict::Usual }
    }

    /// Returns whether a wait at a rare place interrupted the thread's work, and is not how the
    /// thread idles after its work.
    fn is_within_work(
        &self,
        leader: usize,
        point: WaitPoint,
        baseline: &Baseline,
        wait: &Episode,
    ) -> bool {
        let Some((_, idle)) = self.idleness.idle_point(leader) else { return false };
        // A loop waits for work outside the code that does it.
        if baseline.depth.zip(idle.depth).is_some_and(|(own, idle)| own < idle) {
            return false;
        }
        let reason = self.baselines.kinds[point.kind].reason;
        let may_never_end =
            matches!(reason, Some(WaitReason::Io | WaitReason::Poll)) && wait.timeouts < 2;
        idle.last_began >= wait.time.end || (wait.unfinished && may_never_end)
    }

    /// Returns the usual duration if the period was a stall. A server that does not listen for a
    /// long time, through many short runs and waits, has more work than it can do.
    fn occupied_period(
        &self,
        leader: usize,
        thread: &ThreadBaseline,
        period: &Episode,
    ) -> Option<Nanos> {
        let others = thread.occupied_periods.others(period);
        let usual = others.usual().filter(|&usual| period.dur / UNUSUAL_FACTOR >= usual)?;
        let (idle_point, _) = self.idleness.idle_point(leader)?;
        let listens =
            self.baselines.kinds[idle_point.kind].is_listening() && self.idleness.is_server(leader);
        let idled = |point: &WaitPoint| {
            self.idleness.is_idle(leader, self.idleness.with_stack(thread, *point))
        };
        let has_history = others.count() >= MIN_HISTORY && !is_starting(thread, period);
        (listens && has_history && !period.visited.iter().any(idled)).then_some(usual)
    }

    /// Returns the usual duration if the burst was a stall. A compiler's thread may run for long
    /// without delaying anyone, but an event loop may not.
    fn burst(
        &self,
        leader: usize,
        thread: &ThreadBaseline,
        burst: &Episode,
        is_awaited: bool,
    ) -> Option<Nanos> {
        let others = thread.bursts.others(burst);
        let usual = others.usual().filter(|&usual| burst.dur / UNUSUAL_FACTOR >= usual)?;
        self.idleness.idle_point(leader)?;
        let is_loop = self.idleness.is_event_loop(leader);
        let has_history = others.count() >= MIN_HISTORY && !is_starting(thread, burst);
        (has_history && (is_loop || is_awaited)).then_some(usual)
    }
}

/// Returns whether the episode is part of a new thread's startup, which no baseline describes.
fn is_starting(thread: &ThreadBaseline, episode: &Episode) -> bool {
    thread.is_new && episode.after < MIN_HISTORY
}
