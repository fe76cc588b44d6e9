//! Classifies the frames of a profile, so that a flame graph can colour them.

use serde::Serialize;

/// What a frame, and so a box of a flame graph, stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Container,
    Thread,
    /// The name of async tasks.
    Task,
    User,
    Kernel,
    /// The frame is one of the placeholders `[no stack]` and `[truncated]`.
    Missing,
    Blocked,
    Queued,
}
