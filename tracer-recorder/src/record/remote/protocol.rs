//! The requests and answers that pass through the control socket.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tracer_format::schema::{Nanos, OptionalClass};

/// The maximum length of a mark, in bytes.
pub const MAX_MARK: usize = 4096;

/// The maximum length of a request or an answer, in bytes.
pub(super) const MAX_LINE: u64 = 64 << 10;

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    Status,
    Enable(OptionalClass),
    Disable(OptionalClass),
    Flush,
    Snapshot,
    Mark(String),
    Stop,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Answer {
    Done,
    Status(Box<Status>),
    /// The name of the incident that was written.
    Incident(String),
    Refused(String),
}

/// The state of a recording. The fields are the keys of `tracer ctl status --format json`.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Status {
    pub state: String,
    pub pid: u32,
    pub dur: Nanos,
    pub complete_until: Option<Nanos>,
    /// The state of each class: `on`, `off` or `shed`.
    pub classes: BTreeMap<String, String>,
    pub threads: u64,
    pub switches: u64,
    pub execs: u64,
    pub samples: u64,
    pub calls: u64,
    pub requests: u64,
    #[serde(default)]
    pub async_runs: u64,
    pub lost: u64,
    pub bytes: u64,
    pub cpu_dur: Nanos,
    pub max_rss: i64,
    pub part: Option<u64>,
    pub incidents: Option<u64>,
    pub flight_bytes: Option<u64>,
    pub flight_dur: Option<Nanos>,
    pub unstreamed_rows: u64,
    /// The recording's cost under `--max-overhead`. It and the limit are in shares of one CPU.
    pub overhead: Option<f64>,
    pub max_overhead: Option<f64>,
}
