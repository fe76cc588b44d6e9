//! Decides which objects of waits are worth naming: the lock, the file or the peer.

use rustc_hash::FxHashMap;

use super::line::{Line, Role};
use super::tree::PathTree;
use crate::Primitive;
use tracer_format::schema::{Name, Nanos, WaitReason};

const MAX_OBJECTS: usize = 3;
/// Beside others of its thread, a line needs the cause's time divided by this to have its object named.
const MIN_SHARE_DIVISOR: Nanos = 4;

#[derive(Clone)]
pub struct WaitObject {
    pub kind: ObjectKind,
    pub name: Name,
    /// The thread that still had the lock when the trace ended.
    pub holder: Option<String>,
}

#[derive(Clone, Copy)]
pub enum ObjectKind {
    Lock,
    /// A lock that goes by the name of its file.
    LockOnFile,
    /// A file or a pipe.
    File,
    Peer,
}

/// Returns the object that has at least half of a line's time, if one does.
pub fn main_object(times: &FxHashMap<Name, Nanos>, total: Nanos) -> Option<Name> {
    let (object, time) = times.iter().max_by_key(|&(object, time)| (time, object))?;
    (*time >= total / 2).then(|| object.clone())
}

impl Line<'_> {
    /// Returns the line's object, unless the line or the one below it says more. A condition
    /// variable's address, or a pipe to a thread that is named, would only be noise.
    pub fn notable_object(&self) -> Option<(ObjectKind, &Name)> {
        let (object, blocked) = (self.object.as_ref()?, self.role.blocked()?);
        let is_path = object.starts_with(['/', '.']);
        let is_end = matches!(self.role, Role::Does(_)) && self.requests.duty.awaited().is_none();
        let kind = match blocked.reason? {
            WaitReason::Futex if self.primitive == Some(Primitive::Lock) => ObjectKind::Lock,
            WaitReason::Futex => return None,
            WaitReason::FileLock | WaitReason::KernelLock if is_path => ObjectKind::LockOnFile,
            WaitReason::FileLock | WaitReason::KernelLock => ObjectKind::Lock,
            WaitReason::Io | WaitReason::Poll if !is_end => return None,
            _ if object.starts_with("pipe:") => ObjectKind::File,
            _ if object.starts_with("anon_inode:") || object.starts_with("socket:") => return None,
            WaitReason::Io | WaitReason::Poll if !is_path => ObjectKind::Peer,
            _ => ObjectKind::File,
        };
        Some((kind, object))
    }
}

/// Returns the objects of a cause, whose lines are as for [`super::clauses::clauses`].
pub fn objects(tree: &PathTree, chain: &[usize], mix: &[usize], time: Nanos) -> Vec<WaitObject> {
    let mix = mix.iter().filter(|&&line| tree.excess(line) >= time / MIN_SHARE_DIVISOR);
    let mut objects = Vec::<WaitObject>::new();
    for line in chain.iter().chain(mix).map(|&it| &tree.lines[it]) {
        let Some((kind, name)) = line.notable_object() else { continue };
        if objects.len() < MAX_OBJECTS && objects.iter().all(|it| it.name != *name) {
            let holder = line.lock_holder.map(|task| task.label());
            objects.push(WaitObject { kind, name: name.clone(), holder });
        }
    }
    objects
}
