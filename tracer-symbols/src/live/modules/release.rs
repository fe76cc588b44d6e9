//! Closes files that no process needs, so that their disks can be unmounted and their space freed.
//!
//! A file stays open only while the process through which it was opened maps it. That process holds
//! the same file, mount and root, so we keep nothing busy. The tables that were read from the file
//! stay in memory.

use rustc_hash::FxHashMap;

use super::cache::Modules;
use super::module::{LiveMapping, RegionKind};
use super::unmapped::{OpenFile, UnmappedFile, reopen_unmapped};
use crate::live::clock;
use crate::untrusted::JobResult;
use tracer_format::schema::Nanos;

impl Modules {
    /// Closes the files that no mapping in `uses` needs. The caller promises to ask nothing more
    /// about the time before `ts`.
    pub(crate) fn release(&mut self, ts: Nanos, uses: &[LiveMapping]) {
        let held = self.held.take_before(ts);
        if !held.is_empty() {
            self.worker.run_or_drop(move || drop(held));
        }

        // The outcome of a job that timed out can hold a file open too, so those are collected
        // first.
        let late = self.modules.iter().filter(|(_, module)| module.late.is_some());
        for id in Vec::from_iter(late.map(|(&id, _)| id)) {
            self.is_busy(id);
        }

        let mut open = FxHashMap::default();
        for (&module, it) in &self.modules {
            if it.binary.is_some() && it.kind == RegionKind::File && it.late.is_none() {
                let mapper = it.mapper;
                let region = it.region.clone();
                open.insert(module, OpenFile { module, mapper, region, uses: Vec::new() });
            }
        }
        for mapping in uses {
            open.entry(mapping.module).and_modify(|open| open.uses.push(*mapping));
        }
        let (unused, used): (Vec<_>, _) = open.into_values().partition(|it| it.uses.is_empty());
        let unused = unused.into_iter().map(|it| it.unmapped(None));
        for unmapped in unused.chain(self.find_unmapped(used)) {
            self.close_or_replace(unmapped, ts);
        }
    }

    /// Returns the files whose mappings have gone. The kernel reports no unmapping, so `/proc` is
    /// read. That can wait for a process's locks, so it runs on the worker.
    fn find_unmapped(&mut self, used: Vec<OpenFile>) -> Vec<UnmappedFile> {
        if let Some(late) = self.late_unmapped.take() {
            let files = late.try_recv();
            self.late_unmapped = files.as_ref().is_err_and(|it| it.is_empty()).then_some(late);
            return files.unwrap_or_default();
        }
        if used.is_empty() {
            return Vec::new();
        }
        match self.worker.run(move || reopen_unmapped(used)) {
            JobResult::Done(files) => return files,
            JobResult::Late(late) => self.late_unmapped = Some(late),
            JobResult::Refused | JobResult::Failed => {}
        }
        Vec::new()
    }

    /// Switches the module to the replacement file if there is one. Otherwise its file is closed,
    /// once `ts` has passed the time at which it was first found unused.
    fn close_or_replace(
        &mut self,
        UnmappedFile { module: id, mapper, replacement }: UnmappedFile,
        ts: Nanos,
    ) {
        if self.modules.get(&id).is_none_or(|it| it.mapper != mapper || it.binary.is_none()) {
            return;
        }
        let replacement = replacement.and_then(|(mapper, region, located)| {
            self.keep_open(id, located).then_some((mapper, region))
        });
        let Some(module) = self.modules.get_mut(&id) else { return };
        match (replacement, module.unused_since) {
            (Some(mapping), _) => (module.mapper, module.region) = mapping,
            // The last stacks of the processes that used the file may still be on their way.
            (None, None) => module.unused_since = Some(clock::now() as Nanos),
            (None, Some(since)) if since <= ts => self.close(id),
            (None, Some(_)) => {}
        }
    }
}
