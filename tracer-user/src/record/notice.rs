//! What the threads of a recording tell the one that watches over it.

use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use super::Heavy;
use crate::schema::{Incident, Name, Switchable};

pub enum Notice {
    /// Something that was asked for is not done, and why.
    LeftOut(String),
    SlowToDetach {
        sites: usize,
    },
    Heavy(Heavy),
    Detached(Name),
    /// The probes of this function, and of so many others, were taken out of a file that is written to.
    FileChanged(Name, usize),
    /// `--uretprobe` has changed a return address in a process outside the scope.
    Bystander,
    Incident(Incident),
    /// A class was switched off, since the recording cost this share of a CPU.
    Shed(Switchable, f64),
    Restored(Switchable),
    /// It costs this share of a CPU, and there is nothing left to switch off.
    OverLimit(f64),
}

pub enum Event {
    Notice(Notice),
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
        let _ = self.0.send(Event::Notice(notice));
    }

    /// Ends the recording as `-d` would.
    pub fn stop(&self) {
        let _ = self.0.send(Event::Stop);
    }
}
