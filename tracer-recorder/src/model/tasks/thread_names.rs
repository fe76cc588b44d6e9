//! Asks a thread's runtime for the whole of a name that the kernel has cut.
//!
//! That happens only as the thread is found or renamed, when it gets a new row in `tasks` anyway.

use tracer_format::mask;
use tracer_format::schema::Name;
use tracer_format::text::until_nul;

use super::runtimes::target;
use crate::model::Model;
use crate::records::{ProcessKey, Rename, Task};

/// The kernel keeps this many bytes of a name.
const MAX_COMM: usize = 15;
/// A thread that is renamed more often names its work and not itself, and the name is read too late.
const MAX_LOOKUPS: u8 = 4;

impl Model {
    pub(super) fn described_thread_name(
        &mut self,
        task: &Task,
        was_in_scope: bool,
    ) -> Option<Name> {
        match task.cause {
            // A new thread has its creator's `comm`.
            Task::FORKED | Task::EXECED => None,
            _ if was_in_scope => {
                self.registry.threads.get(&task.key)?.description.thread_name.clone()
            }
            _ if task.flags & Task::IN_SCOPE == 0 => None,
            _ => self.thread_name(task.process, bytemuck::cast(task.ids), &task.comm),
        }
    }

    pub(super) fn changed_thread_name(&mut self, rename: &Rename) -> Option<Name> {
        let thread = self.registry.in_scope_mut(rename.key)?;
        thread.name_lookups = thread.name_lookups.saturating_add(1);
        let process = (thread.name_lookups <= MAX_LOOKUPS).then_some(thread.process)?;
        let ids = thread.description.ids;
        self.thread_name(process, ids, &rename.comm)
    }

    fn thread_name(&mut self, process: ProcessKey, ids: [u32; 4], comm: &[u8]) -> Option<Name> {
        let comm = Some(until_nul(comm)).filter(|comm| comm.len() == MAX_COMM)?;
        let process = self.registry.processes.get(&process)?;
        process.image.runtime.attached?;
        let [.., ns_tid] = ids;
        let target = target(&*self.host, process, self.now);
        let name = self.host.runtime_thread_name(target, ns_tid)?;
        // The name is read later than the kernel's, and from memory that may be changing.
        let is_whole = name.len() > MAX_COMM && name.as_bytes().starts_with(comm);
        is_whole.then(|| mask::text(&name).into())
    }
}
