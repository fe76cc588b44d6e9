//! Adds an expected cgroup to the scope as it is created, before any task can be in it, and logs
//! new cgroups for the recorder.

use tracer_common::settings::{GroupName, NewCgroup, ScopeRoot};

use crate::kernel::{self, Bytes, Object, Ring, SharedWord, field, follow, setting};
use crate::thread;

/// Handles `cgroup_mkdir`. `path` is the kernel address of the new cgroup's path.
#[inline(always)]
pub fn created(cgroup: Object, path: u64) {
    let node = follow!(cgroup, cgroup_kn);
    let hierarchy: u32 = field!(follow!(cgroup, cgroup_root), cgroup_root_id);
    let (parent, hierarchy) = (follow!(node, kernfs_parent), u64::from(hierarchy));
    let (false, Some(control)) = (parent.is_null(), kernel::control()) else { return };
    let name = GroupName { hierarchy, parent: field!(parent, kernfs_id), name: [0; 256] };
    let mut new_cgroup = NewCgroup { ts: 0, id: field!(node, kernfs_id), inside: 0, path: name };
    let mut added = false;
    if setting!(read_kernel) != 0 {
        let name = &mut new_cgroup.path;
        kernel::read_kernel_string(&mut name.name, field!(node, kernfs_name));
        added = add_if_expected(name, new_cgroup.id);
        name.parent = GroupName::ANYWHERE;
        added = added || add_if_expected(name, new_cgroup.id);
        // The path is longer than the name, so it overwrites all of it.
        name.parent = GroupName::BY_PATH;
        kernel::read_kernel_string(&mut name.name, path);
        added = added || add_if_expected(name, new_cgroup.id);
    }

    if control.logged_hierarchy.read() == hierarchy + 1 {
        new_cgroup.ts = kernel::now();
        if thread::is_below_root(node, control.logged_space.read()) {
            new_cgroup.inside = 1;
        } else {
            control.group_made_at.write(new_cgroup.ts);
        }
        if !Ring::of_groups().write(Bytes::of(&new_cgroup), true) && new_cgroup.inside == 0 {
            kernel::increment(&control.groups_unlogged);
        }
    } else if control.logged_hierarchy.read() == 0 && !added {
        control.group_made_at.write(kernel::now());
    }
}

/// Makes the cgroup with this `id` a root of the scope if `name` is expected, and returns whether
/// it did.
#[inline(always)]
fn add_if_expected(name: &GroupName, id: u64) -> bool {
    let Some(root) = kernel::expected_root(name) else { return false };
    let old = root.get();
    // A cgroup of the same name elsewhere must not replace one that is still in use.
    if name.parent == GroupName::ANYWHERE && old.id != 0 {
        return false;
    }
    root.set(ScopeRoot { id, ..old });
    kernel::replace_scope_root(old, root.get());
    true
}
