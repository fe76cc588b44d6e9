//! Names JIT-compiled code, from the `/tmp/perf-PID.map` files that runtimes write for perf.
//!
//! `file` finds a process's map and reads what was appended, `map` parses the lines, and `cache`
//! keeps one map for each `writer`, within limits. [`PerfMaps`] knows whose maps name a process's
//! code: its own, and for a fork those of its ancestors. Nothing here knows which runtime wrote a
//! map.

mod cache;
mod file;
pub(crate) mod map;
mod writer;

use cache::Cache;
use crossbeam_channel::Receiver;
use file::PerfMapFile;
use rustc_hash::{FxHashMap, FxHashSet};
use writer::{MAX_ANCESTORS, Writer};

use crate::address::Address;
use crate::untrusted::{JobResult, Pid, Worker};
use tracer_format::schema::{Name, Nanos, ProcessId};

/// With this many verdicts on inherited functions, all are forgotten.
const MAX_VERDICTS: usize = 1 << 16;

/// A process and then its ancestors, each with its map if that can be read.
type Found = Vec<(Writer, Option<PerfMapFile>)>;

/// The writers of the maps that name one process's code.
#[derive(Default)]
struct Lineage {
    /// This is set once the process has been looked up in `/proc`.
    pid: Option<Pid>,
    own: Option<Writer>,
    /// The nearest is first.
    ancestors: Vec<Writer>,
    /// The channel on which a look-up that timed out will deliver.
    late: Option<Receiver<Found>>,
}

pub(crate) struct PerfMaps {
    lineages: FxHashMap<ProcessId, Lineage>,
    cache: Cache,
    /// Whether a fork has the function that an ancestor's map has at this start address.
    verdicts: FxHashMap<(ProcessId, Writer, u64), bool>,
}

impl PerfMaps {
    pub(crate) fn new(now: fn() -> u64) -> Self {
        let lineages = FxHashMap::default();
        Self { lineages, cache: Cache::new(now), verdicts: FxHashMap::default() }
    }

    pub(crate) fn follow(&mut self, worker: &mut Worker, process: ProcessId, pid: Pid) {
        let lineage = self.lineages.entry(process).or_default();
        let was_evicted = lineage.own.is_some_and(|own| !self.cache.has(own));
        let found = if lineage.pid.replace(pid).is_none() || was_evicted {
            lineage.own = None;
            let with_map = |writer| (writer, PerfMapFile::of(writer));
            match worker
                .run(move || Writer::with_ancestors(pid).into_iter().map(with_map).collect())
            {
                JobResult::Done(found) => Some(found),
                JobResult::Late(late) => return lineage.late = Some(late),
                JobResult::Refused | JobResult::Failed => None,
            }
        } else {
            lineage.late.as_ref().and_then(|late| late.try_recv().ok())
        };
        let Some::<Found>(found) = found else { return };
        let mut writers = found.iter().map(|(writer, _)| *writer);
        (lineage.own, lineage.late) = (writers.next(), None);
        if lineage.ancestors.is_empty() {
            lineage.ancestors.extend(writers);
        }
        for (writer, file) in found {
            self.cache.add(writer, file);
        }
    }

    /// Notes that `fork` has the code of `parent`, which is followed. This outlasts the parent,
    /// whereas `/proc` would then show another.
    pub(crate) fn inherit(&mut self, fork: ProcessId, parent: ProcessId) {
        let Some(parent) = self.lineages.get(&parent) else { return };
        let ancestors = parent.own.iter().chain(&parent.ancestors).copied();
        // The first of a long line is the likeliest to have generated the code.
        let mut ancestors = Vec::from_iter(ancestors);
        ancestors.drain(..ancestors.len().saturating_sub(MAX_ANCESTORS));
        self.lineages.insert(fork, Lineage { ancestors, ..Lineage::default() });
    }

    /// Notes that the process has called exec, and so has no code from its ancestors any more.
    pub(crate) fn disinherit(&mut self, process: ProcessId) {
        self.lineages.remove(&process);
    }

    /// Drops the maps that no `live` process needs, and closes their directories.
    pub(crate) fn keep_only(&mut self, worker: &mut Worker, live: &FxHashSet<ProcessId>) {
        self.lineages.retain(|process, _| live.contains(process));
        self.verdicts.retain(|(process, ..), _| live.contains(process));
        let needed = self.lineages.values().flat_map(|it| it.own.iter().chain(&it.ancestors));
        self.cache.keep_only(worker, &needed.copied().collect());
    }

    /// Names the function that a followed process had at `address` at the time `ts`.
    pub(crate) fn function(
        &mut self,
        worker: &mut Worker,
        process: ProcessId,
        Address(address): Address,
        ts: Nanos,
    ) -> Option<Name> {
        let lineage = self.lineages.get(&process)?;
        let own = lineage.own.and_then(|own| self.cache.map(worker, own, ts)?.function(address));
        if own.is_some() {
            return own;
        }
        let fork = lineage.pid?;
        for &ancestor in &lineage.ancestors {
            let map = self.cache.map(worker, ancestor, ts);
            let Some(function) = map.and_then(|map| map.find(address)) else { continue };
            // A map has no times, so nothing tells which of two functions was there at the fork.
            if function.has_replaced {
                return None;
            }
            if self.verdicts.len() >= MAX_VERDICTS {
                self.verdicts.clear();
            }
            let map::Function { start, end, .. } = *function;
            let is_shared = self.verdicts.entry((process, ancestor, start)).or_insert_with(|| {
                worker.run_or_drop(move || ancestor.differs_from(fork, start, end)) == Some(false)
            });
            return is_shared.then(|| function.name.clone());
        }
        None
    }
}
