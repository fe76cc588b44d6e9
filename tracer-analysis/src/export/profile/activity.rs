//! What a thread or an async task was doing during a part of a profile's time, and the frame that shows it.

use super::kind::Kind;
use tracer_format::schema::{ParkReason, WaitReason};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Activity {
    Running,
    Blocked(Option<WaitReason>),
    /// The thread was blocked and then queued. Its wakeup was not seen, so the two cannot be
    /// separated.
    Unsplit(Option<WaitReason>),
    Queued,
    Throttled,
    /// These three are an async task's, while it has no thread.
    Parked(Option<ParkReason>),
    ParkedOrQueued(Option<ParkReason>),
    InRuntimeQueue,
}

macro_rules! frames {
    ($function:ident, $Set:ident, $queue:literal: $($Reason:ident $word:literal)*) => {
        /// Returns the names of the frames for such a wait alone, and together with the queueing
        /// after it.
        fn $function(reason: Option<$Set>) -> [&'static str; 2] {
            match reason {
                $(Some($Set::$Reason) => {
                    [concat!("[", $word, "]"), concat!("[", $word, " or ", $queue, "]")]
                })*
                Some($Set::Unrecognized) | None => ["[unknown]"; 2],
            }
        }
    };
}

frames! {
    frames, WaitReason, "runq":
    Futex "futex" Sleep "sleep" Poll "poll" Io "io" Disk "disk" PageFault "page_fault"
    Child "child" Frozen "frozen" Stopped "stopped" Memory "memory" Writeback "writeback"
    FileLock "file_lock" KernelLock "kernel_lock" Other "other"
}

frames! {
    park_frames, ParkReason, "runtime queue":
    Mutex "mutex" Channel "channel" Select "select" Net "net" Sleep "sleep" Gc "gc" Other "other"
}

impl Activity {
    /// Returns the frame that is added as the leaf of a wait's stack.
    pub fn frame(self) -> Option<(&'static str, Kind)> {
        match self {
            Self::Running => None,
            Self::Blocked(reason) => Some((frames(reason)[0], Kind::Blocked)),
            Self::Unsplit(reason) => Some((frames(reason)[1], Kind::Blocked)),
            Self::Queued => Some(("[runq]", Kind::Queued)),
            Self::Throttled => Some(("[throttled]", Kind::Queued)),
            Self::Parked(reason) => Some((park_frames(reason)[0], Kind::Blocked)),
            Self::ParkedOrQueued(reason) => Some((park_frames(reason)[1], Kind::Blocked)),
            Self::InRuntimeQueue => Some(("[runtime queue]", Kind::Queued)),
        }
    }
}
