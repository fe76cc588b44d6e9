//! The cache of the modules seen so far, which stays within limits on descriptors and memory.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use crossbeam_channel::Receiver;
use rustc_hash::FxHashMap;
use rustix::process::{Resource, getrlimit};

use super::code_tables::CodeTables;
use super::held::HeldPrograms;
use super::locate::{Located, Missing};
use super::module::{self, Module, ModuleId, ModuleInfo, Outcome, RegionKind};
use super::open_binary::FileVersion;
use super::unmapped::UnmappedFile;
use crate::live::clock;
use crate::live::mapping::{FileIdentity, MappingProcess, Region};
use crate::untrusted::{JobResult, Pid, Worker};
use tracer_format::schema::{Name, Nanos};

/// When a limit is passed, the least recently used quarter is evicted.
pub(crate) struct Limits {
    /// The maximum number of open files, further capped at a quarter of `RLIMIT_NOFILE`. A file
    /// that was closed is found again when it is needed.
    pub files: usize,
    /// The maximum size of all symbol and unwind tables. A table that was dropped is read again
    /// when it is needed.
    pub table_bytes: usize,
    /// The maximum number of modules. Those of exited processes are evicted first, and an evicted
    /// module is named `[unknown]`.
    pub modules: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self { files: 2048, table_bytes: 256 << 20, modules: 16_384 }
    }
}

/// The files that have been checked, by path, device and inode. Other users choose these keys, so
/// the map uses the seeded hasher.
pub(crate) type KnownFiles = HashMap<(PathBuf, RegionKind, [u64; 3]), KnownFile>;

#[derive(Clone, Copy)]
pub(crate) struct KnownFile {
    pub identity: FileIdentity,
    pub module: ModuleId,
    /// The file had that module's content at this time.
    pub checked_at: Nanos,
}

pub(crate) struct Modules {
    pub worker: Worker,
    pub held: HeldPrograms,
    pub(super) limits: Limits,
    pub(super) known_files: KnownFiles,
    /// The modules by path and content. Other users choose these keys, so the map uses the seeded
    /// hasher.
    pub(super) ids: HashMap<(Name, FileVersion), ModuleId>,
    pub(super) modules: FxHashMap<ModuleId, Module>,
    /// The channel on which a check for unmapped files will deliver, if it timed out.
    pub(super) late_unmapped: Option<Receiver<Vec<UnmappedFile>>>,
    /// Each use of a module increments this counter. It orders modules for eviction, and gives new
    /// ones their ids.
    pub(super) use_counter: u64,
    files: usize,
    table_bytes: usize,
}

impl Modules {
    pub(crate) fn new(worker: Worker, limits: Limits) -> Self {
        let (known_files, ids, modules, late_unmapped, use_counter, files, table_bytes) =
            Default::default();
        Self {
            worker,
            held: HeldPrograms::default(),
            limits,
            known_files,
            ids,
            modules,
            late_unmapped,
            use_counter,
            files,
            table_bytes,
        }
    }

    /// Returns the numbers of open files, of bytes in tables and of modules, counted from scratch.
    #[cfg(test)]
    pub(crate) fn usage(&self) -> (usize, usize, usize) {
        (
            self.modules.values().filter(|module| module.binary.is_some()).count(),
            self.modules.values().map(Module::heap_bytes).sum(),
            self.modules.len().max(self.ids.len()).max(self.known_files.len()),
        )
    }

    /// Adds a module whose file has not been looked for yet.
    pub(super) fn add(&mut self, mapper: MappingProcess, region: &Region) -> ModuleId {
        if self.modules.len() >= self.limits.modules {
            self.forget_oldest();
        }
        self.use_counter += 1;
        self.modules
            .insert(ModuleId(self.use_counter), Module::new(mapper, region, self.use_counter));
        ModuleId(self.use_counter)
    }

