//! What a manifest says of a part, an incident, or the directory that holds them.

use serde::{Deserialize, Serialize};

use crate::schema::{Incident, Nanos};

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

impl Role {
    pub fn is_member(&self) -> bool {
        self.part.is_some() || self.incident.is_some()
    }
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
