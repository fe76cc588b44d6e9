//! Puts first the stall that tells most.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use super::idleness::Idleness;
use super::{Kind, MIN_STALL, Stall, is_chosen, overlap};
use crate::{Grouping, Selection, add};
use tracer_format::schema::Nanos;

const MAX_STALLS: usize = 1000;
/// So that a frozen process with thousands of threads leaves room for those that waited for it.
pub const MAX_OF_A_PROCESS: usize = 200;
/// The stall of a thread that never idles counts for this much less.
const BATCH: Nanos = 16;

fn weight(stall: &Stall) -> Nanos {
    let dur = stall.subject.dur();
    let weight = match stall.kind {
        // A stop is a cause beyond doubt, and those that wait for it may begin a little earlier.
        Kind::Stopped => dur.saturating_add(dur / 2),
        // Spread thinly over threads and time, it harms no one piece of work much. If it causes a stall, that one's path shows it.
        Kind::Shortage { lost, stretch, threads, .. } => {
            let each = lost as f64 / threads.max(1) as f64;
            ((each * each / stretch.max(1) as f64) as Nanos).min(stretch).max(MIN_STALL * 3 / 2)
        }
        _ => dur,
    };
    if stall.batch { weight / BATCH } else { weight }
}

/// Whether it took up at least that share of the other's time.
fn covers(stall: &Stall, other: &Stall, share: Nanos) -> bool {
    overlap(&stall.subject.time, &other.subject.time) >= other.subject.dur() / share
}

pub fn rank(selection: &Selection, idleness: &Idleness, found: &mut Vec<Stall>) {
    let threads = selection.tasks.leaders(Grouping::Thread);
    let thread = |stall: &Stall| threads[stall.subject.task];
    let waited_for = |waiter: &Stall, stall: &Stall| {
        waiter.peer == Some(thread(stall)) && covers(waiter, stall, 2)
    };
    // Of the threads of a stopped process, the first has the name that people know.
    let weight = |stall: &Stall| {
        let task = &selection.tasks.all()[stall.subject.task];
        let is_first = matches!(stall.kind, Kind::Stopped) && task.pid == task.tid;
        weight(stall).saturating_add(if is_first { MIN_STALL } else { 0 })
    };
    let is_other = |stall: &Stall| !is_chosen(selection, stall.subject.task);
    found.sort_by_key(|it| {
        (is_other(it), it.throughout, Reverse(weight(it)), it.subject.time.start, it.subject.task)
    });
    let mut counts = FxHashMap::<_, usize>::default();
    found.retain(|stall| {
        let count = counts.entry(selection.tasks.all()[stall.subject.task].process_id).or_default();
        *count += 1;
        *count <= MAX_OF_A_PROCESS
    });
    found.truncate(MAX_STALLS);
    settle_absences(idleness, &threads, found);
    // A slow call and the wait inside it are one stall.
    for stall in std::mem::take(found) {
        if !found.iter().any(|known| thread(known) == thread(&stall) && known.overlaps(&stall)) {
            found.push(stall);
        }
    }

    // One that held up others counts double.
    let held_up =
        Vec::from_iter(found.iter().map(|stall| found.iter().any(|it| waited_for(it, stall))));
    let rank = |&at: &usize| {
        (
            is_other(&found[at]),
            found[at].throughout,
            Reverse(weight(&found[at]).saturating_mul(1 + Nanos::from(held_up[at]))),
        )
    };
    let Some(first) = (0..found.len()).min_by_key(rank) else { return };
    if is_other(&found[first]) {
        return found.clear();
    }
    found[..=first].rotate_right(1);
    // The path of one that waited for the first shows both the cause and its effect.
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

/// Any stall keeps workers from their work, so an absence counts only where nothing else accounts for it.
fn settle_absences(idleness: &Idleness, threads: &[usize], found: &mut Vec<Stall>) {
    let is_absence = |stall: &Stall| matches!(stall.kind, Kind::Occupied { .. });
    let verdicts = Vec::from_iter(found.iter().map(|stall| {
        if !is_absence(stall) {
            return Some(None);
        }
        let own = threads[stall.subject.task];
        let mut alike = found.iter().filter(|it| idleness.are_alike(threads[it.subject.task], own));
        let mut away = FxHashMap::default();
        for absence in alike.clone().filter(|it| is_absence(it)) {
            let time = overlap(&absence.subject.time, &stall.subject.time);
            add(away.entry(threads[absence.subject.task]).or_default(), time);
        }
        let away = away.values().filter(|&&time| time >= stall.subject.dur() / 2).count();
        // A shortage is only looked for within the time in question, and may go on beyond it.
        let is_short = |it: &Stall| matches!(it.kind, Kind::Shortage { .. }) && it.overlaps(stall);
        let is_accounted_for =
            alike.any(|it| !is_absence(it) && (covers(it, stall, 3) || is_short(it)));
        (!is_accounted_for)
            .then(|| Some(idleness.workers(own)).filter(|&workers| (1..=away).contains(&workers)))
    }));
    for (mut stall, verdict) in std::mem::take(found).into_iter().zip(verdicts) {
        if let (Kind::Occupied { all, .. }, Some(workers)) = (&mut stall.kind, verdict) {
            *all = workers;
        }
        found.extend(verdict.map(|_| stall));
    }
}
