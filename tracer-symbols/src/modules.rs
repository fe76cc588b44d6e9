//! The modules seen so far, within limits on descriptors and memory.

use std::collections::HashMap;
use std::sync::Arc;

use crossbeam_channel::Receiver;
use rustc_hash::FxHashMap;
use rustix::process::{Resource, getrlimit};

use super::binary::Version;
use super::contents::Contents;
use super::identify::Files;
use super::locate::{Located, Missing};
use super::module::{Module, ModuleInfo, Outcome};
use super::release::Finding;
use super::{MappingProcess, Region};
use crate::clock;
use crate::untrusted::{Answer, Pid, Worker};
use tracer_format::schema::Name;

/// One content of one file at one path, or a kind of region without a file. Never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ModuleId(pub u64);

/// Past a limit, the least recently used quarter goes.
pub struct Limits {
    /// Open files, and never more than a quarter of `RLIMIT_NOFILE`. A closed one is found again.
    pub files: usize,
    /// Symbol and unwind tables. A dropped one is read again.
    pub table_bytes: usize,
    /// Modules, of which those of dead processes go first. A forgotten one is `[unknown]`.
    pub modules: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self { files: 2048, table_bytes: 256 << 20, modules: 16_384 }
    }
}

pub struct Modules {
    pub worker: Worker,
    pub(super) limits: Limits,
    pub(super) known_files: Files,
    /// By path and content. Other users choose these keys, so the hash is the seeded one.
    pub(super) ids: HashMap<(Name, Version), ModuleId>,
    pub(super) modules: FxHashMap<ModuleId, Module>,
    /// A look at the open files that was too slow to wait for.
    pub(super) late_findings: Option<Receiver<Vec<Finding>>>,
    pub(super) clock: u64,
    files: usize,
    table_bytes: usize,
}

impl Modules {
    pub fn new(worker: Worker, limits: Limits) -> Self {
        let (known_files, ids, modules, late_findings, clock, files, table_bytes) =
            Default::default();
        Self { worker, limits, known_files, ids, modules, late_findings, clock, files, table_bytes }
    }

    /// Open files, bytes of tables, and modules, counted afresh.
    #[cfg(test)]
    pub fn usage(&self) -> (usize, usize, usize) {
        (
            self.modules.values().filter(|module| module.binary.is_some()).count(),
            self.modules.values().map(Module::bytes).sum(),
            self.modules.len().max(self.ids.len()).max(self.known_files.len()),
        )
    }

    /// A module whose file has not been looked for.
    pub(super) fn add(&mut self, mapper: MappingProcess, region: &Region) -> ModuleId {
        if self.modules.len() >= self.limits.modules {
            self.forget_oldest();
        }
        self.clock += 1;
        self.modules.insert(ModuleId(self.clock), Module::new(mapper, region, self.clock));
        ModuleId(self.clock)
    }

    /// As far as it is certain for this mapping.
    pub fn describe(&self, id: ModuleId, mapper: MappingProcess) -> ModuleInfo {
        let Some(module) = self.modules.get(&id) else {
            return ModuleInfo { path: "[unknown]".into(), build_id: None };
        };
        // Within one tick, a file can be run and then rewritten without its time changing.
        let is_fresh = module.changed.is_some_and(|ts| mapper.ts < ts + clock::file_tick());
        let is_doubtful = is_fresh && !is_alive(mapper.pid);
        ModuleInfo {
            build_id: module.info.build_id.clone().filter(|_| !is_doubtful),
            ..module.info.clone()
        }
    }

    pub fn build_id(&self, id: ModuleId) -> Option<Name> {
        self.modules.get(&id)?.info.build_id.clone()
    }

    /// Its tables, which are read when they are first needed.
    pub fn contents(&mut self, id: ModuleId) -> Option<&Contents> {
        self.clock += 1;
        self.modules.get_mut(&id)?.used = self.clock;
        if !self.is_busy(id) && self.modules.get(&id)?.contents.is_none() {
            let module = self.modules.get(&id)?;
            if module.binary.is_none() && !module.lost {
                let located = self.search(id)?;
                self.hold(id, located);
            }
            let job = self.modules.get(&id)?.reading()?;
            let outcome = self.ask(id, job)?;
            self.accept(id, outcome);
        }
        self.modules.get(&id)?.contents.as_ref()?.as_deref()
    }

