//! Sums the launched command's wall time along its critical path, on which idle threads never are.

use std::collections::BTreeMap;

use anyhow::Result;

use super::row::{RUNNING, RUNQ, STOPPED, THROTTLED, UNKNOWN};
use crate::critical_path::{ThreadState, critical_path};
use crate::retries::Sites;
use crate::subject::Subject;
use crate::{Selection, add};
use tracer_format::schema::{Class, Nanos, WaitReason};

#[derive(Default)]
pub struct PathTimes {
    /// The time in each state of the path's innermost thread: a reason for blocking, or a name such
    /// as [`RUNNING`].
    pub times: BTreeMap<&'static str, Nanos>,
    /// The part of [`RUNNING`] in which the path waited on a futex for the thread that ran.
    pub behind_futex: Nanos,
}

impl PathTimes {
    /// Returns `None` if the trace has no context switches or no launched command.
    pub fn read(selection: &Selection) -> Result<Option<Self>> {
        if selection.lacks(Class::Sched) {
            return Ok(None);
        }
        let Some(command) = Subject::command(selection)? else { return Ok(None) };
        let mut this = Self::default();
        critical_path(selection, &Sites::read(&selection.trace)?, &[command], |segment| {
            let dur = segment.time.end.saturating_sub(segment.time.start);
            let state = match &segment.state {
                ThreadState::Running | ThreadState::Taken(_) => RUNNING,
                ThreadState::Queued(_) => RUNQ,
                ThreadState::Throttled(_) => THROTTLED,
                ThreadState::Blocked(blocked, _) if blocked.is_ready() => RUNQ,
                ThreadState::Blocked(blocked, _) if blocked.stopped => STOPPED,
                ThreadState::Blocked(blocked, _) => {
                    blocked.reason.map_or("other", |it| it.as_str())
                }
                ThreadState::Unknown(_) => UNKNOWN,
            };
            add(this.times.entry(state).or_default(), dur);
            let waited_on = segment.via.last().and_then(|waiter| waiter.blocked.reason);
            if state == RUNNING && waited_on == Some(WaitReason::Futex) {
                add(&mut this.behind_futex, dur);
            }
            Ok(())
        })?;
        Ok(Some(this))
    }
}
