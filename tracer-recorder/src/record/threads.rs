//! Starts and joins the threads of a recording.

use std::thread::{Builder, JoinHandle};

use anyhow::{Context, Result, anyhow};

use crate::kernel;

/// Starts a named thread, whose priority is `urgency` nice levels above the calling thread's.
pub fn spawn<T: Send + 'static>(
    name: &str,
    urgency: i32,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<JoinHandle<T>> {
    let work = move || {
        kernel::raise_priority(urgency);
        work()
    };
    Builder::new().name(name.into()).spawn(work).context("cannot start a thread")
}

pub fn join<T>(thread: JoinHandle<T>) -> Result<T> {
    thread.join().map_err(|_| anyhow!("a thread of the recorder crashed; this is a bug"))
}
