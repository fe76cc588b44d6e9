//! Decides which of the long waits and runs were stalls.

use std::cmp::Reverse;

use super::habits::{Episode, Habit, Learned, Spot, Thread};
use super::idleness::Idleness;
use super::{
    Kind, MAX_OF_A_KIND, MIN_HISTORY, MIN_STALL, Stall, Stalls, UNUSUAL, is_chosen, is_victim,
    overlap,
};
use crate::explain::Subject;
use crate::retries::is_multiplexer;
use crate::{Places, Selection};
use tracer_format::schema::{Nanos, WaitReason};

/// A first wait for storage or for a reader has nothing to be measured against, and a sync often takes a while.
const MIN_FIRST_FORCED_WAIT: Nanos = 5 * MIN_STALL;

/// A wait this many frames below where its thread idles is inside a piece of work.
const DEEP: usize = 5;

enum Verdict {
    Usual,
    /// It is long for a place where the thread idles: either no work came, or no answer.
    Pause(Nanos),
    Stall(Option<Nanos>),
}

struct Judge<'a> {
    learned: &'a Learned,
    idleness: &'a Idleness<'a>,
}

pub fn judge(
    selection: &Selection,
    places: &Places,
    learned: &Learned,
    idleness: &Idleness,
) -> Stalls {
    let judge = Judge { learned, idleness };
    let (mut stalls, mut pauses) = (Stalls::default(), Vec::new());
    let mut threads = Vec::from_iter(&learned.threads);
    threads.sort_unstable_by_key(|(leader, _)| **leader);
    for &(&leader, thread) in &threads {
        let chosen = is_chosen(selection, leader);
        stalls.threads += usize::from(chosen);
        stalls.silent += usize::from(chosen && !thread.has_run);
        let mut verdicts = Vec::new();
        for (&spot, habit) in &thread.spots {
            verdicts.extend(
                habit.long.iter().map(|it| (spot, it, judge.wait(leader, thread, spot, habit, it))),
            );
        }
        for (&spot, habit) in &thread.naps {
            verdicts.extend(
                habit.long.iter().map(|it| (spot, it, judge.naps(leader, thread, spot, it))),
            );
        }
        for (spot, wait, verdict) in verdicts {
            let (list, usual) = match verdict {
                Verdict::Usual => continue,
                Verdict::Pause(usual) => (&mut pauses, Some(usual)),
                Verdict::Stall(usual) => (&mut stalls.found, usual),
            };
            let blocked = learned.kinds[spot.kind].clone();
            let place = spot.place.and_then(|place| places.name(place));
            let kind = if blocked.stopped {
                Kind::Stopped
            } else {
                Kind::Wait { blocked, place, primitive: idleness.primitive(spot), usual }
            };
            list.push(stall(wait, kind));
        }
    }

    let mut awaited = rustc_hash::FxHashMap::<_, Vec<_>>::default();
    for stall in stalls.found.iter().chain(&pauses) {
        awaited.entry(stall.peer).or_default().push(stall.subject.time.clone());
    }
    for (&leader, thread) in threads {
        for burst in &thread.bursts.long {
            let waits = awaited.get(&Some(leader)).into_iter().flatten();
            let is_awaited =
                waits.map(|wait| overlap(wait, &burst.time)).any(|it| it >= burst.dur / 2);
            if let Some(usual) = judge.burst(leader, thread, burst, is_awaited) {
                stalls.found.push(Stall { peer: None, ..stall(burst, Kind::Busy { usual }) });
            }
        }
        for absence in &thread.absences.long {
            if let Some(usual) = judge.absence(leader, thread, absence) {
                let kind = Kind::Occupied { usual, all: None };
                stalls.found.push(Stall { peer: None, ..stall(absence, kind) });
            }
        }
    }
    stalls.found.retain(|stall| is_victim(selection, stall.subject.task));
    pauses.retain(|pause| is_chosen(selection, pause.subject.task));
    pauses.sort_by_key(|pause| Reverse((pause.subject.dur(), pause.subject.task)));
    stalls.pause = pauses.into_iter().take(MAX_OF_A_KIND).find(|pause| judge.is_rare(pause));
    stalls
}

fn stall(episode: &Episode, kind: Kind) -> Stall {
    let Episode { task, unfinished, from_start, peer, .. } = *episode;
    let throughout = from_start && unfinished;
    Stall { unfinished, throughout, peer, ..Stall::new(task, episode.time.clone(), kind) }
}

