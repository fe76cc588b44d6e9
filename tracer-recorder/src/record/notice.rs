//! What the threads of a recording tell the one that watches over it.

use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use super::ExpensiveProbe;
use tracer_format::schema::{Incident, Name, OptionalClass};
use tracer_symbols::probes::Function;

pub enum Notice {
    /// Something that was asked for is not done, and why.
    LeftOut(String),
    SlowToDetach {
        sites: usize,
    },
    ExpensiveProbe(ExpensiveProbe),
    Detached(Name),
    /// A process outside the scope has hit a breakpoint, which is in it for this reason.
    Bystander {
        why: String,
        uretprobe: bool,
    },
    Incident(Incident),
    /// A class was switched off, since the recording cost this share of a CPU.
    Shed(OptionalClass, f64),
    Restored(OptionalClass),
    /// It costs this share of a CPU, and there is nothing left to switch off.
    OverLimit(f64),
}

pub enum Event {
    Notice(Notice),
    /// A function of a new file has this number from now on.
    Probed(u16, Function),
    Stop,
}

#[derive(Clone)]
pub struct Events(UnboundedSender<Event>);

impl Events {
    pub(super) fn new() -> (Self, UnboundedReceiver<Event>) {
        let (sender, receiver) = unbounded_channel();
        (Self(sender), receiver)
    }

    pub(super) fn tell(&self, notice: Notice) {
        self.send(Event::Notice(notice));
    }

    pub(super) fn send(&self, event: Event) {
        let _ = self.0.send(event);
    }

    /// Ends the recording as `-d` would.
    pub fn stop(&self) {
        self.send(Event::Stop);
    }
}
