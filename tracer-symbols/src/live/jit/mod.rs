//! Names JIT-compiled code, from the `/tmp/perf-PID.map` files that runtimes write for perf.
//!
//! `file` finds a process's map and reads what was appended, `map` parses the lines, and [`PerfMaps`]
//! keeps one map for each process, within limits. Nothing here knows which runtime wrote a map.

mod file;
pub(crate) mod map;

use std::collections::hash_map::Entry;

use crossbeam_channel::Receiver;
use file::PerfMapFile;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::address::Address;
use crate::untrusted::{JobResult, Pid, Worker};
use tracer_format::schema::{Name, Nanos, ProcessId};

/// Past either limit, the least recently used maps are dropped. A live process's map is read again
/// if it is needed.
const MAX_PROCESSES: usize = 256;
const MAX_BYTES: usize = 128 << 20;

/// The perf map of one process.
#[derive(Default)]
struct FollowedMap {
    file: Option<PerfMapFile>,
    /// A read that timed out owns `file`, and returns it through this channel.
    late: Option<Receiver<Option<PerfMapFile>>>,
    read_at: Nanos,
}

pub(crate) struct PerfMaps {
    followed: FxHashMap<ProcessId, FollowedMap>,
    now: fn() -> u64,
}

impl PerfMaps {
    pub(crate) fn new(now: fn() -> u64) -> Self {
        Self { followed: FxHashMap::default(), now }
    }

    pub(crate) fn follow(&mut self, worker: &mut Worker, process: ProcessId, pid: Pid) {
        if let Entry::Vacant(entry) = self.followed.entry(process) {
            entry.insert(FollowedMap::default()).accept(worker.run(move || PerfMapFile::of(pid)));
            self.trim(process);
        }
    }

    /// Drops the maps of all other processes, and closes their directories.
    pub(crate) fn keep_only(&mut self, worker: &mut Worker, live: &FxHashSet<ProcessId>) {
        let ended = Vec::from_iter(self.followed.extract_if(|process, _| !live.contains(process)));
        if !ended.is_empty() {
            // Closing the last reference to a mount unmounts it, which can block.
            worker.run_or_drop(move || drop(ended));
        }
    }

    /// Names the function at `address`. The map is read again first, unless it was last read after
    /// `ts`.
    pub(crate) fn function(
        &mut self,
        worker: &mut Worker,
        process: ProcessId,
        address: Address,
        ts: Nanos,
    ) -> Option<Name> {
        let followed = self.followed.get_mut(&process)?;
        if let Some(Ok(file)) = followed.late.as_ref().map(Receiver::try_recv) {
            (followed.file, followed.late) = (file, None);
        }
        if let Some(mut file) = followed.file.take_if(|_| followed.read_at <= ts) {
            followed.read_at = (self.now)() as Nanos;
            followed.accept(worker.run(move || {
                // Most processes with generated code write no map.
                let _ = file.refresh();
                Some(file)
            }));
            self.trim(process);
        }
        self.followed.get(&process)?.file.as_ref()?.map.function(address.0)
    }

    fn trim(&mut self, in_use: ProcessId) {
        let bytes =
            |followed: &FollowedMap| followed.file.as_ref().map_or(0, |file| file.map.heap_bytes());
        while self.followed.len() > MAX_PROCESSES
            || self.followed.values().map(bytes).sum::<usize>() > MAX_BYTES
        {
            let others = self.followed.iter().filter(|(process, _)| **process != in_use);
            let Some((&oldest, _)) = others.min_by_key(|(id, other)| (other.read_at, id.0)) else {
                return;
            };
            self.followed.remove(&oldest);
        }
    }
}

impl FollowedMap {
    fn accept(&mut self, answer: JobResult<Option<PerfMapFile>>) {
        match answer {
            JobResult::Done(file) => self.file = file,
            JobResult::Late(late) => self.late = Some(late),
            JobResult::Refused | JobResult::Failed => {}
        }
    }
}
