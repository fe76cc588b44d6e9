//! Lets `tracer ctl` control a running recorder, through a Unix socket in the trace's directory.
//!
//! A connection carries one request and its answer, each a line of JSON (`protocol`). The `client`
//! sends it, the `server` checks who is asking, and the `handler` carries it out by sending
//! commands to the capture loop. Nothing here touches the kernel's rings or the model.

mod client;
mod handler;
mod protocol;
mod server;

pub use client::ask;
pub use protocol::{Answer, MAX_MARK, Request, Status};
pub(super) use server::Server;
