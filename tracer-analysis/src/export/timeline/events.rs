//! The tracks and events of a timeline, and the trait through which a format receives them.

use std::borrow::Cow;

use anyhow::Result;

use super::threads::ExportedThread;
use tracer_format::schema::{Name, Nanos, Side, State};

/// A row of the timeline. The slices of one track nest or are disjoint; slices that would cross are
/// put on tracks that differ only in `subtrack`.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Track {
    Gaps {
        subtrack: usize,
    },
    Throttles {
        cpu: i32,
        subtrack: usize,
    },
    /// This track has the marks that no thread made.
    GlobalMarks,
    Waits {
        tid: i32,
    },
    Calls {
        tid: i32,
        subtrack: usize,
    },
    /// A goroutine changes threads, so its calls belong to its process.
    Goroutine {
        pid: i32,
        id: i64,
        subtrack: usize,
    },
    /// The async tasks that a thread carried.
    Carried {
        tid: i32,
    },
    /// The runs and waits of async tasks of one name, one task after another.
    AsyncTask {
        pid: i32,
        name: Name,
        lane: usize,
    },
    /// A request can change threads too.
    Requests {
        pid: i32,
        side: Side,
        subtrack: usize,
    },
    Marks {
        tid: i32,
    },
    Counter {
        tid: i32,
        event: Name,
    },
}

pub enum Value<'a> {
    Int(i64),
    Text(Cow<'a, str>),
}

/// A slice or an instant on a track.
pub struct Event<'a> {
    pub track: Track,
    pub name: &'a str,
    pub ts: Nanos,
    /// An instant has no duration.
    pub dur: Option<Nanos>,
    /// The arguments that a viewer shows. A value that is unknown is `None`, and is not written.
    pub details: &'a [(&'static str, Option<Value<'a>>)],
}

/// One end of an arrow between two slices. Both ends have the same id.
#[derive(Clone, Copy)]
pub enum Flow {
    /// These two lead from a client's request to its server's.
    From(u64),
    To(u64),
    /// These two lead from whatever made an async task ready to that task's next run.
    Wakes(u64),
    Woken(u64),
}

/// A thread's time on a CPU from one context switch to the next. It may consist of several rows of
/// `runs`.
pub struct SchedSlice<'a> {
    pub thread: &'a ExportedThread,
    /// Whether the filter selects the thread.
    pub chosen: bool,
    pub cpu: i32,
    pub start: Nanos,
    pub end: Nanos,
    /// The state is `Running` if the slice was cut short, and did not end in a switch.
    pub end_state: State,
}

pub struct Wakeup<'a> {
    pub thread: &'a ExportedThread,
    /// Whether the filter selects the thread.
    pub chosen: bool,
    pub waker: Option<&'a ExportedThread>,
    pub by_interrupt: bool,
    pub ts: Nanos,
    /// When the wait ended, or the window if that was earlier.
    pub end: Nanos,
    /// The CPU on which the woken thread ran next.
    pub cpu: Option<i32>,
}

/// Receives the events of a timeline.
///
/// Events arrive table by table, and not in order of time. Events that have the same track and the
/// same time arrive in the order in which they happened.
pub trait Sink {
    fn event(&mut self, event: &Event) -> Result<()> {
        self.linked_event(event, None)
    }
    /// Receives an event at which an arrow may begin or end.
    fn linked_event(&mut self, event: &Event, flow: Option<Flow>) -> Result<()>;
    /// Sets the value of a [`Track::Counter`] from `ts` on.
    fn counter(&mut self, track: Track, ts: Nanos, value: f64) -> Result<()>;
    /// Receives an interval in which a selected thread waited for a CPU and was not throttled.
    fn runnable(&mut self, event: &Event) -> Result<()>;
    /// All wakeups arrive before the first [`SchedSlice`].
    fn wakeup(&mut self, wakeup: &Wakeup) -> Result<()>;
    /// The slices of each CPU arrive in order of time.
    fn sched_slice(&mut self, slice: &SchedSlice) -> Result<()>;
}

// These functions make the values of `Event::details`.

pub fn int<'a>(number: Option<impl Into<i64>>) -> Option<Value<'a>> {
    number.map(|number| Value::Int(number.into()))
}

pub fn text(text: Option<&str>) -> Option<Value<'_>> {
    text.map(|text| Value::Text(text.into()))
}

pub fn list<'a>(numbers: &Option<Vec<i64>>) -> Option<Value<'a>> {
    numbers.as_ref().map(|numbers| Value::Text(format!("{numbers:?}").into()))
}

/// Writes the strings as a JSON array, so that a comma in one does not look like its end.
pub fn texts(values: &Option<Vec<String>>) -> Option<Value<'static>> {
    Some(Value::Text(serde_json::to_string(values.as_ref()?).ok()?.into()))
}
