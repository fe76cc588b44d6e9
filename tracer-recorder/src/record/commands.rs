//! The commands that other threads send to the capture loop, which alone owns the event source.

use anyhow::Result;
use crossbeam_channel::{Receiver, Sender};
use tracer_format::schema::OptionalClass;

use crate::kernel::EventSourceHandle;

pub enum SessionCommand {
    Toggle(ClassToggle),
    Note(String),
    Snapshot,
    Flush,
    /// The callback is called once the notes that were sent before it are in the trace.
    Confirm(Box<dyn FnOnce() + Send>),
    /// Ends a part or an incident at this time, or at once if that time is past.
    CutAt(u64),
}

pub struct ClassToggle {
    pub class: OptionalClass,
    pub on: bool,
    pub for_overhead: bool,
    /// Is called with the outcome, or dropped without a call if the recording ends first.
    pub done: Box<dyn FnOnce(Result<()>) + Send>,
}

#[derive(Clone)]
pub struct CommandSender {
    queue: Sender<SessionCommand>,
    event_source: EventSourceHandle,
}

impl CommandSender {
    pub fn new(event_source: EventSourceHandle) -> (Self, Receiver<SessionCommand>) {
        let (queue, received) = crossbeam_channel::unbounded();
        (Self { queue, event_source }, received)
    }

    /// Sends a command and wakes the capture loop. This has no effect once the recording is over.
    pub fn send(&self, command: SessionCommand) {
        let _ = self.queue.send(command);
        self.event_source.wake();
    }
}
