//! Starting and joining the threads of a recording.

use std::thread::{Builder, JoinHandle};

use anyhow::{Context, Result, anyhow};

use crate::kernel;

/// `urgency` is in nice levels above the thread that calls this.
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
