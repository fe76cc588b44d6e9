//! Where the launched command's wall time went: along its critical path, which idle threads are not on.

use std::collections::BTreeMap;

use anyhow::Result;

use super::side::{RUNQ, THROTTLED};
use crate::explain::{self, Subject, ThreadState};
use crate::{Selection, add};
use tracer_format::schema::{Class, Nanos, WaitReason};

pub const RUNNING: &str = "running";
pub const STOPPED: &str = "stopped";
pub const UNKNOWN: &str = "unknown";

#[derive(Default)]
pub struct CriticalPath {
    /// By what was going on at its far end: a reason for blocking, or one of the constants.
    pub times: BTreeMap<&'static str, Nanos>,
    /// The part of [`RUNNING`] in which the path waited on a futex for the thread that ran.
    pub behind_futex: Nanos,
}

impl CriticalPath {
    /// `None` without switches, or without a launched command.
    pub fn read(selection: &Selection) -> Result<Option<Self>> {
        if selection.lacks(Class::Sched) {
            return Ok(None);
        }
        let Some(command) = Subject::command(selection)? else { return Ok(None) };
        let mut this = Self::default();
        explain::explain(selection, &[command], |segment| {
            let dur = segment.time.end.saturating_sub(segment.time.start);
            let doing = match &segment.doing {
                ThreadState::Running => RUNNING,
                ThreadState::Queued(_) => RUNQ,
                ThreadState::Throttled(_) => THROTTLED,
                ThreadState::Blocked(blocked, _) if blocked.stopped => STOPPED,
                ThreadState::Blocked(blocked, _) => {
                    blocked.reason.map_or("other", |it| it.as_str())
                }
                ThreadState::Unknown(_) => UNKNOWN,
            };
            add(this.times.entry(doing).or_default(), dur);
            let waited_on = segment.via.last().and_then(|waiter| waiter.blocked.reason);
            if doing == RUNNING && waited_on == Some(WaitReason::Futex) {
                add(&mut this.behind_futex, dur);
            }
            Ok(())
        })?;
        Ok(Some(this))
    }
}
