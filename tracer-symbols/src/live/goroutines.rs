//! Says where each Go binary keeps a goroutine's id.

use std::fs::File;
use std::sync::{Arc, OnceLock};

use rustc_hash::FxHashMap;

use super::modules::{ModuleId, Modules};
use crate::binary::elf::Elf;
use crate::binary::static_data::StaticData;
use crate::binary::{dynamic, go_runtime};

/// The worker fills each cell, which it can also do after it has timed out.
#[derive(Default)]
pub(crate) struct GoidOffsets(FxHashMap<ModuleId, Arc<OnceLock<Option<u32>>>>);

impl GoidOffsets {
    pub(crate) fn of(&mut self, modules: &mut Modules, module: ModuleId) -> Option<u32> {
        let cell = self.0.entry(module).or_default();
        if cell.get().is_none() {
            let cell = cell.clone();
            modules.with_file(module, move |file| _ = cell.set(read(file)))?;
        }
        *cell.get()?
    }

    pub(crate) fn keep_only(&mut self, has_module: impl Fn(ModuleId) -> bool) {
        self.0.retain(|&module, _| has_module(module));
    }
}

fn read(file: &File) -> Option<u32> {
    let elf = &Elf::read(file).filter(|elf| go_runtime::is_go(file, elf))?;
    go_runtime::goid_offset(StaticData { file, elf, relocations: &dynamic::relocations(file, elf) })
}
