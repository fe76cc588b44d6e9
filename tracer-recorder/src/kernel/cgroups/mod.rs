//! Finds cgroups in the file system, on v1, v2 and hybrid hosts.
//!
//! [`resolve()`] turns a name from the user into the cgroups of the scope, and [`Tree`] walks the
//! hierarchy whose paths appear in the trace. Both work from the mount table. This module knows
//! nothing of containers or of the eBPF maps.

mod cgroup;
mod hierarchy;
mod mounts;
mod resolve;
mod tree;

pub use cgroup::Cgroup;
pub(super) use cgroup::id_of;
pub(super) use hierarchy::describing_hierarchies;
pub use hierarchy::{Hierarchy, of_thread};
pub(super) use mounts::mount_of;
pub use resolve::resolve;
pub use tree::Tree;
