//! Tells which module a mapping is of.
//!
//! A mapping names a file, and a module is a content: the file can be rewritten, and many files can
//! hold the same. So the file is looked at, though only once for all the mappings made until then.

use std::collections::HashMap;
use std::path::PathBuf;

use super::locate::Located;
use super::module::{Outcome, Variant};
use super::modules::{ModuleId, Modules};
use super::{FileIdentity, MappingProcess, Region, maps};
use crate::clock;
use tracer_format::schema::Nanos;

/// By path, device and inode. Other users choose these keys, so the hash is the seeded one.
pub type Files = HashMap<(PathBuf, Variant, [u64; 3]), Known>;

#[derive(Clone, Copy)]
pub struct Known {
    identity: FileIdentity,
    module: ModuleId,
    /// The file had that module's content at this time.
    checked_at: Nanos,
}

impl Modules {
    pub fn open(&mut self, mapper: MappingProcess, region: &Region) -> ModuleId {
        let FileIdentity { major, minor, inode, .. } = region.identity;
        let key =
            (maps::path(region).into(), Variant::of(region), [major.into(), minor.into(), inode]);
        let known = self.known_files.get(&key).filter(|it| it.identity.may_be(&region.identity));
        let known = known.copied().filter(|known| self.modules.contains_key(&known.module));
        if let Some(known) = known.filter(|known| self.revisit(known, mapper, region)) {
            return known.module;
        }
        let checked_at = clock::now() as Nanos;
        let module = self.check(known.map(|known| known.module), mapper, region);
        if self.known_files.len() >= self.limits.modules {
            self.known_files.clear();
        }
        self.known_files.insert(key, Known { identity: region.identity, module, checked_at });
        module
    }

    /// Notes another mapping of a known file. Says whether it can go unchecked.
    fn revisit(&mut self, known: &Known, mapper: MappingProcess, region: &Region) -> bool {
        if self.is_busy(known.module) {
            return true;
        }
        let Some(module) = self.modules.get_mut(&known.module) else { return false };
        self.clock += 1;
        module.used = self.clock;
        if module.binary.is_none() {
            (module.mapper, module.region) = (mapper, region.clone());
        }
        match module.variant {
            Variant::NoFile => true,
            Variant::Vdso => module.content.is_some(),
            Variant::Plain => {
                let is_plain = !module.may_have_snapshots && module.unused_since.is_none();
                module.content.is_some() && is_plain && mapper.ts <= known.checked_at
            }
        }
    }

    /// `earlier` is the module that the file was last found to be.
    fn check(
        &mut self,
        earlier: Option<ModuleId>,
        mapper: MappingProcess,
        region: &Region,
    ) -> ModuleId {
        // One that is about to be closed may be open through another mount, so it is opened anew.
        let is_unused = |id: &ModuleId| self.modules[id].unused_since.is_some();
        let (in_use, unused) = (earlier.filter(|id| !is_unused(id)), earlier.filter(is_unused));
        if let Some(id) = in_use.filter(|&id| self.holds_unchanged(id, region)) {
            return id;
        }
        let unfound = earlier.filter(|id| self.modules[id].content.is_none());
        let id = unfound.unwrap_or_else(|| self.add(mapper, region));
        let found = match self.search(id) {
            Some(located) => {
                let module = &self.modules[&id];
                let content = (module.info.path.clone(), located.binary.version.content());
                // The first mapping may have been of an earlier file with this inode.
                let is_newer = unfound.is_some() && located.changed > Some(module.first_mapped);
                let found = match self.ids.get(&content) {
                    Some(&twin) => twin,
                    None if is_newer => self.add(mapper, region),
                    None => id,
                };
                self.offer(found, located, mapper, region);
                found
            }
            None => unused
                .filter(|&id| self.holds_unchanged(id, region))
                .or_else(|| self.of_earlier_life(id, mapper, region))
                .unwrap_or(id),
        };
        if found != id && unfound.is_none() {
            self.modules.remove(&id);
        }
        if let Some(module) = self.modules.get_mut(&found) {
            (module.used, module.unused_since) = (self.clock, None);
        }
        found
    }

    /// A container that restarts can be gone again before its files are looked for. Its new root has
    /// another device but the same inodes, so a file that is still open from before stands for `lost`.
    fn of_earlier_life(
        &mut self,
        lost: ModuleId,
        mapper: MappingProcess,
        region: &Region,
    ) -> Option<ModuleId> {
        let (place, lost) = ((mapper.container?, region.identity.inode), self.modules.get(&lost)?);
        let mut modules =
            self.modules.iter().filter(|(_, it)| it.binary.is_some() && lost.late.is_none());
        let (&id, earlier) =
            modules.find(|(_, it)| it.found_in == Some(place) && it.info.path == lost.info.path)?;
        let held = earlier.region.clone();
        self.holds_unchanged(id, &held).then_some(id)
    }

    /// Has the module keep the file open, unless it has one that is in use.
    fn offer(&mut self, id: ModuleId, located: Located, mapper: MappingProcess, region: &Region) {
        let Some(module) = self.modules.get_mut(&id) else { return };
        module.changed = located.changed;
        module.found_in = mapper.container.zip(Some(region.identity.inode)).or(module.found_in);
        module.may_have_snapshots |= located.may_have_snapshots;
        if module.binary.is_none() || module.unused_since.is_some() {
            (module.mapper, module.region) = (mapper, region.clone());
            self.hold(id, located);
        } else {
            self.worker.now(move || drop(located));
        }
    }

    /// Whether the module has this very file open, and it is as it was.
    fn holds_unchanged(&mut self, id: ModuleId, region: &Region) -> bool {
        let module = self.modules.get(&id).filter(|module| !module.may_have_snapshots);
        let module = module.filter(|module| module.region.identity.may_be(&region.identity));
        let Some(binary) = module.and_then(|module| module.binary.clone()) else { return false };
        let outcome = self.ask(id, move || Outcome::Intact(binary.is_intact()));
        let has_changed = matches!(outcome, Some(Outcome::Intact(false)));
        if has_changed {
            self.close(id);
        }
        !has_changed
    }
}
