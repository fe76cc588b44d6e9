//! How a thread has slept, which shows whether it serves one request at a time.

use tracer_format::schema::{Nanos, State, WaitReason};

use super::blocked::Blocked;

#[derive(Clone, Copy, Default)]
pub struct Sleeps {
    /// When it last went to sleep.
    pub latest: Nanos,
    /// When it last did so in a read, or in the `poll` or `select` that gives a read its timeout.
    pub on_socket: Nanos,
    /// It has slept in `epoll` or `io_uring`.
    pub in_event_loop: bool,
}

impl Sleeps {
    #[inline]
    pub fn note(&mut self, blocked: &Blocked, ts: Nanos) {
        if blocked.state != State::Sleeping {
            return;
        }
        self.latest = ts;
        if blocked.is_in_event_loop() {
            self.in_event_loop = true;
        } else if matches!(blocked.reason, Some(WaitReason::Io | WaitReason::Poll)) {
            self.on_socket = ts;
        }
    }
}
