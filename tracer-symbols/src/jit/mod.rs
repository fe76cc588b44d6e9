//! Names for generated code, from the maps that JITs write for perf.

mod file;
pub(super) mod map;

use std::collections::hash_map::Entry;

use crossbeam_channel::Receiver;
use file::MapFile;
use rustc_hash::{FxHashMap, FxHashSet};

use super::Address;
use crate::untrusted::{Answer, Pid, Worker};
use tracer_format::schema::{Name, Nanos, ProcessId};

/// Past either, the least recently used maps go. That of a live process is read again if needed.
const MAX_PROCESSES: usize = 256;
const MAX_BYTES: usize = 128 << 20;

#[derive(Default)]
struct Followed {
    file: Option<MapFile>,
    /// Where `file` is while a slow read has it.
    late: Option<Receiver<Option<MapFile>>>,
    read_at: Nanos,
}

pub struct Jits {
    followed: FxHashMap<ProcessId, Followed>,
    now: fn() -> u64,
}

impl Jits {
    pub fn new(now: fn() -> u64) -> Self {
        Self { followed: FxHashMap::default(), now }
    }

    pub fn follow(&mut self, worker: &mut Worker, process: ProcessId, pid: Pid) {
        if let Entry::Vacant(entry) = self.followed.entry(process) {
            entry.insert(Followed::default()).take(worker.run(move || MapFile::of(pid)));
            self.trim(process);
        }
    }

    /// Lets go of the directories of all other processes.
    pub fn keep_only(&mut self, worker: &mut Worker, living: &FxHashSet<ProcessId>) {
        let ended =
            Vec::from_iter(self.followed.extract_if(|process, _| !living.contains(process)));
        if !ended.is_empty() {
            // The last reference to a mount does the unmounting.
            worker.now(move || drop(ended));
        }
    }

    /// By the map as it is no earlier than `ts`.
    pub fn function(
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
            followed.take(worker.run(move || {
                // Most processes with generated code write no map.
                let _ = file.refresh();
                Some(file)
            }));
            self.trim(process);
        }
        self.followed.get(&process)?.file.as_ref()?.map.function(address.0)
    }

    fn trim(&mut self, in_use: ProcessId) {
        let bytes = |followed: &Followed| followed.file.as_ref().map_or(0, |file| file.map.bytes());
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

impl Followed {
    fn take(&mut self, answer: Answer<Option<MapFile>>) {
        match answer {
            Answer::Done(file) => self.file = file,
            Answer::Late(late) => self.late = Some(late),
            Answer::Refused | Answer::Failed => {}
        }
    }
}
