//! Finds the requests in the bytes that one end of a socket sends and receives: where each begins
//! and ends, its name and its status.
//!
//! A [`Connection`] is fed [`Chunk`]s, and answers with [`Event`]s. No event holds a header, a body,
//! a query string or a literal. This crate does no I/O, and knows nothing of threads or of how bytes
//! are captured.

mod connection;
mod interface;
mod names;

pub use connection::Connection;
pub use interface::*;
pub use names::Names;