    /// Returns the module's path, and its build id if that is certain for this mapping.
    pub(crate) fn describe(&self, id: ModuleId, mapper: MappingProcess) -> ModuleInfo {
        let Some(module) = self.modules.get(&id) else {
            return ModuleInfo { path: "[unknown]".into(), build_id: None };
        };
        // Within one tick, a file can be run and then rewritten without its time changing.
        let is_fresh = module.changed.is_some_and(|ts| mapper.ts < ts + clock::file_tick());
        let is_doubtful = is_fresh && !is_alive(mapper.pid);
        ModuleInfo {
            build_id: if is_doubtful { None } else { module.info.build_id.clone() },
            ..module.info.clone()
        }
    }

    pub(crate) fn build_id(&self, id: ModuleId) -> Option<Name> {
        self.modules.get(&id)?.info.build_id.clone()
    }

    pub(crate) fn in_doubt_until(&self, id: ModuleId) -> Option<Nanos> {
        self.modules.get(&id).filter(|module| module.content.is_none())?.in_doubt_until
    }

    /// Returns the module's tables, which are read when they are first needed.
    pub(crate) fn tables(&mut self, id: ModuleId) -> Option<&CodeTables> {
        self.use_counter += 1;
        self.modules.get_mut(&id)?.last_used = self.use_counter;
        if !self.is_busy(id) && self.modules.get(&id)?.tables.is_none() {
            let module = self.modules.get(&id)?;
            if module.binary.is_none() && !module.search_failed {
                let located = self.search(id)?;
                self.keep_open(id, located);
            }
            let job = self.modules.get(&id)?.read_job()?;
            let outcome = self.run_job(id, job)?;
            self.accept(id, outcome);
        }
        self.modules.get(&id)?.tables.as_ref()?.as_deref()
    }

    /// Runs a job on the module's file. Returns `None` if it times out, and no other job touches
    /// that file until it has ended.
    pub(super) fn run_job(
        &mut self,
        id: ModuleId,
        job: impl FnOnce() -> Outcome + Send + 'static,
    ) -> Option<Outcome> {
        match self.worker.run(job) {
            JobResult::Done(outcome) => return Some(outcome),
            JobResult::Late(late) => self.modules.get_mut(&id)?.late = Some(late),
            JobResult::Refused => self.modules.get_mut(&id)?.search_failed = false,
            JobResult::Failed => self.modules.get_mut(&id)?.tables = Some(None),
        }
        None
    }

    /// Returns whether a job that timed out is still running on the module's file. If the job has
    /// ended, its outcome is applied.
    pub(super) fn is_busy(&mut self, id: ModuleId) -> bool {
        let Some(module) = self.modules.get_mut(&id) else { return false };
        let Some(late) = &module.late else { return false };
        let Ok(outcome) = late.try_recv() else { return true };
        module.late = None;
        self.accept(id, outcome);
        false
    }

    fn accept(&mut self, id: ModuleId, outcome: Outcome) {
        match outcome {
            Outcome::Searched(Ok(located)) => drop(self.keep_open(id, located)),
            Outcome::Searched(Err(_)) | Outcome::Intact(true) => {}
            Outcome::Intact(false) => self.close(id),
            Outcome::Read(tables) => {
                let Some(module) = self.modules.get_mut(&id) else { return };
                module.tables = Some(tables);
                self.table_bytes += module.heap_bytes();
                if self.table_bytes > self.limits.table_bytes {
                    self.drop_oldest_tables(id);
                }
            }
        }
    }

    /// Looks for the module's file. If descriptors run out, it closes some files and tries once
    /// more.
    pub(super) fn search(&mut self, id: ModuleId) -> Option<Located> {
        for _ in 0..2 {
            let module = self.modules.get_mut(&id)?;
            module.search_failed = true;
            let job = module.search_job(self.held.clone())?;
            match self.run_job(id, job)? {
                Outcome::Searched(Ok(located)) => return Some(located),
                Outcome::Searched(Err(Missing::NoDescriptors)) => {
                    self.modules.get_mut(&id)?.search_failed = false;
                    // A search needs up to four descriptors at once.
                    self.close_oldest((self.files / 4).max(4));
                }
                Outcome::Searched(Err(Missing::InDoubtUntil(ts))) => {
                    self.modules.get_mut(&id)?.in_doubt_until = Some(ts);
                    return None;
                }
                _ => return None,
            }
        }
        None
    }

