//! Finds a subject to explain: a request, a call, an interval of a thread or of an async task, a moment or the launched command.
//!
//! Each file reads the tables that it needs, and returns a [`Subject`]: a time range and the thread
//! in which the critical path ends. This module knows nothing of paths or stalls.

mod async_tasks;
mod calls;
mod interval;
mod moments;
mod ranking;
mod request_catalog;
mod requests;
mod threads;

pub use self::interval::Subject;
pub use self::ranking::Ranked;
pub use self::request_catalog::RequestCatalog;
