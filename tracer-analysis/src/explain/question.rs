//! The questions that `explain` takes, and its notes and errors about how it understood them.

use std::fmt;

use crate::Moment;
use tracer_format::schema::{AsyncId, CallId, Class, Name, Nanos, RequestId};

#[derive(Clone)]
pub enum Question {
    /// Asks about an incident's trigger or the launched command. If there is neither, or the
    /// selection has a filter, it asks about the slowest request or the most unusual stall.
    Anything,
    /// Asks what was unusual at a time.
    At(At),
    /// Asks about a thread, around a time or else throughout the window.
    Thread {
        tid: i32,
        at: Option<At>,
    },
    /// Asks the same about an async task. The id may be only its runtime's own number.
    AsyncTask {
        id: AsyncId,
        at: Option<At>,
    },
    Call(CallId),
    Request(RequestId),
    /// Asks about the outermost request that has this trace id, in hexadecimal.
    OtelTrace(String),
    /// Asks about the slowest request of a name, or call of a function. With `vs_median`, it also
    /// asks what the slowest spent time on that typical ones did not.
    Slowest {
        name: String,
        vs_median: bool,
    },
}

/// A time from a log. One in whole seconds or minutes stands for that second or minute, and any
/// other for the second around it.
#[derive(Clone, Copy)]
pub struct At {
    pub moment: Moment,
    /// The time was given without seconds.
    pub is_minute: bool,
}

/// Something to know about how the subject was chosen.
#[derive(Clone)]
pub enum Note {
    /// The trace is an incident, which its manifest describes.
    Incident,
    /// The time lies outside the trace as local time, so it was taken as UTC.
    TakenAsUtc,
    /// This many calls have no duration, and may have been slower than the subject.
    UnfinishedCalls(u64),
    UnfinishedRequests(u64),
    /// This service has such requests too, from the one that was explained.
    InnerService {
        comm: Name,
        container: Option<Name>,
    },
    /// The requests of these names were taken for long polls, and passed over.
    LongPolls(Vec<Name>),
    /// This request was passed over, and either hangs or is a long poll.
    HangOrPoll {
        id: RequestId,
        name: Option<Name>,
        dur: Nanos,
    },
    /// Calls shorter than this were not recorded, so the median is that of the rest.
    MinDuration(Nanos),
}

/// The error when a question has no subject. A caller can downcast to it, to add a remedy.
#[derive(Clone, Copy, Debug)]
pub enum NoSubject {
    /// The selection has no rows of this class.
    NoRows(Class),
    OutsideTrace,
}

impl fmt::Display for NoSubject {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::NoRows(class) => write!(out, "the selection has no {} records", class.as_str()),
            Self::OutsideTrace => write!(out, "the time lies outside the trace"),
        }
    }
}

impl std::error::Error for NoSubject {}
