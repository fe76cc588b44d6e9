//! Decides which module a new mapping belongs to.
//!
//! A mapping names a file, but a module is one content: a file can be rewritten, and many files can
//! hold the same bytes. So the file has to be checked. One check serves all the mappings that were
//! made before it.

use super::cache::{KnownFile, Modules};
use super::locate::Located;
use super::module::{self, ModuleId, Outcome, RegionKind};
use crate::live::mapping::{FileIdentity, MappingProcess, Region};
use crate::live::{clock, maps};
use tracer_format::schema::Nanos;

impl Modules {
    /// Returns the module that `region` maps, and opens its file if that is needed.
    pub(crate) fn open(&mut self, mapper: MappingProcess, region: &Region) -> ModuleId {
        let FileIdentity { major, minor, inode, .. } = region.identity;
        let key = (
            maps::path(region).into(),
            RegionKind::of(region),
            [major.into(), minor.into(), inode],
        );
        let known = self.known_files.get(&key).filter(|it| it.identity.may_be(&region.identity));
        let known = known.copied().filter(|known| self.modules.contains_key(&known.module));
        if let Some(known) = known.filter(|known| self.note_mapping(known, mapper, region)) {
            return known.module;
        }
        let checked_at = clock::now() as Nanos;
        let module = self.check(known.map(|known| known.module), mapper, region);
        if self.known_files.len() >= self.limits.modules {
            self.known_files.clear();
        }
        self.known_files.insert(key, KnownFile { identity: region.identity, module, checked_at });
        module
    }

    /// Notes another mapping of a known file. Returns whether the file needs no new check.
    fn note_mapping(&mut self, known: &KnownFile, mapper: MappingProcess, region: &Region) -> bool {
        if self.is_busy(known.module) {
            return true;
        }
        let Some(module) = self.modules.get_mut(&known.module) else { return false };
        self.use_counter += 1;
        module.last_used = self.use_counter;
        if module.binary.is_none() {
            (module.mapper, module.region) = (mapper, region.clone());
        }
        match module.kind {
            RegionKind::NoFile => true,
            RegionKind::Vdso { .. } => module.content.is_some(),
            RegionKind::File => {
                let is_settled = !module.is_ambiguous() && module.unused_since.is_none();
                module.content.is_some() && is_settled && mapper.ts <= known.checked_at
            }
        }
    }

    /// Looks at the mapped file and returns its module. `earlier` is the module that this file had
    /// when it was last checked.
    fn check(
        &mut self,
        earlier: Option<ModuleId>,
        mapper: MappingProcess,
        region: &Region,
    ) -> ModuleId {
        // A module that is about to be closed may have its file open through another mount, so the
        // file is opened again.
        let is_unused = |id: &ModuleId| self.modules[id].unused_since.is_some();
        let in_use = earlier.filter(|id| !is_unused(id));
        let unused = earlier.filter(is_unused);
        if let Some(id) = in_use.filter(|&id| self.holds_unchanged(id, region)) {
            return id;
        }
        let never_found = earlier.filter(|id| self.modules[id].content.is_none());
        let id = never_found.unwrap_or_else(|| self.add(mapper, region));
        let found = match self.search(id) {
            Some(located) => {
                let module = &self.modules[&id];
                let path = located.seen_path.as_deref().map(module::name);
                let path = path.unwrap_or_else(|| module.info.path.clone());
                let content = (path, located.binary.version.content());
                // The first mapping may have been of an earlier file with this inode.
                let is_newer = never_found.is_some()
                    && located.changed.is_some_and(|changed| changed > module.first_mapped);
                let found = match self.ids.get(&content) {
                    Some(&same_content) => same_content,
                    None if is_newer => self.add(mapper, region),
                    None => id,
                };
                self.adopt_file(found, located, mapper, region);
                found
            }
            None => unused
                .filter(|&id| self.holds_unchanged(id, region))
                .or_else(|| self.open_since_previous_run(id, mapper, region))
                .unwrap_or(id),
        };
        if found != id && never_found.is_none() {
            self.modules.remove(&id);
        }
        if let Some(module) = self.modules.get_mut(&found) {
            (module.last_used, module.unused_since) = (self.use_counter, None);
        }
        found
    }

    /// Finds a module to use in place of `lost`, whose file was not found.
    ///
    /// A container that restarts can be gone again before its files are looked for. Its new root
    /// has another device but the same inodes, so a file that is still open from its previous run
    /// is the same file.
    fn open_since_previous_run(
        &mut self,
        lost: ModuleId,
        mapper: MappingProcess,
        region: &Region,
    ) -> Option<ModuleId> {
        let place = (mapper.container?, region.identity.inode);
        let lost = self.modules.get(&lost)?;
        let mut modules =
            self.modules.iter().filter(|(_, it)| it.binary.is_some() && lost.late.is_none());
        let (&id, earlier) =
            modules.find(|(_, it)| it.found_in == Some(place) && it.info.path == lost.info.path)?;
        let held = earlier.region.clone();
        self.holds_unchanged(id, &held).then_some(id)
    }

    /// Gives the module the file that was found, unless it already has one open that is in use.
    fn adopt_file(
        &mut self,
        id: ModuleId,
        located: Located,
        mapper: MappingProcess,
        region: &Region,
    ) {
        let Some(module) = self.modules.get_mut(&id) else { return };
        module.changed = located.changed;
        module.found_in = mapper.container.zip(Some(region.identity.inode)).or(module.found_in);
        module.may_have_snapshots |= located.may_have_snapshots;
        module.seen_path = module.seen_path.take().or_else(|| located.seen_path.clone());
        if module.binary.is_none() || module.unused_since.is_some() {
            (module.mapper, module.region) = (mapper, region.clone());
            self.keep_open(id, located);
        } else {
            self.worker.run_or_drop(move || drop(located));
        }
    }

    /// Returns whether the module has this very file open, and the file has not been rewritten.
    fn holds_unchanged(&mut self, id: ModuleId, region: &Region) -> bool {
        let module = self.modules.get(&id).filter(|module| !module.is_ambiguous());
        let module = module.filter(|module| module.region.identity.may_be(&region.identity));
        let Some(binary) = module.and_then(|module| module.binary.clone()) else { return false };
        let outcome = self.run_job(id, move || Outcome::Intact(binary.is_intact()));
        let has_changed = matches!(outcome, Some(Outcome::Intact(false)));
        if has_changed {
            self.close(id);
        }
        !has_changed
    }
}
