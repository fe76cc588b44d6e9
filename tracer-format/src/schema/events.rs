//! The events that every trace can hold, and their fields.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::Event;

impl Event {
    pub const OOM_KILL: &str = "oom_kill";
    pub const TCP_RETRANSMIT: &str = "tcp_retransmit";

    pub fn is_tracepoint(&self) -> bool {
        self.name.contains(':')
    }

    /// Returns `None` if the fields were redacted, or are not those of a `T`.
    pub fn read_fields<T: DeserializeOwned>(&self) -> Option<T> {
        serde_json::from_str(self.fields.as_deref()?).ok()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct OomKillFields {
    pub short_of: Option<Shortage>,
    /// The memory cgroup that was at its limit.
    pub cgroup: Option<String>,
    pub limit_bytes: Option<u64>,
}

/// What had no memory left.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Shortage {
    Cgroup,
    Machine,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RetransmitFields {
    /// The addresses of the scope's socket.
    pub local: String,
    pub remote: String,
    pub sender: Sender,
    pub cause: Option<RetransmitCause>,
    /// The threads of the scope that were waiting on an end of the connection.
    pub waiting_tids: Vec<i32>,
}

impl RetransmitFields {
    /// Returns where the segment came from, and where it went.
    pub fn route(&self) -> [&str; 2] {
        match self.sender {
            Sender::Local => [&self.local, &self.remote],
            Sender::Remote => [&self.remote, &self.local],
        }
    }
}

/// The end of a connection that sent a segment again.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Sender {
    Local,
    Remote,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RetransmitCause {
    /// No acknowledgment came within the retransmission timeout.
    Timeout,
    /// None came for the last of several segments, and a shorter timer ran out.
    Probe,
    /// Acknowledgments of later segments showed the loss.
    Fast,
}
