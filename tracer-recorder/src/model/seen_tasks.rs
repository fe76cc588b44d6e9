//! Gives ids to the goroutines and virtual threads that were read with no probe in their runtime.

use tracer_format::schema::{AsyncId, AsyncRuntime};

use super::Model;
use super::tasks::current_mappings;
use crate::records::{ProcessKey, SeenTask};

impl Model {
    /// Returns the id of a task of this process. A goroutine gets one only if its program's file
    /// confirms the place from which the number was read.
    #[inline]
    pub(super) fn seen_task(&mut self, process: ProcessKey, seen: SeenTask) -> Option<AsyncId> {
        let runtime = match seen.goid_offset() {
            _ if seen.number() == 0 => return None,
            Some(offset) if self.goid_offset(process) != Some(offset.into()) => return None,
            Some(_) => AsyncRuntime::Go,
            None => AsyncRuntime::Java,
        };
        self.async_id(process, runtime, seen.number())
    }

    fn goid_offset(&mut self, process: ProcessKey) -> Option<u32> {
        let (host, process) = (&mut *self.host, self.registry.processes.get_mut(&process)?);
        if process.image.runtime.goid_offset.is_none() {
            // Go's code can also be in a library.
            let space = current_mappings(host, process, self.now, &mut self.rows)?;
            let files = space.mappings().filter(|mapping| !mapping.generated);
            let offset = files.map(|it| it.module).find_map(|module| host.goid_offset(module));
            process.image.runtime.goid_offset = offset;
        }
        process.image.runtime.goid_offset
    }
}
