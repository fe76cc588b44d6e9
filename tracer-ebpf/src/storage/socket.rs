//! The state that a socket has while requests or async tasks are recorded.

use core::cell::Cell;

use tracer_common::records::ThreadKey;

use super::Flag;

/// It begins as zeros, when bytes first arrive or a thread of the scope first uses the socket.
#[repr(C)]
pub struct SocketState {
    /// The socket's cookie, or 0 until a thread of the scope has used it.
    pub cookie: Cell<u64>,
    /// When the oldest unread byte arrived, or 0 if that is not known.
    pub arrived_at: Cell<u64>,
    pub last_arrived_at: Cell<u64>,
    /// For TCP, the sequence number of that byte. For UDP, the number of unread datagrams.
    pub unread: Cell<u32>,
    /// The bytes that have been read and written, in a stream that has no sequence numbers.
    pub positions: [Cell<u32>; 2],
    /// For reads and for writes that move several messages: a hash of the call, and the next message.
    pub messages: [Cell<[u16; 2]>; 2],
    /// When the path of a Unix socket was last sent.
    pub named_at: Cell<u64>,
    /// The flags of the shutdowns that have been sent.
    pub shut: Cell<u8>,
    /// A record was lost, and none has been sent since.
    pub lost: Flag,
    /// It came from `accept`, though its listener has no backlog to show that.
    pub is_accepted: Flag,
    /// It carries HTTP/1 or TLS, whose long calls seldom hold more than a body.
    pub is_bulk: Flag,
}

/// What has come to a socket since a thread of the scope last read it, for the class `async`.
#[repr(C)]
pub struct Unread {
    /// When the first byte arrived, or 0 if none has.
    pub since: Cell<u64>,
    pub sender: Cell<ThreadKey>,
    /// There has been such a read, and it did not find the socket empty.
    pub is_unawaited: Flag,
}
