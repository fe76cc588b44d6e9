//! The state of a thread that has called OpenSSL. It begins as zeros.

use tracer_common::openssl::{PIECE, SslCall};

/// Callbacks can call OpenSSL again, and so many calls of a thread are followed.
pub const MAX_SSL_CALLS: usize = 4;

#[repr(C)]
pub struct SslThread {
    /// The calls that have not been seen to end, outermost first.
    pub calls: [OpenSslCall; MAX_SSL_CALLS],
    pub depth: usize,
    /// The time up to which the budget for long calls is spent.
    pub copied_until: u64,
    /// Where the rest of the plaintext is, how long it is, and how much of it is to be copied.
    pub address: u64,
    pub left: u64,
    pub to_copy: u64,
    pub record: SslCall,
    pub bytes: [u8; PIECE],
}

#[repr(C)]
pub struct OpenSslCall {
    pub sp: u64,
    pub ssl: u64,
    pub buffer: u64,
    /// Where the function puts its count of bytes, or 0 if it returns that.
    pub count: u64,
    pub entered_at: u64,
    pub capacity: u32,
    /// The id of the file's probes, which changes whenever they are placed again.
    pub function: u16,
    pub operation: u8,
    pub flags: u8,
}
