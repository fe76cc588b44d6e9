//! Taking a cgroup into the scope as it is made, before any task can be in it.

use tracer_common::settings::{GroupName, ScopeRoot};

use crate::kernel::{self, Object, field, follow};

/// Only if `read_kernel` is set.
#[inline(always)]
pub fn made(cgroup: Object) {
    let node = follow!(cgroup, cgroup_kn);
    let hierarchy: u32 = field!(follow!(cgroup, cgroup_root), cgroup_root_id);
    let parent = follow!(node, kernfs_parent);
    if parent.is_null() {
        return;
    }
    let parent = field!(parent, kernfs_id);
    let mut name = GroupName { hierarchy: hierarchy.into(), parent, name: [0; 256] };
    kernel::read_kernel_string(&mut name.name, field!(node, kernfs_name));
    let Some(root) = kernel::awaited_root(&name) else { return };
    let (old, id) = (root.get(), field!(node, kernfs_id));
    root.set(ScopeRoot { id, ..old });
    kernel::replace_scope_root(old, root.get());
}
