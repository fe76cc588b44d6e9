//! Reads parts of a module's file that its tables do not hold.

use std::fs::File;

use super::cache::Modules;
use super::module::{ModuleId, Outcome};
use crate::address::FileOffset;
use crate::binary::elf;
use crate::unwind::infer::CALL_BYTES;

impl Modules {
    pub(crate) fn has(&self, id: ModuleId) -> bool {
        self.modules.contains_key(&id)
    }

    /// Runs `job` on the module's file. Returns `None` if that is not open or has changed, or if the
    /// job takes too long.
    pub(crate) fn with_file<T: Send + 'static>(
        &mut self,
        id: ModuleId,
        job: impl FnOnce(&File) -> T + Send + 'static,
    ) -> Option<T> {
        if self.is_busy(id) {
            return None;
        }
        let binary = self.modules.get(&id)?.binary.clone()?;
        let (reply, result) = crossbeam_channel::bounded(1);
        let outcome = self.run_job(id, move || {
            let _ = reply.send(job(binary.file()));
            Outcome::Intact(binary.is_intact())
        });
        matches!(outcome?, Outcome::Intact(true)).then(|| result.try_recv().ok())?
    }

    /// Returns whether a function can return to `offset`, or `None` if the file cannot be read now.
    pub(crate) fn is_return_address(&mut self, id: ModuleId, offset: FileOffset) -> Option<bool> {
        let Some(set) = self.tables(id)?.instruction_set() else { return Some(false) };
        self.with_file(id, move |file| {
            let start = offset.0.checked_sub(CALL_BYTES as u64);
            let bytes = start.and_then(|start| elf::read_at(file, start, 3 * CALL_BYTES as u64));
            bytes.is_some_and(|bytes| {
                set.is_return_address(&bytes[..CALL_BYTES], &bytes[CALL_BYTES..])
            })
        })
    }
}
