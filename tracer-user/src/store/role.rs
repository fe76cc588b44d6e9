//! What a manifest says of a part, an incident, or the directory that holds them.

use serde::{Deserialize, Serialize};

use crate::schema::{Nanos, TaskId};

/// What it is, if not a plain trace. At most one is there.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Role {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub series: Option<SeriesState>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub part: Option<Part>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub incident: Option<Incident>,
}

/// Where the next recorder in a directory of parts and incidents carries on.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct SeriesState {
    /// No id in any of them is higher.
    pub last_id: i64,
    pub last_part: u64,
    pub last_incident: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Part {
    pub number: u64,
    /// The `trace_id` of its directory.
    pub series_id: String,
    /// `CLOCK_REALTIME` less `CLOCK_MONOTONIC`, as it began.
    pub realtime_offset: Nanos,
}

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
    pub task_id: Option<i64>,
    pub pid: Option<i32>,
    pub tid: Option<i32>,
    pub comm: Option<String>,
    pub container: Option<String>,
    pub function: Option<String>,
    pub call_id: Option<i64>,
    pub signal: Option<i32>,
}

impl Trigger {
    pub fn task(&self) -> Option<TaskId> {
        self.task_id.map(TaskId)
    }
}
