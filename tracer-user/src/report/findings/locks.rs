//! Deadlocks, and locks for which threads waited long.

use anyhow::Result;

use super::Context;
use crate::explain::deadlock_sentences;
use crate::units::{duration, quantity};
use tracer_analysis::locks::{Deadlock, LockKind};
use tracer_analysis::report::{Finding, LockRow, by_lock};
use tracer_format::schema::{Nanos, WaitReason};

/// Threads that work at full speed take turns at their locks, in waits that are shorter than this.
const MIN_LONGEST: Nanos = 100_000_000;
/// The first few locks may be ones that are never released.
const MAX_LOCKS: usize = 8;

pub fn deadlocks(context: &Context) -> Result<Vec<Finding>> {
    if !context.summary.has_holders {
        return Ok(Vec::new());
    }
    let finding = |deadlock: &Deadlock| {
        let tid = deadlock.threads[0].tid.map(|tid| format!("--tid {tid}"));
        Ok(Finding {
            kind: "deadlock",
            text: deadlock_sentences(context.selection, deadlock)?.join(" "),
            command: context.command("explain", &tid.unwrap_or_default()),
            dur: None,
        })
    };
    tracer_analysis::locks::deadlocks(context.selection)?.iter().map(finding).collect()
}

pub fn contended(context: &Context) -> Result<Vec<Finding>> {
    if context.summary.mutex_dur < context.min_delay()
        && !context.may_matter(&[WaitReason::FileLock, WaitReason::KernelLock])
    {
        return Ok(Vec::new());
    }
    let matters = |row: &LockRow| {
        let min = match row.kind {
            // A stall's finding says more, since it names the code that had the GIL.
            LockKind::Gil => return false,
            // On a busy machine the holder of one is often preempted, and the lock is only a symptom.
            LockKind::KernelLock => context.min_delay().max(context.selection.window.dur() / 2),
            _ => context.min_delay(),
        };
        row.released_dur >= min && row.max_dur >= MIN_LONGEST
    };
    let finding = |row: LockRow| {
        let lock = match (&row.object, row.waiters.first().and_then(|it| it.place.as_ref())) {
            (Some(path), _) if path.starts_with('/') => format!("a lock on {path}"),
            (Some(name), _) if name.starts_with("lock in ") => format!("a kernel {name}"),
            (Some(name), _) => format!("the lock {name}"),
            (None, Some(place)) => format!("a lock in {place}"),
            (None, None) => "a lock".into(),
        };
        let holder = row.holders.first().filter(|it| it.delay_dur >= row.delay_dur / 2).map(|it| {
            let place = it.place.as_ref().map(|place| format!(" in {place}"));
            format!(
                ", mostly while {}{} held it{}",
                it.comm,
                it.who.place,
                place.unwrap_or_default()
            )
        });
        let text = format!(
            "{}{} waited {} for {lock}, in {}{}.",
            row.comm,
            row.who.place,
            duration(row.delay_dur),
            quantity(row.waits, "wait", "waits"),
            holder.unwrap_or_default()
        );
        let command = context.command("report", "--by lock");
        Finding { kind: "lock", text, command, dur: Some(row.released_dur) }
    };
    Ok(by_lock(context.selection, Some(MAX_LOCKS))?.rows().filter(matters).map(finding).collect())
}
