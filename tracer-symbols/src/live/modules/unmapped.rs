//! Checks which open files are no longer mapped. This runs on the worker, since it reads `/proc`.

use std::os::unix::ffi::OsStrExt;

use rustc_hash::FxHashMap;

use super::locate::{self, Located};
use super::module::{LiveMapping, ModuleId};
use crate::live::mapping::{MappingProcess, Region};
use crate::live::{clock, maps};
use tracer_format::schema::Nanos;

/// An open file, with the mapping through which it was opened and the live mappings that could
/// replace that one.
pub(crate) struct OpenFile {
    pub module: ModuleId,
    pub mapper: MappingProcess,
    pub region: Region,
    pub uses: Vec<LiveMapping>,
}

/// An open file whose mapping has gone.
pub(crate) struct UnmappedFile {
    pub module: ModuleId,
    pub mapper: MappingProcess,
    /// The same path, opened through another process's mapping.
    pub replacement: Option<(MappingProcess, Region, Located)>,
}

impl OpenFile {
    pub(crate) fn unmapped(
        &self,
        replacement: Option<(MappingProcess, Region, Located)>,
    ) -> UnmappedFile {
        UnmappedFile { module: self.module, mapper: self.mapper, replacement }
    }

    fn is_mapped(&self) -> bool {
        let Ok(link) = std::fs::read_link(maps::link(self.mapper.pid, &self.region)) else {
            return false;
        };
        // Perf gives the path within the process's root, and `/proc` within ours.
        let link = link.as_os_str().as_bytes();
        let link = link.strip_suffix(b" (deleted)").unwrap_or(link);
        // A new file can have been mapped in the place of the old one, under the same name.
        self.uses.iter().any(|mapping| contains(&self.region, mapping))
            && link.ends_with(maps::path(&self.region).as_os_str().as_bytes())
    }
}

fn contains(region: &Region, mapping: &LiveMapping) -> bool {
    mapping.start.0.checked_sub(region.start.0).is_some_and(|offset| offset < region.size)
}

/// Returns those of the files that are no longer mapped, each reopened through another mapping if
/// possible.
pub(crate) fn reopen_unmapped(open: Vec<OpenFile>) -> Vec<UnmappedFile> {
    let mut read = FxHashMap::default();
    let mut reopen = |mapping: &LiveMapping| {
        let (pid, regions) = read.entry(mapping.pid).or_insert_with(|| {
            let thread = mapping.pid.live_thread();
            (thread, maps::executable(thread))
        });
        let region = regions.iter().find(|region| contains(region, mapping))?;
        let mapper = MappingProcess {
            pid: *pid,
            container_peer: None,
            container: None,
            ts: clock::now() as Nanos,
        };
        Some((mapper, region.clone(), locate::locate(mapper, region).ok()?))
    };
    let unmapped = open.into_iter().filter(|open| !open.is_mapped());
    unmapped
        .map(|mut open| {
            // The oldest process is the most likely to keep running.
            open.uses.sort_unstable_by_key(|mapping| mapping.process.0);
            open.unmapped(open.uses.iter().find_map(&mut reopen))
        })
        .collect()
}
