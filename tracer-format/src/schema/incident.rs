//! Why an incident was written, as its manifest says.

use serde::{Deserialize, Serialize};

use super::{Nanos, TaskId};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Incident {
    pub number: u64,
    /// The length of history that `--flight` asked for.
    pub window: Nanos,
    /// Whether `--flight-memory` held less than the whole window.
    pub shortened: bool,
    /// Whether the incident followed others too closely to be written at once.
    pub storm: bool,
    /// How many triggers fired, including those that `triggers` leaves out.
    pub fired: u64,
    /// How many incidents just before this one were lost to a full disk.
    pub lost_before: u64,
    pub triggers: Vec<Trigger>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Trigger {
    pub rule: String,
    pub fired_at: Nanos,
    /// The start of the call or request, the part of a wait or the exit that matched the rule.
    pub ts: Nanos,
    pub dur: Option<Nanos>,
    /// Whether the call or wait had not ended, or the request had no answer, so that `dur` is its time so far.
    pub unfinished: bool,
    /// Whether its beginning was not seen either, so that the thread may only be idle.
    pub preexisting: bool,
    pub task_id: Option<i64>,
    pub pid: Option<i32>,
    pub tid: Option<i32>,
    pub comm: Option<String>,
    pub container: Option<String>,
    pub function: Option<String>,
    pub call_id: Option<i64>,
    /// The name of the server's request that matched the rule. Its `ts` is its arrival.
    pub request: Option<String>,
    pub request_id: Option<i64>,
    pub signal: Option<i32>,
}

impl Incident {
    /// The trigger that best explains the incident: a crash, or else the longest of those that name
    /// a thread. A thread that may only be idle is chosen last.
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
