//! Why an incident was written, as its manifest says.

use serde::{Deserialize, Serialize};

use super::{Nanos, TaskId};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Incident {
    pub number: u64,
    /// What was asked for.
    pub window: Nanos,
    /// The memory did not hold all of that.
    pub shortened: bool,
    /// It followed others too closely to be written at once.
    pub storm: bool,
    /// How many triggers it stands for, listed or not.
    pub fired: u64,
    /// How many incidents just before it the disk had no room for.
    pub lost_before: u64,
    pub triggers: Vec<Trigger>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Trigger {
    pub rule: String,
    pub fired_at: Nanos,
    /// The call, the part of a wait or the exit that broke the rule.
    pub ts: Nanos,
    pub dur: Option<Nanos>,
    /// It had not ended, and `dur` is its time so far.
    pub unfinished: bool,
    /// Nor was it seen to begin, so it may be no more than an idle thread.
    pub preexisting: bool,
    pub task_id: Option<i64>,
    pub pid: Option<i32>,
    pub tid: Option<i32>,
    pub comm: Option<String>,
    pub container: Option<String>,
    pub function: Option<String>,
    pub call_id: Option<i64>,
    pub signal: Option<i32>,
}

impl Incident {
    /// The trigger that stands for it: a crash, or else the longest of those that name a thread. One that may be idle comes last.
    pub fn cause(&self) -> Option<&Trigger> {
        self.triggers
            .iter()
            .rev()
            .max_by_key(|it| (it.tid.is_some(), it.signal, !it.preexisting, it.dur))
    }
}

impl Trigger {
    pub fn task(&self) -> Option<TaskId> {
        self.task_id.map(TaskId)
    }
}
