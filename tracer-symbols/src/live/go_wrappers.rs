//! Keeps the wrappers of each Go binary whose goroutines are named.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use rustc_hash::FxHashMap;

use super::modules::{ModuleId, Modules};
use crate::address::FileOffset;
use crate::binary::go_wrappers;

/// The worker fills each cell, which it can also do after it has timed out.
#[derive(Default)]
pub(crate) struct GoWrappers(FxHashMap<ModuleId, Arc<OnceLock<HashMap<FileOffset, FileOffset>>>>);

impl GoWrappers {
    pub(crate) fn wrapped(
        &mut self,
        modules: &mut Modules,
        module: ModuleId,
        entry: FileOffset,
    ) -> Option<FileOffset> {
        let cell = self.0.entry(module).or_default();
        if cell.get().is_none() {
            let cell = cell.clone();
            let read = move |file: &_| _ = cell.set(go_wrappers::read(file).unwrap_or_default());
            modules.with_file(module, read)?;
        }
        cell.get()?.get(&entry).copied()
    }

    pub(crate) fn keep_only(&mut self, has_module: impl Fn(ModuleId) -> bool) {
        self.0.retain(|&module, _| has_module(module));
    }
}
