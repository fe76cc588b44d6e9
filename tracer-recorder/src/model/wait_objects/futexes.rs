//! Names a lock or a condition variable in user memory.

use tracer_common::wait_objects::WaitObject;
use tracer_format::schema::Name;
use tracer_symbols::{Address, FileOffset};

use super::{SeenWait, file_name, inode};
use crate::model::Model;
use crate::model::state::Awaited;
use crate::records::{FoundObject, ProcessKey};

/// With this many names cached, all are forgotten.
const MAX_NAMES: usize = 1 << 14;
/// The C library's function is among this many of the innermost frames.
const LIBRARY_FRAMES: usize = 5;

/// These put each thread to sleep on a futex of its own, whichever lock it waits for.
const PARKERS: &[&str] = &[
    "parking_lot",
    "_PyParkingLot",
    "_PyMutex_",
    "runtime.futexsleep",
    "Parker::park",
    "PlatformEvent::park",
    "Unsafe.park",
    "[jvm monitorenter]",
];

impl SeenWait<'_> {
    pub(super) fn is_in_library(&self, function: &str) -> bool {
        self.user.iter().take(LIBRARY_FRAMES).any(|it| it.contains(function))
    }

    /// Returns how far the futex is from the start of its lock. glibc's read-write lock has two, the
    /// second for writers that wait for each other.
    pub(super) fn offset_in_lock(&self, address: u64) -> u64 {
        if self.is_in_library("pthread_rwlock_") { 8 + address % 8 } else { 0 }
    }
}

impl Model {
    pub(super) fn futex(&mut self, wait: &SeenWait, found: FoundObject) -> Option<Awaited> {
        if wait.user.iter().any(|function| PARKERS.iter().any(|it| function.contains(it))) {
            return None;
        }
        let head = found.head;
        let inside = wait.offset_in_lock(head.arguments[0]);
        let (address, offset) =
            (head.arguments[0].wrapping_sub(inside), head.offset.wrapping_sub(inside));
        let process = self.registry.threads.get(&wait.key)?.process;
        let exec = self.registry.processes.get(&process)?.image.start_stack;
        let objects = &mut self.wait_objects;
        let (id, name) = if head.flags & WaitObject::PRIVATE != 0 {
            let id = objects.id((process, exec, address));
            (Some(id), self.private_name(id, process, address))
        } else {
            // Each process may have the file at another address. Anonymous memory has no name but that.
            let file = file_name(found);
            let id = file.is_some().then(|| objects.id((inode(head), offset)));
            let name = match file.filter(|it| it != "/dev/zero") {
                Some(file) => format!("{file}+{offset:#x}"),
                None => format!("{address:#x}"),
            };
            (id, objects.names.share(name.into()))
        };
        let mut awaited = Awaited { object: Some(name), object_id: id, ..Awaited::default() };
        self.add_futex_holder(wait, head, &mut awaited);
        Some(awaited)
    }

    fn private_name(&mut self, id: i64, process: ProcessKey, address: u64) -> Name {
        if let Some(name) = self.wait_objects.futexes.get(&id) {
            return name.clone();
        }
        let name =
            self.variable(process, address).unwrap_or_else(|| format!("{address:#x}").into());
        let names = &mut self.wait_objects.futexes;
        if names.len() >= MAX_NAMES {
            names.clear();
        }
        names.insert(id, name.clone());
        name
    }

    /// Only the mappings of code are followed, and a binary's variables come after its code.
    fn variable(&mut self, process: ProcessKey, address: u64) -> Option<Name> {
        let space = self.registry.processes.get(&process)?.image.space.as_deref()?;
        let code = space.before(address).filter(|it| !it.generated)?;
        let at = (Address(code.start), FileOffset(code.file_offset));
        self.host.variable(code.module, at, Address(address))
    }
}
