//! Orders stalls so that the most informative comes first.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use super::async_tasks::{TaskStall, TaskStallKind};
use super::criteria::{MIN_STALL, is_chosen, overlap};
use super::idleness::Idleness;
use super::stall::{Kind, Resource, Stall};
use crate::{Grouping, Selection, add};
use tracer_format::schema::Nanos;

const MAX_STALLS: usize = 1000;
/// This limit keeps a frozen process with thousands of threads from crowding out the threads that
/// waited for it.
pub const MAX_PER_PROCESS: usize = 200;
/// The weight of a stall is divided by this if its thread never idles.
const BATCH_DIVISOR: Nanos = 16;

/// Returns how much a stall tells, as a duration. `delayed_others` is whether another stalled thread
/// was waiting for it.
fn weight(selection: &Selection, stall: &Stall, delayed_others: bool) -> Nanos {
    let dur = stall.subject.dur();
    let task = &selection.tasks.all()[stall.subject.task];
    let weight = match stall.kind {
        // A stop is a cause beyond doubt, so it must outrank its waiters, which may begin a little
        // earlier. Of the threads of a stopped process, the main one has the name that people know.
        Kind::Stopped => {
            let main_thread_bonus = if task.pid == task.tid { MIN_STALL } else { 0 };
            dur.saturating_add(dur / 2).saturating_add(main_thread_bonus)
        }
        // Pressure that is spread thinly over threads and time harms no one piece of work much. If
        // it causes a stall, the path of that stall shows it.
        Kind::Pressure { resource, lost, interval_dur, threads } => {
            let each = lost as f64 / threads.max(1) as f64;
            let weight = (each * each / interval_dur.max(1) as f64) as Nanos;
            // If the GIL's holder is short of CPU, the path of its waiters shows both.
            let least = if resource == Resource::Gil { MIN_STALL * 2 } else { MIN_STALL * 3 / 2 };
            weight.min(interval_dur).max(least)
        }
        // It must outrank the tasks that it kept waiting.
        Kind::Task(TaskStall { kind: TaskStallKind::BlockedExecutor, .. }) => {
            dur.saturating_add(dur / 4)
        }
        // A full queue delays all tasks alike, and the name that has the most of them matters most.
        Kind::Task(TaskStall { kind: TaskStallKind::Queued { lost }, .. }) => {
            (lost / 4).max(dur / 2).min(dur.saturating_add(dur / 5))
        }
        _ => dur,
    };
    let weight = if stall.batch { weight / BATCH_DIVISOR } else { weight };
    if delayed_others { weight.saturating_mul(2) } else { weight }
}

/// Returns whether `stall` overlaps at least the duration of `other` divided by `divisor`.
fn covers(stall: &Stall, other: &Stall, divisor: Nanos) -> bool {
    overlap(&stall.subject.time, &other.subject.time) >= other.subject.dur() / divisor
}

/// Sorts the stalls, and removes those that repeat another or are irrelevant to the first.
pub fn rank(selection: &Selection, idleness: &Idleness, found: &mut Vec<Stall>) {
    let threads = selection.tasks.leaders(Grouping::Thread);
    let thread = |stall: &Stall| stall.is_of_thread().then(|| threads[stall.subject.task]);
    let are_of_one = |one: &Stall, other: &Stall| {
        let task = one.subject.async_id;
        (task.is_some() && task == other.subject.async_id)
            || (one.is_of_thread() && thread(one) == thread(other))
    };
    let waited_for = |waiter: &Stall, stall: &Stall| {
        waiter.peer.is_some() && waiter.peer == thread(stall) && covers(waiter, stall, 2)
    };
    let is_other = |stall: &Stall| !is_chosen(selection, stall.subject.task);
    found.sort_by_key(|it| {
        let weight = weight(selection, it, false);
        (is_other(it), it.throughout, Reverse(weight), it.subject.time.start, it.subject.task)
    });
    let mut counts = FxHashMap::<_, usize>::default();
    found.retain(|stall| {
        let count = counts.entry(selection.tasks.all()[stall.subject.task].process_id).or_default();
        *count += 1;
        *count <= MAX_PER_PROCESS
    });
    found.truncate(MAX_STALLS);
    resolve_occupied(idleness, &threads, found);
    // A slow call and the wait inside it are one stall.
    for stall in std::mem::take(found) {
        if !found.iter().any(|known| are_of_one(known, &stall) && known.overlaps(&stall)) {
            found.push(stall);
        }
    }

    let delayed_others =
        Vec::from_iter(found.iter().map(|stall| found.iter().any(|it| waited_for(it, stall))));
    let rank = |&at: &usize| {
        (
            is_other(&found[at]),
            found[at].throughout,
            Reverse(weight(selection, &found[at], delayed_others[at])),
        )
    };
    let Some(first) = (0..found.len()).min_by_key(rank) else { return };
    if is_other(&found[first]) {
        return found.clear();
    }
    found[..=first].rotate_right(1);
    // A thread that waited for the first stall goes before it, since its path shows both the cause
    // and its effect.
    for moved in 1..found.len() {
        let Some(waiter) =
            found[moved..].iter().position(|it| waited_for(it, &found[0]) && !is_other(it))
        else {
            break;
        };
        found[..=moved + waiter].rotate_right(1);
    }
    let time = found[0].subject.time.clone();
    let half = found[0].subject.dur() / 2;
    found.retain(|stall| !is_other(stall) || overlap(&stall.subject.time, &time) >= half);
}

/// Removes the occupied periods that another stall accounts for, since any stall keeps workers from
/// their work. For the rest it notes whether all workers were occupied.
fn resolve_occupied(idleness: &Idleness, threads: &[usize], found: &mut Vec<Stall>) {
    let is_occupied = |stall: &Stall| matches!(stall.kind, Kind::Occupied { .. });
    // For each stall: `None` to remove it, or else its number of workers if all were occupied.
    let verdicts = Vec::from_iter(found.iter().map(|stall| {
        if !is_occupied(stall) {
            return Some(None);
        }
        let own = threads[stall.subject.task];
        let mut alike = found.iter().filter(|it| idleness.are_alike(threads[it.subject.task], own));
        let mut away = FxHashMap::default();
        for period in alike.clone().filter(|it| is_occupied(it)) {
            let time = overlap(&period.subject.time, &stall.subject.time);
            add(away.entry(threads[period.subject.task]).or_default(), time);
        }
        let away = away.values().filter(|&&time| time >= stall.subject.dur() / 2).count();
        // Pressure is only looked for within the time in question, and may go on beyond it.
        let is_pressure =
            |it: &Stall| matches!(it.kind, Kind::Pressure { .. }) && it.overlaps(stall);
        let is_accounted_for =
            alike.any(|it| !is_occupied(it) && (covers(it, stall, 3) || is_pressure(it)));
        (!is_accounted_for)
            .then(|| Some(idleness.workers(own)).filter(|&workers| (1..=away).contains(&workers)))
    }));
    for (mut stall, verdict) in std::mem::take(found).into_iter().zip(verdicts) {
        if let (Kind::Occupied { all, .. }, Some(workers)) = (&mut stall.kind, verdict) {
            *all = workers;
        }
        if verdict.is_some() {
            found.push(stall);
        }
    }
}
