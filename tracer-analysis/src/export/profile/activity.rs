//! What a thread was doing, and the words that choose among its waits.

use super::Kind;
use tracer_format::schema::{State, WaitReason};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Activity {
    Running,
    Blocked(Option<WaitReason>),
    /// Blocked, then queued from a time that is not known: the wakeup was not seen.
    Unsplit(Option<WaitReason>),
    Queued,
    Throttled,
}

macro_rules! frames {
    ($($Reason:ident $word:literal)*) => {
        /// For a blocked wait, and for one that cannot be split.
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
    /// The frame that is put on top of a wait's stack.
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

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
#[value(rename_all = "snake_case")]
pub enum Reason {
    Futex,
    Sleep,
    Poll,
    Io,
    Disk,
    PageFault,
    Child,
    Frozen,
    Stopped,
    Other,
    Runq,
    Throttled,
    Preempted,
    New,
}

impl Reason {
    /// Whether it chooses this part of a wait that began in `state`.
    pub fn takes(self, activity: Activity, state: State) -> bool {
        let reason = match self {
            Self::Futex => WaitReason::Futex,
            Self::Sleep => WaitReason::Sleep,
            Self::Poll => WaitReason::Poll,
            Self::Io => WaitReason::Io,
            Self::Disk => WaitReason::Disk,
            Self::PageFault => WaitReason::PageFault,
            Self::Child => WaitReason::Child,
            Self::Frozen => WaitReason::Frozen,
            Self::Stopped => WaitReason::Stopped,
            Self::Other => WaitReason::Other,
            Self::Runq => return activity == Activity::Queued,
            Self::Throttled => return activity == Activity::Throttled,
            Self::Preempted => return state == State::Preempted,
            Self::New => return state == State::New,
        };
        [Activity::Blocked(Some(reason)), Activity::Unsplit(Some(reason))].contains(&activity)
    }
}
