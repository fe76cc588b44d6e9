//! The records and settings of the class `requests`: what threads of the scope move through sockets.
//!
//! A socket is known by its cookie, which the kernel never uses twice. So it does not matter which
//! descriptor or which process reaches it.

use bytemuck::{Pod, Zeroable};

use crate::records::ThreadKey;
use crate::seen_task::SeenTask;

/// The most bytes that follow one [`Transfer`]. So many of each call are always copied.
pub const CHUNK: usize = 4096;
/// The most bytes that are copied from the start of one call.
pub const MAX_COPIED: u32 = 64 << 10;
/// So many bytes are copied from the end of a call whose middle is left out.
pub const TAIL: u32 = 64;
/// The size of `sockaddr_un.sun_path`.
pub const MAX_PATH: usize = 108;

/// The kinds of socket.
pub mod transport {
    pub const NONE: u8 = 0;
    pub const TCP: u8 = 1;
    pub const UNIX: u8 = 2;
    pub const UDP: u8 = 3;
    /// Multipath TCP, whose streams have no sequence numbers that the programs can read.
    pub const MPTCP: u8 = 4;
}

/// An address and a port. An IPv4 address is mapped into IPv6.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Endpoint {
    /// The address's bytes, in the order of the network.
    pub address: [u32; 4],
    pub port: u32,
}

/// All or part of what one call read or wrote. The record is followed by the bytes.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Transfer {
    /// When the call returned.
    pub ts: u64,
    pub kind: u8,
    /// Any of the constants below.
    pub flags: u8,
    /// One of [`transport`].
    pub transport: u8,
    pub _pad: u8,
    pub key: ThreadKey,
    pub socket: u64,
    /// Where in its stream the record begins. In TCP that is the sequence number, which both ends
    /// share. Any other stream is counted from the first call that was recorded.
    pub position: u32,
    /// How far the stream of the other direction had got.
    pub reverse: u32,
    /// So many bytes, which were not copied, come before those that follow the record.
    pub skipped: u64,
    /// When a read's first byte arrived, or 0 if that is not known. For a write to a Unix socket, when
    /// bytes arrived that have gone with no record so far, or 0.
    pub arrived_at: u64,
    /// When bytes last arrived.
    pub last_arrived_at: u64,
    /// The other end of a Unix socket, and when bytes last arrived there. Each is 0 if it is not known.
    pub peer: u64,
    pub delivered_at: u64,
    /// The async task that made the call.
    pub task: SeenTask,
    pub local: Endpoint,
    pub remote: Endpoint,
}

impl Transfer {
    /// The call wrote. Otherwise it read.
    pub const SENT: u8 = 1;
    /// The socket came from `accept`.
    pub const ACCEPTED: u8 = 2;
    /// This is the call's last record.
    pub const ENDS_CALL: u8 = 4;
    /// An earlier record of the socket was lost.
    pub const AFTER_LOSS: u8 = 8;
    /// Nothing is left to read in the socket.
    pub const DRAINED: u8 = 16;

    pub const fn has(&self, flag: u8) -> bool {
        self.flags & flag != 0
    }
}

/// No more bytes will pass through a socket, in one direction or both.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Shutdown {
    pub ts: u64,
    pub kind: u8,
    /// Any of the constants below.
    pub flags: u8,
    pub _pad: [u8; 2],
    /// The thread that closed it or found it closed, if one did.
    pub key: ThreadKey,
    pub socket: u64,
    /// How far each stream had got.
    pub sent: u32,
    pub received: u32,
}

impl Shutdown {
    pub const READS: u8 = 1;
    pub const WRITES: u8 = 2;
    pub const BOTH: u8 = Self::READS | Self::WRITES;
    /// The other end had closed, and has refused what was written since.
    pub const REFUSED: u8 = 4;
    /// An earlier record of the socket was lost.
    pub const AFTER_LOSS: u8 = 8;
    /// That stream was broken off, and not ended by its writer.
    pub const READS_ABORTED: u8 = 16;
    pub const WRITES_ABORTED: u8 = 32;
    pub const RESET: u8 = Self::BOTH | Self::READS_ABORTED | Self::WRITES_ABORTED;

    pub const fn has(&self, flag: u8) -> bool {
        self.flags & flag != 0
    }
}

/// Names a Unix socket. The record is followed by the path that its server listens on.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct SocketPath {
    pub ts: u64,
    pub kind: u8,
    pub _pad: [u8; 7],
    pub socket: u64,
}

/// Offsets in the running kernel's structures, in bytes, except that `kernel_bit` is in bits.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct SocketLayout {
    pub socket_sock: u32,
    pub cookie: u32,
    pub family: u32,
    pub kind: u32,
    pub protocol: u32,
    pub state: u32,
    pub flags: u32,
    pub shutdown: u32,
    pub kernel_bit: u32,
    pub backlog: u32,
    pub queue_len: u32,
    pub local_port: u32,
    pub remote_port: u32,
    pub local_v4: u32,
    pub remote_v4: u32,
    /// These two are [`crate::settings::ABSENT`] on a kernel without IPv6.
    pub local_v6: u32,
    pub remote_v6: u32,
    pub tcp_written: u32,
    pub tcp_read: u32,
    pub tcp_arrived: u32,
    /// These are [`crate::settings::ABSENT`] where Unix sockets are a module.
    pub unix_peer: u32,
    pub unix_address: u32,
    pub address_users: u32,
    pub address_len: u32,
    pub address_name: u32,
    pub _pad: u32,
}

const _: () = assert!(size_of::<Transfer>() == 120 && size_of::<Shutdown>() == 32);
