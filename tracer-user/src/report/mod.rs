//! `tracer report`: a summary of a trace, one view in full, or a web page.
//!
//! `command` passes the flags to a function of `tracer_analysis::report`, and serializes its rows as
//! JSON or CSV. The other files only lay those rows out as text tables, which the page in `html`
//! uses too. Nothing here decides which rows there are, or their order.

mod async_waits;
mod binaries;
pub mod calls;
mod command;
mod containers;
mod counters;
mod disks;
mod events;
mod findings;
mod functions;
mod html;
mod labels;
mod locks;
mod overview;
pub mod requests;
mod summary;
#[cfg(test)]
mod tests;
mod tree;
mod unusual;
mod usage;
mod waits;

pub use self::command::{Args, run};
