//! The keys of a manifest that mark a trace as a series, a part or an incident.

use serde::{Deserialize, Serialize};

use crate::schema::{Incident, Nanos};

/// The place of a trace in a series. At most one field is set, and none for a plain trace.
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
    pub(crate) fn is_member(&self) -> bool {
        self.part.is_some() || self.incident.is_some()
    }
}

/// The counters from which the next recorder in a series continues.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct SeriesState {
    /// No id in any part or incident is higher than this.
    pub last_id: i64,
    pub last_part: u64,
    pub last_incident: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Part {
    pub number: u64,
    /// The `trace_id` of the series that the part belongs to.
    pub series_id: String,
    /// `CLOCK_REALTIME` minus `CLOCK_MONOTONIC` when the part began.
    pub realtime_offset: Nanos,
}