    /// `None` if the job is slow. Nothing more is then asked of the file until it has ended.
    pub(super) fn ask(
        &mut self,
        id: ModuleId,
        job: impl FnOnce() -> Outcome + Send + 'static,
    ) -> Option<Outcome> {
        match self.worker.run(job) {
            Answer::Done(outcome) => return Some(outcome),
            Answer::Late(late) => self.modules.get_mut(&id)?.late = Some(late),
            Answer::Refused => self.modules.get_mut(&id)?.lost = false,
            Answer::Failed => self.modules.get_mut(&id)?.contents = Some(None),
        }
        None
    }

    /// Whether a slow job is still at the file. If it has ended, its outcome is taken in.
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
            Outcome::Searched(Ok(located)) => drop(self.hold(id, located)),
            Outcome::Searched(Err(_)) | Outcome::Intact(true) => {}
            Outcome::Intact(false) => self.close(id),
            Outcome::Read(contents) => {
                let Some(module) = self.modules.get_mut(&id) else { return };
                module.contents = Some(contents);
                self.table_bytes += module.bytes();
                if self.table_bytes > self.limits.table_bytes {
                    self.drop_oldest_tables(id);
                }
            }
        }
    }

    pub(super) fn search(&mut self, id: ModuleId) -> Option<Located> {
        for _ in 0..2 {
            let module = self.modules.get_mut(&id)?;
            module.lost = true;
            let job = module.searching()?;
            match self.ask(id, job)? {
                Outcome::Searched(Ok(located)) => return Some(located),
                Outcome::Searched(Err(Missing::NoDescriptors)) => {
                    self.modules.get_mut(&id)?.lost = false;
                    // A search needs up to four at once.
                    self.close_oldest((self.files / 4).max(4));
                }
                _ => return None,
            }
        }
        None
    }

    /// Keeps the file open in place of any other, unless it has another content than the module.
    pub(super) fn hold(&mut self, id: ModuleId, located: Located) -> bool {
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
        self.ids.entry((module.info.path.clone(), content.clone())).or_insert(id);
        module.info.build_id = content.build_id.as_deref().map(|id| hex::encode(id).into());
        (module.content, module.changed) = (Some(content), located.changed);
        module.may_have_snapshots |= located.may_have_snapshots;
        (module.binary, module.lost) = (Some(Arc::new(located.binary)), false);
        self.files += 1;
        true
    }

    pub(super) fn close(&mut self, id: ModuleId) {
        let Some(module) = self.modules.get_mut(&id) else { return };
        module.unused_since = None;
        if let Some(binary) = module.binary.take() {
            self.files -= 1;
            // Closing a file can wait for its server too.
            self.worker.now(move || drop(binary));
        }
    }

    /// The modules that `rank` accepts: by rank, then least recently used first.
    fn oldest<R: Ord>(
        &self,
        rank: fn(&Module) -> Option<R>,
    ) -> impl Iterator<Item = ModuleId> + use<R> {
        let ranked =
            self.modules.iter().filter_map(|(id, module)| Some((rank(module)?, module.used, id.0)));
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
        for id in self.oldest(|module| module.contents.as_ref().map(|_| ())) {
            if self.table_bytes <= self.limits.table_bytes / 4 * 3 {
                break;
            }
            if let Some(module) = self.modules.get_mut(&id).filter(|_| id != in_use) {
                self.table_bytes -= module.bytes();
                module.contents = None;
            }
        }
    }

    fn forget_oldest(&mut self) {
        for id in self
            .oldest(|module| Some(is_alive(module.mapper.pid)))
            .take(self.modules.len().div_ceil(4))
        {
            self.close(id);
            self.table_bytes -= self.modules.remove(&id).map_or(0, |module| module.bytes());
        }
        self.ids.retain(|_, id| self.modules.contains_key(id));
    }
}

fn is_alive(pid: Pid) -> bool {
    let pid = i32::try_from(pid.0).ok().and_then(rustix::process::Pid::from_raw);
    pid.is_some_and(|pid| rustix::process::test_kill_process(pid) != Err(rustix::io::Errno::SRCH))
}
