//! The messages that a recording's threads send to the supervisor on the main thread.

use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tracer_format::schema::{Incident, Name, OptionalClass};
use tracer_symbols::probes::Function;

/// Something to tell the user. The command turns it into text.
pub enum Notice {
    /// Something that was asked for is not being done. The text says what and why.
    LeftOut(String),
    SlowToDetach {
        sites: usize,
    },
    ExpensiveProbe(ExpensiveProbe),
    /// A function's probes were detached for passing `--max-call-rate`.
    Detached(Name),
    /// A process outside the scope has hit a breakpoint. `why` says why breakpoints reach such
    /// processes.
    Bystander {
        why: String,
        uretprobe: bool,
    },
    Incident(Incident),
    /// A class was disabled, since the recording cost this share of a CPU.
    Shed(OptionalClass, f64),
    Restored(OptionalClass),
    /// The recording costs this share of a CPU, and no class is left to disable.
    OverLimit(f64),
}

pub enum Event {
    Notice(Notice),
    /// A function of a newly found file has this id from now on.
    Probed(u16, Function),
    Stop,
}

/// Sends events to the supervisor. Sending has no effect once the supervisor has gone.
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

/// A probed function whose hits slow its callers noticeably.
#[derive(Debug, PartialEq)]
pub struct ExpensiveProbe {
    pub function: Name,
    pub calls_per_second: f64,
    /// The share of one CPU that this function's probes take.
    pub share: f64,
    /// The share of one CPU that all probes take together.
    pub share_of_all: f64,
    /// The fraction of the function's hits that were in processes outside the scope.
    pub outside: f64,
}