impl Judge<'_> {
    fn wait(
        &self,
        leader: usize,
        thread: &Thread,
        spot: Spot,
        habit: &Habit,
        wait: &Episode,
    ) -> Verdict {
        let (idleness, kind) = (self.idleness, &self.learned.kinds[spot.kind]);
        if kind.stopped {
            return Verdict::Stall(None);
        }
        let (mut others, mut answered) = (habit.others(wait), habit.answered);
        let short = Spot { place: None, ..spot };
        if let Some(short) = thread
            .spots
            .get(&short)
            .filter(|_| short != spot && idleness.with_stack(thread, short) == spot)
        {
            others.merge(&short.durations);
            answered += short.answered;
        }
        // Without a stack, it may have been at any place with that system call.
        let spot = idleness.with_stack(thread, spot);
        let (usual, is_idle) = (others.usual(), idleness.is_idle(leader, spot));
        let is_unusual = usual.is_none_or(|usual| wait.dur / UNUSUAL >= usual);
        let is_stall = match usual {
            _ if idleness.is_lock(spot) => !is_idle,
            // The workers of some servers take turns at listening through a file lock.
            _ if kind.is_for_a_file_lock() && !is_idle => {
                !(wait.from_start && idleness.is_in_a_listening_pool(leader))
            }
            _ if !is_unusual => false,
            None if idleness.is_forced(spot) => wait.dur >= MIN_FIRST_FORCED_WAIT,
            _ if idleness.is_forced(spot) => true,
            _ if thread.waits <= MIN_HISTORY || is_starting(thread, wait) => false,
            Some(usual) if is_idle && answered >= MIN_HISTORY => return Verdict::Pause(usual),
            _ if is_idle => false,
            // It chose to sleep for so long, which is a stall only in the middle of serving others.
            _ if kind.reason == Some(WaitReason::Sleep) || (wait.timed_out && answered == 0) => {
                self.is_serving(leader, habit) && self.is_within_work(leader, spot, habit, wait)
            }
            Some(_) if others.count() >= MIN_HISTORY => true,
            _ => self.is_within_work(leader, spot, habit, wait),
        };
        if is_stall {
            Verdict::Stall(usual.filter(|_| others.count() >= MIN_HISTORY))
        } else {
            Verdict::Usual
        }
    }

    /// Work comes at random, and threads take turns at it. So no thread of that name may have paused
    /// for nearly as long at another time.
    fn is_rare(&self, pause: &Stall) -> bool {
        let (Subject { task, time, .. }, nearly) = (&pause.subject, pause.subject.dur() / 3);
        let threads = self
            .learned
            .threads
            .iter()
            .filter(|(leader, _)| self.idleness.are_alike(**leader, *task));
        let busy = threads.filter(|(_, thread)| thread.waits > MIN_HISTORY);
        busy.flat_map(|(_, thread)| thread.spots.values()).all(|habit| {
            let meanwhile =
                habit.long.iter().filter(|it| !it.unfinished && overlap(&it.time, time) >= nearly);
            habit.durations.count_from(nearly) <= meanwhile.count() as u64
        })
    }

    /// A client may sleep whenever it likes, but not deep in the code that does its work.
    fn is_serving(&self, leader: usize, habit: &Habit) -> bool {
        let depths = habit.depth.zip(self.idleness.home(leader).and_then(|(_, home)| home.depth));
        self.idleness.is_server(leader) || depths.is_some_and(|(depth, home)| depth >= home + DEEP)
    }

    /// No sleep of a loop that backs off is long, but the loop is.
    fn naps(&self, leader: usize, thread: &Thread, spot: Spot, naps: &Episode) -> Verdict {
        let (Some(habit), usual) =
            (thread.spots.get(&spot), thread.naps[&spot].others(naps).usual())
        else {
            return Verdict::Usual;
        };
        let is_stall = naps.timeouts > 1
            && usual.is_none_or(|usual| naps.dur / UNUSUAL >= usual)
            && !(self.idleness.is_idle(leader, spot) || is_starting(thread, naps))
            && self.is_serving(leader, habit)
            && (naps.unfinished || self.is_within_work(leader, spot, habit, naps));
        if is_stall { Verdict::Stall(None) } else { Verdict::Usual }
    }

    /// Whether a wait at a rare place interrupted the thread's work, and is not how it idles after its work.
    fn is_within_work(&self, leader: usize, spot: Spot, habit: &Habit, wait: &Episode) -> bool {
        let Some((_, home)) = self.idleness.home(leader) else { return false };
        // A loop waits for work outside the code that does it.
        if habit.depth.zip(home.depth).is_some_and(|(depth, home)| depth < home) {
            return false;
        }
        let reason = self.learned.kinds[spot.kind].reason;
        let may_never_end =
            matches!(reason, Some(WaitReason::Io | WaitReason::Poll)) && wait.timeouts < 2;
        home.last_began >= wait.time.end || (wait.unfinished && may_never_end)
    }

    /// A server that is away for long, in many short runs and waits, has more work than it gets through.
    fn absence(&self, leader: usize, thread: &Thread, absence: &Episode) -> Option<Nanos> {
        let others = thread.absences.others(absence);
        let usual = others.usual().filter(|&usual| absence.dur / UNUSUAL >= usual)?;
        let (home, _) = self.idleness.home(leader)?;
        let listens =
            self.learned.kinds[home.kind].is_listening() && self.idleness.is_server(leader);
        let idled =
            |spot: &Spot| self.idleness.is_idle(leader, self.idleness.with_stack(thread, *spot));
        let has_history = others.count() >= MIN_HISTORY && !is_starting(thread, absence);
        (listens && has_history && !absence.visited.iter().any(idled)).then_some(usual)
    }

    /// A compiler's thread may run for long while nobody minds. An event loop may not.
    fn burst(
        &self,
        leader: usize,
        thread: &Thread,
        burst: &Episode,
        is_awaited: bool,
    ) -> Option<Nanos> {
        let others = thread.bursts.others(burst);
        let usual = others.usual().filter(|&usual| burst.dur / UNUSUAL >= usual)?;
        let (home, _) = self.idleness.home(leader)?;
        let is_loop = self.learned.kinds[home.kind].syscall.as_deref().is_some_and(is_multiplexer);
        let has_history = others.count() >= MIN_HISTORY && !is_starting(thread, burst);
        (has_history && (is_loop || is_awaited)).then_some(usual)
    }
}

fn is_starting(thread: &Thread, episode: &Episode) -> bool {
    thread.is_new && episode.after < MIN_HISTORY
}
