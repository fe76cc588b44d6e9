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
const MAX_ENTRIES: usize = 16_384;

#[derive(Default)]
pub struct ContainerPids {
    container_of: FxHashMap<Pid, Name>,
    /// By container id, the earliest process seen there that was still alive when the latest one
    /// was noted.
    oldest: HashMap<Name, Pid>,
}

impl ContainerPids {
    pub fn note(&mut self, pid: Pid, container: Option<&Name>) {
        let Some(id) = container else { return drop(self.container_of.remove(&pid)) };
        if self.container_of.len() >= MAX_ENTRIES {
            self.container_of.clear();
        }
        if self.oldest.len() >= MAX_ENTRIES {
            self.oldest.clear();
        }
        self.container_of.insert(pid, id.clone());
        let oldest = self.oldest.entry(id.clone()).or_insert(pid);
        if *oldest != pid && std::fs::read_link(format!("/proc/{}/root", oldest.0)).is_err() {
            *oldest = pid;
        }
    }

    /// Returns a hash of the id of the process's container.
    pub fn container(&self, pid: Pid) -> Option<u64> {
        Some(self.oldest.hasher().hash_one(self.container_of.get(&pid)?))
    }

    /// Returns another process in the same container. Its pid may have been reused by an unrelated
    /// process, so a file that is found through it must be verified.
    pub fn peer_of(&self, pid: Pid) -> Option<Pid> {
        self.oldest.get(self.container_of.get(&pid)?).copied().filter(|&oldest| oldest != pid)
    }
}
