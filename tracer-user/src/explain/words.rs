//! How threads, and what they were doing, are put into words.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use anyhow::Result;
use jiff::tz::TimeZone;

use crate::units::duration;
use tracer_analysis::explain::{Blocked, CpuHolder, Line, Role, ThreadState, Unknown, Woken};
use tracer_analysis::{Primitive, Selection, Task, WallClock};
use tracer_format::schema::{Nanos, WaitReason, WakeSource};

pub fn time_of_day(selection: &Selection, ts: Nanos) -> Result<Option<String>> {
    Ok(on_clock(&WallClock::read(&selection.trace)?, ts))
}

pub fn on_clock(clock: &WallClock, ts: Nanos) -> Option<String> {
    Some(TimeZone::system().to_datetime(clock.time(ts)?).strftime("%H:%M:%S%.3f").to_string())
}

/// As in ` from 12:40:17.381 (3.11s into the trace)`.
pub fn since(selection: &Selection, ts: Nanos) -> Result<String> {
    let from = time_of_day(selection, ts)?.map(|time| format!(" from {time}"));
    let offset = duration(ts.saturating_sub(selection.window.trace.start));
    Ok(format!("{} ({offset} into the trace)", from.unwrap_or_default()))
}

/// `worker-3 4250 in db`, or without the id where a name stands for several threads.
pub fn who(task: &Task, with_id: bool) -> String {
    if with_id { task.label() } else { task.label_without_ids() }
}

/// It reads after "was".
pub fn doing(line: &Line, with_id: bool) -> String {
    let doing = match &line.role {
        Role::Waits(blocked) => return waiting(blocked, line.primitive),
        Role::Does(doing) => doing,
    };
    match doing {
        ThreadState::Running => "running".into(),
        ThreadState::Queued(CpuHolder::Task(task)) if line.holders > 1 => {
            format!("queued behind {} ({} threads in turn)", who(task, false), line.holders)
        }
        ThreadState::Queued(CpuHolder::Task(task)) => {
            format!("queued behind {}", who(task, with_id))
        }
        ThreadState::Queued(CpuHolder::Idle) => "queued on an idle CPU".into(),
        ThreadState::Queued(CpuHolder::Unknown) => "queued behind [unknown]".into(),
        ThreadState::Throttled(None) => "throttled by a CPU quota".into(),
        ThreadState::Throttled(Some(quota)) => format!("throttled by the CPU quota of {quota}"),
        ThreadState::Blocked(blocked, Some(Woken::NotYet)) => {
            format!("{} until the trace ended", waiting(blocked, line.primitive))
        }
        ThreadState::Blocked(blocked, woken) => {
            let until = match (blocked.reason, woken) {
                (_, None | Some(Woken::NotYet))
                | (_, Some(Woken::Source(WakeSource::Task | WakeSource::Unrecognized))) => "",
                (_, Some(Woken::Task(task))) if blocked.stopped => {
                    &format!(" until {} let it go on", who(task, with_id))
                }
                (Some(WaitReason::Sleep), Some(Woken::Source(WakeSource::Timer))) => "",
                (Some(WaitReason::Disk), Some(Woken::Source(_))) => "",
                (_, Some(Woken::Source(WakeSource::Timer))) => " until a timeout",
                (_, Some(Woken::Source(WakeSource::Net))) => " until a packet came",
                (_, Some(Woken::Source(WakeSource::Disk))) => " until a disk answered",
                (_, Some(Woken::Source(WakeSource::Interrupt))) => " until an interrupt",
                (_, Some(Woken::Task(task))) => &format!(" until {} woke it", who(task, with_id)),
            };
            waiting(blocked, line.primitive) + until
        }
        ThreadState::Unknown(Unknown::Gap) => "unknown: in a gap".into(),
        ThreadState::Unknown(Unknown::Scope) => "unknown: outside the scope".into(),
        ThreadState::Unknown(Unknown::NoThread) => "unknown: it had no thread of its own".into(),
    }
}

/// The same without ids and numbers, so that lines can be added up by it.
pub fn doing_in_general(line: &Line) -> String {
    match &line.role {
        Role::Does(ThreadState::Queued(CpuHolder::Task(task))) => {
            let name = task.container_label().unwrap_or(&task.comm);
            format!("queued behind {name}")
        }
        Role::Does(ThreadState::Running) => format!("running {}", who(line.task, false)),
        _ => doing(line, false),
    }
}

/// Adds up the times of each, the greatest first.
pub fn doings(all: impl Iterator<Item = (String, Nanos)>) -> Vec<(String, Nanos)> {
    let mut sums = BTreeMap::<_, Nanos>::new();
    for (what, time) in all {
        let sum = sums.entry(what).or_default();
        *sum = sum.saturating_add(time);
    }
    let mut sums = Vec::from_iter(sums);
    sums.sort_by_key(|(_, time)| Reverse(*time));
    sums
}

pub fn waiting(blocked: &Blocked, primitive: Option<Primitive>) -> String {
    let what = match blocked.reason {
        Some(WaitReason::Frozen) => return "frozen".into(),
        _ if blocked.stopped => return "stopped".into(),
        Some(WaitReason::Stopped) => return "stopped".into(),
        _ if blocked.is_for_a_file_lock() => return "waiting on a file lock".into(),
        Some(WaitReason::Futex) => {
            let what = match primitive {
                Some(Primitive::Lock) => "a lock",
                Some(Primitive::Condition) => "a condition variable",
                Some(Primitive::Semaphore) => "a semaphore",
                Some(Primitive::Barrier) => "a barrier",
                Some(Primitive::Join) => "a join",
                None => "a futex",
            };
            return format!("waiting on {what}");
        }
        Some(WaitReason::Sleep) => return "sleeping".into(),
        Some(WaitReason::PageFault) => return "waiting in a page fault".into(),
        Some(WaitReason::Child) => return "waiting on a child".into(),
        Some(WaitReason::Disk) => "waiting on a disk",
        Some(WaitReason::Poll | WaitReason::Io) => "waiting",
        Some(WaitReason::Other | WaitReason::Unrecognized) | None => "blocked",
    };
    blocked.syscall.as_ref().map_or(what.into(), |syscall| format!("{what} in {syscall}"))
}
