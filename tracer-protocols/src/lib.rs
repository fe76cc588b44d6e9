//! Finds the requests in the bytes that one end of a socket sends and receives: where each begins
//! and ends, its name and its status.
//!
//! A [`Connection`] is fed [`Chunk`]s, and answers with [`Event`]s. No event holds a header, a body,
//! a query string or a literal. This crate does no I/O, and knows nothing of threads or of how bytes
//! are captured.
//!
//! A connection begins as `unknown`, which times turns until it recognizes a protocol. A `session`
//! then drives that protocol's parser, and finds the way back after a hole or a loss. Parsers read
//! through `wire`, take their names from `names`, and make events through `reporter`.

mod connection;
mod dns;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod http;
mod interface;
mod mysql;
mod names;
#[cfg(any(test, fuzzing))]
mod observer;
mod pairing;
mod party;
mod postgres;
mod queue;
mod redis;
mod reporter;
mod session;
mod statements;
#[cfg(test)]
mod tests;
mod unknown;
mod wire;

pub use connection::Connection;
pub use interface::*;
pub use names::Names;
