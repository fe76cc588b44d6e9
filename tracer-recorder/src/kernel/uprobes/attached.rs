//! The probes that have been placed in one file.

use std::collections::BTreeMap;
use std::io;

use super::code::Code;
use super::events::Event;
use super::guard::Guard;
use super::links::Links;
use crate::kernel::ProbedFile;

/// Sites that are attached and detached together. Only one of the two fields is in use.
#[derive(Default)]
pub(super) struct Group {
    pub links: Links,
    pub events: Vec<Event>,
}

/// The probes in one file.
pub struct AttachedFile {
    /// The key is the function's id if functions can be detached singly, and otherwise 0 for all.
    pub(super) groups: BTreeMap<u16, Group>,
    pub code: Code,
    pub(super) guard: Guard,
    /// The file relies on sites that were placed through another path, which an overlay mount leads
    /// to the same inode.
    pub has_twin: bool,
}

impl AttachedFile {
    fn events(&mut self) -> impl Iterator<Item = &mut Event> {
        self.groups.values_mut().flat_map(|group| &mut group.events)
    }

    /// Gives the breakpoints to these threads and to their future descendants.
    pub fn add_threads(&mut self, threads: &[u32]) -> io::Result<()> {
        self.events().try_for_each(|event| event.add_threads(threads))
    }

    /// Marks the perf events of all threads added so far, so that [`Self::close_stale`] closes
    /// them.
    pub fn mark_stale(&mut self) {
        self.events().for_each(Event::mark_stale);
    }

    /// Closes the marked perf events. Threads that inherited them lose the breakpoints too, unless
    /// they have been added again since.
    pub fn close_stale(&mut self) {
        self.events().for_each(Event::close_stale);
    }

    pub fn detach(&mut self, function: u16) {
        self.groups.remove(&function);
    }

    /// Prepares to remove the probes from this many processes quickly. It does nothing if the file
    /// has been written to.
    pub fn prepare_to_close(&mut self, processes: usize) {
        if !self.saw_writer() {
            self.events().for_each(|event| event.prepare_to_close(processes));
        }
    }

    /// Removes the probes of these files together. A process that is blocked in opening one of them
    /// continues when its `AttachedFile` is dropped, or after a second.
    pub fn remove_probes<'a>(files: impl Iterator<Item = &'a mut Self>) {
        let mut files = Vec::from_iter(files);
        let groups =
            files.iter_mut().flat_map(|file| std::mem::take(&mut file.groups).into_values());
        drop(groups.map(|group| group.links).collect::<Links>());
        files.iter().for_each(|file| file.guard.allow_opens_soon());
    }

    pub fn saw_writer(&self) -> bool {
        self.guard.saw_writer()
    }

    /// Returns whether the file still has the code that the breakpoints were placed in.
    pub fn fits(&self, probed: &ProbedFile) -> bool {
        Code::read(&probed.file, &probed.sites).is_ok_and(|code| code == self.code)
    }
}

impl Drop for AttachedFile {
    fn drop(&mut self) {
        Self::remove_probes(std::iter::once(self));
    }
}
