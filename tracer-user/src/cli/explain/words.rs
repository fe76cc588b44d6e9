//! How threads, and what they were doing, are put into words.

use anyhow::Result;
use jiff::tz::TimeZone;

use crate::analysis::explain::{Behind, Blocked, Doing, Line, Role, Unknown, Woken};
use crate::analysis::{Selection, Task, WallClock};
use crate::schema::{Nanos, WaitReason, WakeSource};

pub fn time_of_day(selection: &Selection, ts: Nanos) -> Result<Option<String>> {
    let time = WallClock::read(&selection.trace)?.time(ts);
    Ok(time.map(|time| TimeZone::system().to_datetime(time).strftime("%H:%M:%S%.3f").to_string()))
}

/// `worker-3 4250 in db`, or without the id where a name stands for several threads.
pub fn who(task: &Task, with_id: bool) -> String {
    if with_id { task.label() } else { task.label_without_ids() }
}

/// It reads after "was".
pub fn doing(line: &Line, with_id: bool) -> String {
    let doing = match &line.role {
        Role::Waits(blocked) => return waiting(blocked),
        Role::Does(doing) => doing,
    };
    match doing {
        Doing::Running => "running".into(),
        Doing::Queued(Behind::Task(task)) if line.holders > 1 => {
            format!("queued behind {} threads like {}", line.holders, who(task, false))
        }
        Doing::Queued(Behind::Task(task)) => format!("queued behind {}", who(task, with_id)),
        Doing::Queued(Behind::Idle) => "queued on an idle CPU".into(),
        Doing::Queued(Behind::Unknown) => "queued behind [unknown]".into(),
        Doing::Throttled(None) => "throttled by a CPU quota".into(),
        Doing::Throttled(Some(quota)) => format!("throttled by the CPU quota of {quota}"),
        Doing::Blocked(blocked, woken) => {
            let until = match (blocked.reason, woken) {
                (_, None)
                | (_, Some(Woken::Source(WakeSource::Task | WakeSource::Unrecognized))) => "",
                (Some(WaitReason::Sleep), Some(Woken::Source(WakeSource::Timer))) => "",
                (Some(WaitReason::Disk), Some(Woken::Source(_))) => "",
                (_, Some(Woken::Source(WakeSource::Timer))) => " until a timeout",
                (_, Some(Woken::Source(WakeSource::Net))) => " until a packet came",
                (_, Some(Woken::Source(WakeSource::Disk))) => " until a disk answered",
                (_, Some(Woken::Source(WakeSource::Interrupt))) => " until an interrupt",
                (_, Some(Woken::Task(task))) => &format!(" until {} woke it", who(task, with_id)),
            };
            waiting(blocked) + until
        }
        Doing::Unknown(Unknown::Gap) => "unknown: in a gap".into(),
        Doing::Unknown(Unknown::Scope) => "unknown: outside the scope".into(),
        Doing::Unknown(Unknown::NoThread) => "unknown: it had no thread of its own".into(),
    }
}

/// The same without ids and numbers, so that lines can be added up by it.
pub fn doing_in_general(line: &Line) -> String {
    match &line.role {
        Role::Does(Doing::Queued(Behind::Task(task))) => {
            let name = task.container_label().unwrap_or(&task.comm);
            format!("queued behind {name}")
        }
        Role::Does(Doing::Running) => format!("running {}", who(line.task, false)),
        _ => doing(line, false),
    }
}

fn waiting(blocked: &Blocked) -> String {
    let what = match blocked.reason {
        Some(WaitReason::Frozen) => return "frozen".into(),
        _ if blocked.stopped => return "stopped".into(),
        Some(WaitReason::Stopped) => return "stopped".into(),
        Some(WaitReason::Futex) => return "waiting on a futex".into(),
        Some(WaitReason::Sleep) => return "sleeping".into(),
        Some(WaitReason::PageFault) => return "waiting in a page fault".into(),
        Some(WaitReason::Child) => return "waiting on a child".into(),
        Some(WaitReason::Disk) => "waiting on a disk",
        Some(WaitReason::Poll | WaitReason::Io) => "waiting",
        Some(WaitReason::Other | WaitReason::Unrecognized) | None => "blocked",
    };
    blocked.syscall.as_ref().map_or(what.into(), |syscall| format!("{what} in {syscall}"))
}
