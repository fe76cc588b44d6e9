//! The records of the probes in OpenSSL, which show the plaintext of TLS connections.

use bytemuck::{Pod, Zeroable};

use crate::records::ThreadKey;

/// The most bytes that follow one [`SslCall`].
pub const PIECE: usize = 2048;

/// What a probed function does. A site's cookie has one in place of its row of arguments.
pub mod operation {
    pub const READ: u8 = 0;
    pub const WRITE: u8 = 1;
    pub const FREE: u8 = 2;
    /// The bits that hold one of the above. The others hold the index of the argument through which
    /// the function gives its count of bytes, or 0 if it returns that.
    pub const MASK: u8 = 0xf;
    pub const COUNT_SHIFT: u8 = 4;
}

/// A call of OpenSSL has returned. The record is followed by all or part of its plaintext.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct SslCall {
    pub ts: u64,
    pub kind: u8,
    /// One of [`operation`].
    pub operation: u8,
    /// Any of the constants below.
    pub flags: u8,
    /// This number changes whenever the file's probes are removed and placed again.
    pub placement: u8,
    pub key: ThreadKey,
    /// The address of the `SSL`.
    pub ssl: u64,
    pub entered_at: u64,
    /// How many bytes the call moved, in all of its records.
    pub len: u32,
    /// So many bytes, which were not copied, come before those that follow the record.
    pub skipped: u32,
}

impl SslCall {
    /// This is the call's first record.
    pub const FIRST: u8 = 1;
    pub const LAST: u8 = 2;
    /// A callback has called OpenSSL meanwhile, so the thread's socket calls may be of another `SSL`.
    pub const NESTED: u8 = 4;
    /// The read filled its buffer, and so may have left part of a TLS record.
    pub const FILLED: u8 = 8;

    pub const fn has(&self, flag: u8) -> bool {
        self.flags & flag != 0
    }
}
