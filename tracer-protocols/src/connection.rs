//! One end of a socket.

use tracer_format::schema::{Nanos, Protocol};

use crate::{Chunk, Direction, Event, Names, Progress, Socket};

pub struct Connection {}

impl Connection {
    /// The socket may be much older, and in the middle of a message.
    pub fn new(_socket: Socket) -> Self {
        Self {}
    }

    pub fn feed(&mut self, _chunk: Chunk, _names: &mut Names, _events: &mut Vec<Event>) {}

    /// So many bytes passed unseen, at some time since the latest chunk. Unless they lie within a body
    /// of a known length, this is as [`Self::lose`].
    pub fn missed(&mut self, _direction: Direction, _bytes: u64, _events: &mut Vec<Event>) {}

    /// Calls were lost, in either direction. Every open request is cut, and no later answer is paired
    /// with a request unless that is sure.
    pub fn lose(&mut self, _events: &mut Vec<Event>) {}

    /// No more bytes will pass in that direction. That ends an answer that has no length, and closes
    /// the requests that can no longer be answered.
    pub fn close(&mut self, _direction: Direction, _events: &mut Vec<Event>) {}

    /// Ends what only time can end: an answer in turns that has been followed by a second of
    /// silence, or a datagram that was never answered.
    pub fn expire(&mut self, _now: Nanos, _events: &mut Vec<Event>) {}

    /// Returns the open requests that would get a row if the recording ended now. Each has been named.
    pub fn open(&self) -> Vec<Progress> {
        Vec::new()
    }

    /// Returns the protocol, once it is recognized.
    pub fn protocol(&self) -> Option<Protocol> {
        None
    }

    /// Returns whether the bytes are those of TLS.
    pub fn is_tls(&self) -> bool {
        false
    }

    /// Returns roughly how much memory the connection holds on the heap.
    pub fn heap_bytes(&self) -> usize {
        0
    }
}
