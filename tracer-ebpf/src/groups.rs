//! Taking a cgroup into the scope as it is made, before any task can be in it.

use tracer_common::settings::{GroupName, NewCgroup, ScopeRoot};

use crate::kernel::{self, Bytes, Object, Ring, SharedWord, field, follow, setting};
use crate::thread;

#[inline(always)]
pub fn made(cgroup: Object, path: u64) {
    let node = follow!(cgroup, cgroup_kn);
    let hierarchy: u32 = field!(follow!(cgroup, cgroup_root), cgroup_root_id);
    let (parent, hierarchy) = (follow!(node, kernfs_parent), u64::from(hierarchy));
    let (false, Some(control)) = (parent.is_null(), kernel::control()) else { return };
    let name = GroupName { hierarchy, parent: field!(parent, kernfs_id), name: [0; 256] };
    let mut made = NewCgroup { ts: 0, id: field!(node, kernfs_id), inside: 0, path: name };
    let mut taken = false;
    if setting!(read_kernel) != 0 {
        let name = &mut made.path;
        kernel::read_kernel_string(&mut name.name, field!(node, kernfs_name));
        taken = take_if_awaited(name, made.id);
        name.parent = GroupName::ANYWHERE;
        taken = taken || take_if_awaited(name, made.id);
        // The path is longer than the name, so none of that is left.
        name.parent = GroupName::BY_PATH;
        kernel::read_kernel_string(&mut name.name, path);
        taken = taken || take_if_awaited(name, made.id);
    }

    if control.logged_hierarchy.read() == hierarchy + 1 {
        made.ts = kernel::now();
        if thread::is_below_root(node, control.logged_space.read()) {
            made.inside = 1;
        } else {
            control.group_made_at.write(made.ts);
        }
        if !Ring::of_groups().write(Bytes::of(&made), true) && made.inside == 0 {
            kernel::increment(&control.groups_unlogged);
        }
    } else if control.logged_hierarchy.read() == 0 && !taken {
        control.group_made_at.write(kernel::now());
    }
}

#[inline(always)]
fn take_if_awaited(name: &GroupName, id: u64) -> bool {
    let Some(root) = kernel::awaited_root(name) else { return false };
    let old = root.get();
    // A namesake elsewhere must not take the place of a group that still runs.
    if name.parent == GroupName::ANYWHERE && old.id != 0 {
        return false;
    }
    root.set(ScopeRoot { id, ..old });
    kernel::replace_scope_root(old, root.get());
    true
}
