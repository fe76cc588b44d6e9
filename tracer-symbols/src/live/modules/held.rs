//! Holds on to the files of programs that have just started, until their mappings are looked at.
//!
//! The records of a mapping can wait for tens of milliseconds, as while a large table is read. By
//! then a short program can have ended and been deleted.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rustix::process::{Resource, getrlimit};

use crate::live::clock;
use crate::untrusted::{Pid, UnopenedFile};
use tracer_format::schema::Nanos;

/// Past this many files, or a sixteenth of `RLIMIT_NOFILE`, the oldest is let go.
const MAX_HELD: u64 = 256;

pub(super) struct HeldProgram {
    pid: Pid,
    since: Nanos,
    file: Arc<UnopenedFile>,
}

/// The files, oldest first. A clone shares them with another thread.
#[derive(Clone, Default)]
pub struct HeldPrograms(Arc<Mutex<VecDeque<HeldProgram>>>);

impl HeldPrograms {
    /// Holds the file that the process runs, if it still does. This can block.
    pub fn hold(&self, pid: Pid) {
        let Ok(file) = UnopenedFile::at(format!("/proc/{}/exe", pid.0)) else { return };
        let limit = getrlimit(Resource::Nofile).current.map_or(MAX_HELD, |limit| limit / 16);
        let mut held = self.lock();
        held.push_back(HeldProgram { pid, since: clock::now() as Nanos, file: Arc::new(file) });
        let oldest = (held.len() as u64 > limit.min(MAX_HELD)).then(|| held.pop_front());
        // Closing a file can block, so the lock is released first.
        drop(held);
        drop(oldest);
    }

    pub(super) fn of(&self, pid: Pid) -> Vec<Arc<UnopenedFile>> {
        self.lock().iter().filter(|it| it.pid == pid).map(|it| it.file.clone()).collect()
    }

    /// Takes the files of the programs that started before `ts`.
    pub(super) fn take_before(&self, ts: Nanos) -> Vec<HeldProgram> {
        let mut held = self.lock();
        let count = held.partition_point(|it| it.since < ts);
        held.drain(..count).collect()
    }

    fn lock(&self) -> MutexGuard<'_, VecDeque<HeldProgram>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
