//! What a thread was doing during a part of a profile's time, and the frame that shows it.

use super::kind::Kind;
use tracer_format::schema::WaitReason;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Activity {
    Running,
    Blocked(Option<WaitReason>),
    /// The thread was blocked and then queued. Its wakeup was not seen, so the two cannot be
    /// separated.
    Unsplit(Option<WaitReason>),
    Queued,
    Throttled,
}

macro_rules! frames {
    ($($Reason:ident $word:literal)*) => {
        /// Returns the names of the frames for `Activity::Blocked` and for `Activity::Unsplit`.
        fn frames(reason: Option<WaitReason>) -> [&'static str; 2] {
            match reason {
                $(Some(WaitReason::$Reason) => {
                    [concat!("[", $word, "]"), concat!("[", $word, " or runq]")]
                })*
                Some(WaitReason::Unrecognized) | None => ["[unknown]"; 2],
            }
        }
    };
}

frames! {
    Futex "futex" Sleep "sleep" Poll "poll" Io "io" Disk "disk" PageFault "page_fault"
    Child "child" Frozen "frozen" Stopped "stopped" Other "other"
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
        }
    }
}
