//! Copies the names along a file's path, up to the root of the process, as `d_path` does.

use tracer_common::settings::ABSENT;
use tracer_common::wait_objects::{MAX_NAMES, WaitObject};

use crate::kernel::{self, ObjectSearch, StackBuffer, setting, word_at};

/// The most directories and mounts that are passed.
const MAX_STEPS: usize = 64;
const OVERLAYFS_SUPER_MAGIC: u32 = 0x794c_7630;

/// Returns the `mount` and the `dentry` of the `struct path` at an address.
#[inline(always)]
fn place(path: u64) -> [u64; 2] {
    let mount =
        word_at!(path, objects.path_mount).wrapping_sub(setting!(objects.mount_inner).into());
    [mount, word_at!(path, objects.path_dentry)]
}

/// Starts the walk at the file.
#[inline(always)]
pub fn begin(search: &mut ObjectSearch) {
    search.at = place(search.file + u64::from(setting!(objects.file_path)));
    // What is mapped from an overlay is the file of a layer, on a mount that is attached nowhere.
    // That file also has the path by which it was opened.
    if setting!(objects.file_user_path) != ABSENT
        && search.vma != 0
        && word_at!(search.at[0], objects.mount_parent) == search.at[0]
    {
        let [mount, dentry] = place(search.file + u64::from(setting!(objects.file_user_path)));
        // Any other file ends before that field, and what is read there fails these checks.
        if mount & dentry & 1 << 63 != 0 && is_on_overlay(mount, dentry) {
            search.at = [mount, dentry];
        }
    }
}

#[inline(always)]
fn is_on_overlay(mount: u64, dentry: u64) -> bool {
    let system = word_at!(dentry, objects.dentry_super);
    system == word_at!(mount, objects.mount_super)
        && word_at!(system, objects.super_magic) as u32 == OVERLAYFS_SUPER_MAGIC
}

#[inline(always)]
pub fn append(buffer: &mut StackBuffer) {
    let fs = word_at!(buffer.search.task, objects.task_fs);
    buffer.search.root = place(fs + u64::from(setting!(objects.fs_root)));
    kernel::repeat(MAX_STEPS, || step(buffer));
}

/// Goes up by one directory or one mount. Returns whether there is further to go.
#[inline(always)]
fn step(buffer: &mut StackBuffer) -> bool {
    let search = &mut buffer.search;
    let [mount, dentry] = search.at;
    if (mount ^ search.root[0]) | (dentry ^ search.root[1]) == 0 {
        search.object.flags |= WaitObject::WHOLE_PATH;
        return false;
    }
    if dentry == word_at!(mount, objects.mount_root) {
        let parent = word_at!(mount, objects.mount_parent);
        search.at = [parent, word_at!(mount, objects.mount_point)];
        // The file lies outside the process's root, so the whole path is all that it has.
        if parent == mount {
            search.object.flags |= WaitObject::WHOLE_PATH;
        }
        return parent != mount;
    }
    let parent = word_at!(dentry, objects.dentry_parent);
    search.at[1] = parent;
    if parent == dentry {
        search.object.flags |= WaitObject::PATHLESS;
    }
    buffer.push_name(word_at!(dentry, objects.dentry_name));
    parent != dentry && buffer.len - buffer.search.start < MAX_NAMES
}
