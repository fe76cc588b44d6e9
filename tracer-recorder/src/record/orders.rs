//! What other threads can ask of the conductor, which alone holds the tap.

use anyhow::Result;
use crossbeam_channel::{Receiver, Sender};

use crate::kernel::EventSourceHandle;
use tracer_format::schema::OptionalClass;

pub enum Order {
    Switch(Switch),
    Note(String),
    Snapshot,
    Flush,
    /// Is called once the notes before it are in the trace.
    Confirm(Box<dyn FnOnce() + Send>),
    /// A part or an incident is to end at this time, or at once if that is past.
    CutAt(u64),
}

pub struct Switch {
    pub class: OptionalClass,
    pub on: bool,
    pub for_overhead: bool,
    /// Dropped uncalled if the recording ends first.
    pub done: Box<dyn FnOnce(Result<()>) + Send>,
}

#[derive(Clone)]
pub struct Orders {
    queue: Sender<Order>,
    event_source: EventSourceHandle,
}

impl Orders {
    pub fn new(event_source: EventSourceHandle) -> (Self, Receiver<Order>) {
        let (queue, given) = crossbeam_channel::unbounded();
        (Self { queue, event_source }, given)
    }

    /// Nothing comes of it once the recording is over.
    pub fn give(&self, order: Order) {
        let _ = self.queue.send(order);
        self.event_source.wake();
    }
}
