//! The modules seen so far, within limits on descriptors and memory.

use std::collections::HashMap;
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use rustix::process::{Resource, getrlimit};

use super::contents::Contents;
use super::locate::{self, Located, Missing};
use super::module::{Module, ModuleInfo, Outcome, Variant};
use super::{FileIdentity, Region, maps};
use crate::foreign::{Answer, Pid, Worker};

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

#[derive(Clone, PartialEq, Eq, Hash)]
struct Key {
    identity: FileIdentity,
    path: OsString,
    variant: Variant,
}

pub struct Modules {
    pub worker: Worker,
    limits: Limits,
    // Other users choose these keys, so the hash is the seeded one.
    ids: HashMap<Key, ModuleId>,
    modules: FxHashMap<ModuleId, Module>,
    clock: u64,
    files: usize,
    table_bytes: usize,
}

impl Modules {
    pub fn new(worker: Worker, limits: Limits) -> Self {
        let (ids, modules) = Default::default();
        Self { worker, limits, ids, modules, clock: 0, files: 0, table_bytes: 0 }
    }

    /// Open files, bytes of tables, and modules, counted afresh.
    #[cfg(test)]
    pub fn usage(&self) -> (usize, usize, usize) {
        (
            self.modules.values().filter(|module| module.binary.is_some()).count(),
            self.modules.values().map(Module::bytes).sum(),
            self.modules.len().max(self.ids.len()),
        )
    }

    pub fn open(&mut self, pid: Pid, region: &Region) -> ModuleId {
        let mut key = Key::of(region);
        let known = self.ids.get(&key).and_then(|id| self.modules.get(id));
        if let Some(first) = known.and_then(|module| module.subvolume) {
            let region = region.clone();
            let subvolume = self.worker.now(move || locate::subvolume(pid, &region)).flatten();
            if subvolume != Some(first) {
                key.variant = Variant::Subvolume(subvolume);
            }
        }
        self.clock += 1;
        if let Some(&id) = self.ids.get(&key)
            && self.revisit(id, pid, region)
        {
            return id;
        }
        if self.modules.len() >= self.limits.modules {
            self.forget_oldest();
        }
        let id = ModuleId(self.clock);
        self.modules.insert(id, Module::new(pid, region, key.variant, self.clock));
        let id = match self.search(id) {
            Some(located) => {
                self.hold(id, located);
                id
            }
            None => self.held_twin(id).unwrap_or(id),
        };
        self.ids.insert(key, id);
        id
    }

    /// A module with the same path and build id whose file is open. A container that restarts can
    /// be gone again before its files are looked for, and those of its first life were known by inode.
    fn held_twin(&self, id: ModuleId) -> Option<ModuleId> {
        let info = &self.modules.get(&id)?.info;
        info.build_id.as_ref()?;
        let twin = |module: &Module| module.binary.is_some() && module.info == *info;
        self.modules.iter().find(|(_, module)| twin(module)).map(|(&id, _)| id)
    }

    /// Notes another mapping of a known module. False if the file is no longer that module's.
    fn revisit(&mut self, id: ModuleId, pid: Pid, region: &Region) -> bool {
        let Some(module) = self.modules.get_mut(&id) else { return false };
        module.used = self.clock;
        (module.pid, module.region.start, module.region.size) = (pid, region.start, region.size);
        let by_inode = matches!(region.identity, FileIdentity::Inode { .. });
        // A build id says what the content is, whatever has become of the file.
        if !by_inode && module.contents.is_some() || self.is_busy(id) {
            return true;
        }
        if let Some(binary) = self.modules.get(&id).and_then(|module| module.binary.clone()) {
            match self.ask(id, move || Outcome::Intact(binary.is_intact())) {
                Some(Outcome::Intact(false)) => self.close(id),
                _ => return true,
            }
        }
        let located = self.search(id);
        let Some(module) = self.modules.get(&id) else { return false };
        match located {
            // Without the file, there is no telling whether the inode is still the one we read.
            None => !(by_inode && module.version.is_some()),
            Some(located) => {
                // The first mapping may have been of an earlier file with this inode.
                let doubtful = by_inode
                    && module.version.is_none()
                    && !locate::predates(located.changed, module.first_seen);
                !doubtful && self.hold(id, located)
            }
        }
    }

    pub fn is_lost(&self, id: ModuleId) -> bool {
        self.modules.get(&id).is_some_and(|module| module.lost && module.variant != Variant::NoFile)
    }

    pub fn describe(&self, id: ModuleId) -> ModuleInfo {
        let unknown = || ModuleInfo { path: "[unknown]".into(), build_id: None };
        self.modules.get(&id).map_or_else(unknown, |module| module.info.clone())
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
    fn ask(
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
    fn is_busy(&mut self, id: ModuleId) -> bool {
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

    fn search(&mut self, id: ModuleId) -> Option<Located> {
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

    /// Keeps the file open, unless it differs from the one that the module had before.
    fn hold(&mut self, id: ModuleId, located: Located) -> bool {
        let allowed =
            getrlimit(Resource::Nofile).current.map_or(usize::MAX, |limit| (limit / 4) as usize);
        if self.files >= self.limits.files.min(allowed) {
            self.close_oldest(self.files.div_ceil(4));
        }
        let Some(module) = self.modules.get_mut(&id) else { return false };
        let version = &located.binary.version;
        if module.variant != Variant::Vdso
            && matches!(module.region.identity, FileIdentity::Inode { .. })
            && module.version.as_ref().is_some_and(|known| known != version)
        {
            return false;
        }
        module.info.build_id = version.build_id.as_deref().map(|id| hex::encode(id).into());
        module.version = Some(version.clone());
        (module.subvolume, module.binary, module.lost) =
            (located.subvolume, Some(Arc::new(located.binary)), false);
        self.files += 1;
        true
    }

    fn close(&mut self, id: ModuleId) {
        if let Some(binary) = self.modules.get_mut(&id).and_then(|module| module.binary.take()) {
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
        for id in
            self.oldest(|module| Some(is_alive(module.pid))).take(self.modules.len().div_ceil(4))
        {
            self.close(id);
            self.table_bytes -= self.modules.remove(&id).map_or(0, |module| module.bytes());
        }
        self.ids.retain(|_, id| self.modules.contains_key(id));
    }
}

impl Key {
    fn of(region: &Region) -> Self {
        let path = maps::path(region).as_os_str();
        let variant = match path.as_bytes() {
            // A 32-bit process has a vdso of its own kind, which is not ours.
            b"[vdso]" if region.start.0 > u32::MAX.into() => Variant::Vdso,
            [b'/', second, ..] if *second != b'/' => Variant::Plain,
            _ => Variant::NoFile,
        };
        Self { identity: region.identity.clone(), path: path.to_owned(), variant }
    }
}

fn is_alive(pid: Pid) -> bool {
    let pid = i32::try_from(pid.0).ok().and_then(rustix::process::Pid::from_raw);
    pid.is_some_and(|pid| rustix::process::test_kill_process(pid) != Err(rustix::io::Errno::SRCH))
}
