//! Remembers, for each process in a container, another process through which to reach the same
//! files.
//!
//! A short-lived process is gone by the time that its mappings are read, and so is
//! `/proc/PID/root`.

use std::collections::HashMap;
use std::hash::BuildHasher;

use rustc_hash::FxHashMap;

use tracer_format::schema::Name;
use tracer_symbols::untrusted::Pid;

/// With this many entries, a table is emptied and fills again.
const REMEMBERED: usize = 16_384;

#[derive(Default)]
pub struct Residents {
    container_of: FxHashMap<Pid, Name>,
    /// By container id, the earliest process seen there that was still alive when the latest one
    /// was noted.
    eldest: HashMap<Name, Pid>,
}

impl Residents {
    pub fn note(&mut self, pid: Pid, container: Option<&Name>) {
        let Some(id) = container else { return drop(self.container_of.remove(&pid)) };
        if self.container_of.len() >= REMEMBERED {
            self.container_of.clear();
        }
        if self.eldest.len() >= REMEMBERED {
            self.eldest.clear();
        }
        self.container_of.insert(pid, id.clone());
        let eldest = self.eldest.entry(id.clone()).or_insert(pid);
        if *eldest != pid && std::fs::read_link(format!("/proc/{}/root", eldest.0)).is_err() {
            *eldest = pid;
        }
    }

    /// Returns a hash of the id of the process's container.
    pub fn container(&self, pid: Pid) -> Option<u64> {
        Some(self.eldest.hasher().hash_one(self.container_of.get(&pid)?))
    }

    /// Returns another process in the same container. Its pid may have been reused by an unrelated
    /// process, so a file that is found through it must be verified.
    pub fn beside(&self, pid: Pid) -> Option<Pid> {
        self.eldest.get(self.container_of.get(&pid)?).copied().filter(|&eldest| eldest != pid)
    }
}
