//! Puts a deadlock into sentences.

use anyhow::Result;

use super::times::from_with_offset;
use crate::units::{count, duration, quantity};
use tracer_analysis::Selection;
use tracer_analysis::locks::{Deadlock, DeadlockedThread, WaitsFor};

/// A longer cycle is cut short in text.
const MAX_THREADS: usize = 8;

/// Returns a sentence that says since when, one for each thread of the cycle, and one on the rest.
pub fn sentences(selection: &Selection, deadlock: &Deadlock) -> Result<Vec<String>> {
    let Deadlock { threads, time, behind_on_locks, .. } = deadlock;
    let dur = duration(time.end.saturating_sub(time.start));
    let since = match time.start <= selection.window.trace.start {
        true => format!("for {dur} from the start of the trace, and since before that"),
        false => format!("for at least {dur}{}", from_with_offset(selection, time.start)?),
    };
    let mut all = vec![match threads.len() {
        1 => format!("A thread is in a deadlock with itself, {since}."),
        several => format!("{} threads are in a deadlock, {since}.", count(several as u64)),
    }];
    let pairs = threads.iter().zip(threads.iter().cycle().skip(1));
    all.extend(pairs.take(MAX_THREADS).map(|(thread, next)| link(thread, next)));
    if threads.len() > MAX_THREADS {
        all.push("The cycle goes on; --format json has all of it.".into());
    }
    if *behind_on_locks > 0 {
        let others = quantity(*behind_on_locks as u64, "more thread waits", "more threads wait");
        all.push(format!("{others} behind them."));
    }
    Ok(all)
}

fn link(thread: &DeadlockedThread, next: &DeadlockedThread) -> String {
    let object = thread.object.as_deref().unwrap_or("[unknown]");
    let is_own = thread.task.thread_id == next.task.thread_id;
    let holder = if is_own { "it".into() } else { next.task.label() };
    let what = match thread.waits_for {
        WaitsFor::Exit => format!("{holder} to exit"),
        WaitsFor::FileLock if next.pid != next.tid => {
            format!("a lock on {object}, which the process of {} holds", next.task.label())
        }
        WaitsFor::FileLock => format!("a lock on {object}, which {holder} holds"),
        WaitsFor::Lock => format!("the lock {object}, which {holder} holds"),
    };
    let place = thread.place.as_ref().map(|place| format!(", in {place},"));
    format!("{}{} waits for {what}.", thread.task.label(), place.unwrap_or_default())
}
