//! What goes into a connection, and what comes out.

use tracer_format::schema::{Name, Nanos, Protocol, RequestEnded, Side};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Received,
    Sent,
}

/// What the kernel says of a socket.
#[derive(Clone, Debug)]
pub struct Socket {
    /// Each call is one datagram, and an unconnected socket may have many peers.
    pub is_datagram: bool,
    /// The server is the end that was accepted. A protocol that is recognized knows better.
    pub side: Side,
    /// The server's port, as in `:8443`, or its path. It is the name of an `unknown` request.
    pub service: Name,
}

/// All or part of what one system call moved. A long call comes in several chunks.
#[derive(Clone, Copy, Debug)]
pub struct Chunk<'a> {
    pub direction: Direction,
    pub ts: Nanos,
    /// So many bytes, which were not copied, come before `bytes`.
    pub skipped: u64,
    pub bytes: &'a [u8],
    /// It is the last chunk of its call.
    pub ends_call: bool,
}

/// Identifies a request among those of its connection. Keys rise, and none is used twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key(pub u64);

/// A request has one `Began`, then any others, and last one `Ended` or `Dropped`. It has a `Named`
/// before its `Ended`. If it has several, the last one holds.
#[derive(Clone, Debug, PartialEq)]
pub enum Event {
    /// The chunk has a request's first byte, or what may turn out to be one.
    Began {
        key: Key,
        side: Side,
        /// Where that byte is, counted from the start of the chunk, with its skipped bytes. It is
        /// negative if the byte came in an earlier chunk. Both ends of a socket must choose the
        /// same byte, since their requests are linked by it. For a datagram it is instead a hash
        /// of what identifies the request.
        offset: i64,
    },
    Named(Key, Naming),
    /// The chunk has part of the request's answer. The latest such chunk is where it ends.
    Answering(Key),
    Ended(Key, Outcome),
    /// It was no request after all, but a handshake, say.
    Dropped(Key),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Naming {
    pub protocol: Protocol,
    pub name: Name,
    pub trace_id: Option<[u8; 16]>,
    /// A hash of an HTTP request's method and whole target, by which it is recognized when a proxy
    /// passes it on. It must not be stored.
    pub target: Option<u64>,
    /// It asks to wait for news, as an event stream or `BLPOP` does.
    pub open_ended: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Outcome {
    pub ended: RequestEnded,
    pub status: Option<Name>,
    /// Whether the status is an error. `None` if there is no status.
    pub failed: Option<bool>,
    pub request_bytes: u64,
    pub answer_bytes: u64,
}

/// What is known of a request that has not ended.
#[derive(Clone, Debug, PartialEq)]
pub struct Progress {
    pub key: Key,
    /// The row that it would get if nothing more came. That is a `response` for an `unknown`
    /// request that has had some answer, and otherwise `cut`.
    pub outcome: Outcome,
}
