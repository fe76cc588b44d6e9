//! Keeps the perf maps that are in use up to date, and within limits.

use crossbeam_channel::Receiver;
use rustc_hash::{FxHashMap, FxHashSet};

use super::file::PerfMapFile;
use super::map::PerfMap;
use super::writer::Writer;
use crate::untrusted::{JobResult, Worker};
use tracer_format::schema::Nanos;

/// Past either limit, the least recently used maps are dropped. A live process's map is read again
/// if it is needed.
const MAX_PROCESSES: usize = 256;
const MAX_BYTES: usize = 128 << 20;

/// The perf map of one process.
struct FollowedMap {
    file: Option<PerfMapFile>,
    /// A read that timed out owns `file`, and returns it through this channel.
    late: Option<Receiver<PerfMapFile>>,
    read_at: Nanos,
}

pub(super) struct Cache {
    followed: FxHashMap<Writer, FollowedMap>,
    now: fn() -> u64,
}

impl Cache {
    pub(super) fn new(now: fn() -> u64) -> Self {
        Self { followed: FxHashMap::default(), now }
    }

    pub(super) fn has(&self, writer: Writer) -> bool {
        self.followed.contains_key(&writer)
    }

    /// Adds a writer's map, unless it is known already.
    pub(super) fn add(&mut self, writer: Writer, file: Option<PerfMapFile>) {
        self.followed.entry(writer).or_insert(FollowedMap { file, late: None, read_at: 0 });
        self.trim(writer);
    }

    pub(super) fn keep_only(&mut self, worker: &mut Worker, needed: &FxHashSet<Writer>) {
        let ended = Vec::from_iter(self.followed.extract_if(|writer, _| !needed.contains(writer)));
        if !ended.is_empty() {
            // Closing the last reference to a mount unmounts it, which can block.
            worker.run_or_drop(move || drop(ended));
        }
    }

    /// Returns the writer's map. It is read again first, unless it was last read after `ts`.
    pub(super) fn map(
        &mut self,
        worker: &mut Worker,
        writer: Writer,
        ts: Nanos,
    ) -> Option<&PerfMap> {
        let followed = self.followed.get_mut(&writer)?;
        if let Some(Ok(file)) = followed.late.as_ref().map(Receiver::try_recv) {
            (followed.file, followed.late) = (Some(file), None);
        }
        if let Some(mut file) = followed.file.take_if(|_| followed.read_at <= ts) {
            followed.read_at = (self.now)() as Nanos;
            let refresh = move || {
                // Most processes with generated code write no map.
                let _ = file.refresh();
                file
            };
            match worker.run(refresh) {
                JobResult::Done(file) => followed.file = Some(file),
                JobResult::Late(late) => followed.late = Some(late),
                JobResult::Refused | JobResult::Failed => {}
            }
            self.trim(writer);
        }
        Some(&self.followed.get(&writer)?.file.as_ref()?.map)
    }

    fn trim(&mut self, in_use: Writer) {
        let bytes =
            |followed: &FollowedMap| followed.file.as_ref().map_or(0, |file| file.map.heap_bytes());
        while self.followed.len() > MAX_PROCESSES
            || self.followed.values().map(bytes).sum::<usize>() > MAX_BYTES
        {
            let others = self.followed.iter().filter(|(writer, _)| **writer != in_use);
            let oldest = others.min_by_key(|(writer, other)| (other.read_at, writer.started));
            let Some((&oldest, _)) = oldest else { return };
            self.followed.remove(&oldest);
        }
    }
}