    /// Keeps the file open for the module, in place of any other. Returns false if the file's
    /// content is not the module's.
    pub(super) fn keep_open(&mut self, id: ModuleId, located: Located) -> bool {
        let content = located.binary.version.content();
        let fits = |module: &Module| module.content.as_ref().is_none_or(|it| *it == content);
        if !self.modules.get(&id).is_some_and(fits) {
            return false;
        }
        self.close(id);
        let allowed =
            getrlimit(Resource::Nofile).current.map_or(usize::MAX, |limit| (limit / 4) as usize);
        if self.files >= self.limits.files.min(allowed) {
            self.close_oldest(self.files.div_ceil(4));
        }
        let Some(module) = self.modules.get_mut(&id) else { return false };
        if let (None, Some(path)) = (&module.content, located.seen_path) {
            (module.info.path, module.seen_path) = (module::name(&path), Some(path));
        }
        self.ids.entry((module.info.path.clone(), content.clone())).or_insert(id);
        module.info.build_id = content.build_id.as_deref().map(|id| hex::encode(id).into());
        (module.content, module.changed) = (Some(content), located.changed);
        module.may_have_snapshots |= located.may_have_snapshots;
        (module.binary, module.search_failed) = (Some(Arc::new(located.binary)), false);
        self.files += 1;
        true
    }

    pub(super) fn close(&mut self, id: ModuleId) {
        let Some(module) = self.modules.get_mut(&id) else { return };
        module.unused_since = None;
        if let Some(binary) = module.binary.take() {
            self.files -= 1;
            // Closing a file can block too, on a network or FUSE file system.
            self.worker.run_or_drop(move || drop(binary));
        }
    }

    /// Returns the modules that `rank` accepts, ordered by rank and then least recently used first.
    fn oldest<R: Ord>(
        &self,
        rank: fn(&Module) -> Option<R>,
    ) -> impl Iterator<Item = ModuleId> + use<R> {
        let ranked = self
            .modules
            .iter()
            .filter_map(|(id, module)| Some((rank(module)?, module.last_used, id.0)));
        let mut ranked: Vec<_> = ranked.collect();
        ranked.sort_unstable();
        ranked.into_iter().map(|(_, _, id)| ModuleId(id))
    }

    fn close_oldest(&mut self, count: usize) {
        for id in self.oldest(|module| module.binary.as_ref().map(|_| ())).take(count) {
            self.close(id);
        }
    }

    fn drop_oldest_tables(&mut self, in_use: ModuleId) {
        for id in self.oldest(|module| module.tables.as_ref().map(|_| ())) {
            if self.table_bytes <= self.limits.table_bytes / 4 * 3 {
                break;
            }
            if id != in_use
                && let Some(module) = self.modules.get_mut(&id)
            {
                self.table_bytes -= module.heap_bytes();
                module.tables = None;
            }
        }
    }

    fn forget_oldest(&mut self) {
        for id in self
            .oldest(|module| Some(is_alive(module.mapper.pid)))
            .take(self.modules.len().div_ceil(4))
        {
            self.close(id);
            self.table_bytes -= self.modules.remove(&id).map_or(0, |module| module.heap_bytes());
        }
        self.ids.retain(|_, id| self.modules.contains_key(id));
    }
}

fn is_alive(pid: Pid) -> bool {
    let pid = i32::try_from(pid.0).ok().and_then(rustix::process::Pid::from_raw);
    pid.is_some_and(|pid| rustix::process::test_kill_process(pid) != Err(rustix::io::Errno::SRCH))
}
