//! The modules seen so far, within limits on descriptors and memory.

use std::collections::HashMap;
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::time::SystemTime;

use rustc_hash::FxHashMap;
use rustix::process::{Resource, getrlimit};

use super::binary::{Binary, Version};
use super::locate::{self, Located, Missing};
use super::{FileIdentity, FileOffset, Pid, Region, maps};
use crate::schema::Name;
use crate::text;

/// One content of one file at one path, or a kind of region without a file. Never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ModuleId(pub u64);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ModuleInfo {
    pub path: Name,
    pub build_id: Option<Name>,
}

/// Past a limit, the least recently used quarter goes.
pub struct Limits {
    /// Open files, and never more than a quarter of `RLIMIT_NOFILE`. A closed one is found again.
    pub files: usize,
    /// Symbol tables. A dropped one is read again.
    pub table_bytes: usize,
    /// Modules, of which those of dead processes go first. A forgotten one is `[unknown]`.
    pub modules: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self { files: 2048, table_bytes: 64 << 20, modules: 16_384 }
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Key {
    identity: FileIdentity,
    path: OsString,
    variant: Variant,
}

/// Tells apart what an identity and a path do not.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Variant {
    Plain,
    NoFile,
    Vdso,
    Subvolume(Option<u64>),
}

struct Module {
    info: ModuleInfo,
    variant: Variant,
    /// The latest mapping of it, through which a closed file is found again.
    pid: Pid,
    region: Region,
    first_seen: SystemTime,
    /// Set when the file is first opened.
    version: Option<Version>,
    subvolume: Option<u64>,
    binary: Option<Binary>,
    /// A search failed, and only a new mapping is worth another.
    lost: bool,
    used: u64,
}

#[derive(Default)]
pub struct Modules {
    limits: Limits,
    // Other users choose these keys, so the hash is the seeded one.
    ids: HashMap<Key, ModuleId>,
    modules: FxHashMap<ModuleId, Module>,
    clock: u64,
    files: usize,
    table_bytes: usize,
}

impl Modules {
    #[cfg(test)]
    pub fn with_limits(limits: Limits) -> Self {
        Self { limits, ..Self::default() }
    }

    /// Open files, bytes of tables, and modules, counted afresh.
    #[cfg(test)]
    pub fn usage(&self) -> (usize, usize, usize) {
        let binaries = self.modules.values().filter_map(|module| module.binary.as_ref());
        (
            binaries.clone().count(),
            binaries.map(Binary::bytes).sum(),
            self.modules.len().max(self.ids.len()),
        )
    }

    pub fn open(&mut self, pid: Pid, region: &Region) -> ModuleId {
        let mut key = Key::of(region);
        let known = self.ids.get(&key).and_then(|id| self.modules.get(id));
        if let Some(first) = known.and_then(|module| module.subvolume) {
            let subvolume = locate::subvolume(pid, region);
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
        self.ids.insert(key, id);
        if let Some(located) = self.search(id) {
            self.hold(id, located);
        }
        id
    }

    /// Notes another mapping of a known module. False if the file is no longer that module's.
    fn revisit(&mut self, id: ModuleId, pid: Pid, region: &Region) -> bool {
        let Some(module) = self.modules.get_mut(&id) else { return false };
        module.used = self.clock;
        (module.pid, module.region.start, module.region.size) = (pid, region.start, region.size);
        if module.binary.as_mut().is_some_and(Binary::is_intact) {
            return true;
        }
        self.close(id);
        let located = self.search(id);
        let Some(module) = self.modules.get(&id) else { return false };
        let by_inode = matches!(region.identity, FileIdentity::Inode { .. });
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

    pub fn describe(&self, id: ModuleId) -> ModuleInfo {
        let unknown = || ModuleInfo { path: "[unknown]".into(), build_id: None };
        self.modules.get(&id).map_or_else(unknown, |module| module.info.clone())
    }

    pub fn function(&mut self, id: ModuleId, offset: FileOffset) -> Option<Name> {
        self.clock += 1;
        let module = self.modules.get_mut(&id)?;
        module.used = self.clock;
        if module.binary.is_none() && !module.lost {
            let located = self.search(id)?;
            self.hold(id, located);
        }
        let binary = self.modules.get_mut(&id)?.binary.as_mut()?;
        let before = binary.bytes();
        let name = binary.function(offset);
        let grown = binary.bytes() - before;
        self.table_bytes += grown;
        if !binary.is_intact() {
            self.close(id);
            return None;
        }
        if grown > 0 && self.table_bytes > self.limits.table_bytes {
            self.drop_oldest_tables(id);
        }
        name
    }

    fn search(&mut self, id: ModuleId) -> Option<Located> {
        for _ in 0..2 {
            let module = self.modules.get_mut(&id)?;
            module.lost = true;
            let found = match module.variant {
                Variant::NoFile | Variant::Subvolume(None) => return None,
                Variant::Vdso => {
                    let binary = Binary::vdso(&module.region)?;
                    return Some(Located {
                        binary,
                        changed: SystemTime::UNIX_EPOCH,
                        subvolume: None,
                    });
                }
                _ => locate::locate(module.pid, &module.region, module.first_seen),
            };
            match found {
                Ok(located) => return Some(located),
                Err(Missing::NotFound) => return None,
                Err(Missing::NoDescriptors) => {
                    module.lost = false;
                    // A search needs up to three at once.
                    self.close_oldest((self.files / 4).max(3));
                }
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
        module.info.build_id = version.build_id.as_deref().map(hex);
        module.version = Some(version.clone());
        (module.subvolume, module.binary, module.lost) =
            (located.subvolume, Some(located.binary), false);
        self.files += 1;
        true
    }

    fn close(&mut self, id: ModuleId) {
        if let Some(binary) = self.modules.get_mut(&id).and_then(|module| module.binary.take()) {
            self.files -= 1;
            self.table_bytes -= binary.bytes();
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
        for id in
            self.oldest(|module| module.binary.as_ref().map(|_| ())).filter(|&id| id != in_use)
        {
            if self.table_bytes <= self.limits.table_bytes / 4 * 3 {
                break;
            }
            if let Some(binary) =
                self.modules.get_mut(&id).and_then(|module| module.binary.as_mut())
            {
                self.table_bytes -= binary.bytes();
                binary.drop_names();
            }
        }
    }

    fn forget_oldest(&mut self) {
        for id in
            self.oldest(|module| Some(is_alive(module.pid))).take(self.modules.len().div_ceil(4))
        {
            self.close(id);
            self.modules.remove(&id);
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

impl Module {
    fn new(pid: Pid, region: &Region, variant: Variant, used: u64) -> Self {
        let path = text::from_bytes(maps::path(region).as_os_str().as_bytes()).into();
        let build_id = match &region.identity {
            FileIdentity::BuildId(id) => Some(hex(id)),
            FileIdentity::Inode { .. } => None,
        };
        Self {
            info: ModuleInfo { path, build_id },
            variant,
            pid,
            region: region.clone(),
            first_seen: SystemTime::now(),
            version: None,
            subvolume: None,
            binary: None,
            lost: false,
            used,
        }
    }
}

fn is_alive(pid: Pid) -> bool {
    let pid = i32::try_from(pid.0).ok().and_then(rustix::process::Pid::from_raw);
    pid.is_some_and(|pid| rustix::process::test_kill_process(pid) != Err(rustix::io::Errno::SRCH))
}

fn hex(bytes: &[u8]) -> Name {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect::<String>().into()
}
