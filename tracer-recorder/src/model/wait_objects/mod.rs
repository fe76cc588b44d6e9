//! Names what a long wait was for, and gives it an id that is the same in every process.
//!
//! The eBPF programs report what the thread's system call refers to. Its stack shows whether the
//! thread slept for that, or for one of the `kernel_locks` on the way. `futexes` names a lock in
//! user memory, and `holders` finds the thread that has one.

mod futexes;
mod holders;
mod kernel_locks;

use std::hash::{BuildHasher, Hash, RandomState};

use rustc_hash::FxHashMap;
use tracer_common::wait_objects::{WaitObject, call};
use tracer_format::schema::{Name, State, WaitReason};
use tracer_format::text::from_bytes;

use super::Model;
use super::state::{Awaited, Names};
use crate::records::{FoundObject, ThreadKey, endpoint_name, unix_name};
use holders::ThreadIndex;

const S_IFMT: u16 = 0o170_000;
const S_IFSOCK: u16 = 0o140_000;
const S_IFIFO: u16 = 0o010_000;

#[derive(Default)]
pub struct WaitObjects {
    /// Ids are keyed hashes, so they need no table and reveal no address of the kernel's.
    hasher: RandomState,
    names: Names,
    /// The names of futexes, by their ids.
    futexes: FxHashMap<i64, Name>,
    threads: Option<ThreadIndex>,
}

/// What the model knows of a wait when its stack arrives.
pub struct SeenWait<'a> {
    pub key: ThreadKey,
    pub state: State,
    pub reason: Option<WaitReason>,
    /// The functions of its stack, leaf first.
    pub kernel: &'a [Name],
    pub user: &'a [Name],
}

impl WaitObjects {
    /// An id fits in the 53 bits that JSON keeps exactly.
    fn id(&self, identity: impl Hash) -> i64 {
        (self.hasher.hash_one(identity) >> 11) as i64
    }

    /// Forgets what was looked up about threads, some of which are new or gone.
    pub fn forget_threads(&mut self) {
        self.threads = None;
    }

    /// Describes the file, the pipe or the socket that the system call refers to.
    fn file(&mut self, found: FoundObject) -> Awaited {
        let Some(name) = file_name(found) else { return Awaited::default() };
        // The anonymous inodes, such as an eventfd's, are all one.
        let id = (!name.starts_with("anon_inode:")).then(|| self.id(inode(found.head)));
        Awaited { object: Some(self.names.share(name.into())), object_id: id, ..Awaited::default() }
    }
}

impl Model {
    pub(super) fn awaited(&mut self, wait: &SeenWait, found: FoundObject) -> Awaited {
        if !matches!(wait.state, State::Sleeping | State::Uninterruptible) {
            return Awaited::default();
        }
        if let Some(lock) = self.kernel_lock(wait, found) {
            return lock;
        }
        let is_in = |function: &str| wait.kernel.iter().any(|it| it.starts_with(function));
        match (found.head.call, wait.reason) {
            // What is swapped out of a private mapping is no longer the file's.
            (call::FAULT, _) if is_in("do_swap_page") => Awaited::default(),
            (call::FAULT, _) => self.wait_objects.file(found),
            // The call waits for a page of its buffer.
            _ if is_in("handle_mm_fault") => Awaited::default(),
            (call::FUTEX, Some(WaitReason::Futex)) => self.futex(wait, found).unwrap_or_default(),
            (call::FUTEX, _) => Awaited::default(),
            (call::FILE_LOCK, Some(WaitReason::FileLock)) => Awaited {
                detail: Some(file_lock_kind(found.head).into()),
                holder: self.locker(found.head),
                ..self.wait_objects.file(found)
            },
            _ => self.wait_objects.file(found),
        }
    }
}

fn inode(object: &WaitObject) -> (u32, u64, u32) {
    (object.device, object.inode, object.generation)
}

fn file_lock_kind(object: &WaitObject) -> &'static str {
    // No operation of `flock` that waits has the number of either command.
    match object.arguments[1] as i32 {
        _ if object.flags & WaitObject::INHERITED != 0 => "inherited",
        libc::F_SETLKW => "posix",
        libc::F_OFD_SETLKW => "ofd",
        _ => "flock",
    }
}

/// Returns the path as the process sees it, a socket's peer, or else what `/proc/PID/fd` shows.
fn file_name(FoundObject { head, names }: FoundObject) -> Option<String> {
    let has = |flag| head.flags & flag != 0;
    if !has(WaitObject::HAS_FILE) {
        return None;
    }
    let parts = names.strip_suffix(&[0]).into_iter().flat_map(|it| it.rsplit(|&byte| byte == 0));
    let path = Vec::from_iter(parts.map(from_bytes)).join("/");
    Some(match head.mode & S_IFMT {
        S_IFSOCK if !names.is_empty() => unix_name(names),
        S_IFSOCK => endpoint_name(&head.peer).unwrap_or_else(|| format!("socket:[{}]", head.inode)),
        _ if has(WaitObject::WHOLE_PATH) => format!("/{path}"),
        S_IFIFO if has(WaitObject::PATHLESS) => format!("pipe:[{}]", head.inode),
        _ if has(WaitObject::PATHLESS) && path.starts_with('[') => format!("anon_inode:{path}"),
        _ if has(WaitObject::PATHLESS) => format!("/{}", path.trim_start_matches('/')),
        _ => format!(".../{path}"),
    })
}
