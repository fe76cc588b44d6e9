//! Finds the offsets of the kernel's fields that lead to the object of a wait.

use bytemuck::Zeroable;
use syscalls::Sysno;
use tracer_common::settings::ABSENT;
use tracer_common::wait_objects::{ObjectLayout, call};

use super::btf::Types;

/// The layout is disabled if the kernel lacks a field that is needed. Waits then have no objects.
pub fn layout(types: &Types, read_kernel: bool) -> ObjectLayout {
    find(types).filter(|_| read_kernel).unwrap_or_else(ObjectLayout::zeroed)
}

fn find(types: &Types) -> Option<ObjectLayout> {
    let at = |paths: &str| paths.split('|').find_map(|path| types.offset(path));
    let maybe = |paths: &str| at(paths).unwrap_or(ABSENT);
    let count = |path: &str| types.array_len(path).unwrap_or(0) as u32;
    let has_tree = at("vm_fault.real_address").and(at("maple_arange_64.slot")).is_some();
    Some(ObjectLayout {
        enabled: 1,
        page_shift: rustix::param::page_size().ilog2(),
        task_files: at("task_struct.files")?,
        task_fs: at("task_struct.fs")?,
        task_blocker: maybe("task_struct.blocker"),
        files_users: at("files_struct.count")?,
        files_table: at("files_struct.fdt")?,
        table_size: at("fdtable.max_fds")?,
        table_files: at("fdtable.fd")?,
        fs_root: at("fs_struct.root")?,
        file_path: at("file.f_path")?,
        file_user_path: maybe("backing_file.user_path"),
        file_private: at("file.private_data")?,
        file_users: at("file.f_ref|file.f_count")?,
        // A `file_ref_t` counts from 0.
        one_user: at("file.f_ref").is_none().into(),
        file_position_lock: at("file.f_pos_lock")?,
        path_mount: at("path.mnt")?,
        path_dentry: at("path.dentry")?,
        dentry_parent: at("dentry.d_parent")?,
        dentry_name: at("dentry.d_name.name")?,
        dentry_inode: at("dentry.d_inode")?,
        dentry_super: at("dentry.d_sb")?,
        mount_inner: at("mount.mnt")?,
        mount_parent: at("mount.mnt_parent")?,
        mount_point: at("mount.mnt_mountpoint")?,
        mount_root: at("mount.mnt.mnt_root")?,
        mount_super: at("mount.mnt.mnt_sb")?,
        super_device: at("super_block.s_dev")?,
        super_magic: at("super_block.s_magic")?,
        inode_mode: at("inode.i_mode")?,
        inode_lock: at("inode.i_rwsem")?,
        mm_tree_root: if has_tree { maybe("mm_struct.mm_mt.ma_root") } else { ABSENT },
        mm_lock: at("mm_struct.mmap_lock")?,
        node_pivots: maybe("maple_range_64.pivot"),
        range_slots: maybe("maple_range_64.slot"),
        range_pivot_count: count("maple_range_64.pivot"),
        gap_range_slots: maybe("maple_arange_64.slot"),
        gap_range_pivot_count: count("maple_arange_64.pivot"),
        vma_start: at("vm_area_struct.vm_start")?,
        vma_end: at("vm_area_struct.vm_end")?,
        vma_mm: at("vm_area_struct.vm_mm")?,
        vma_flags: at("vm_area_struct.vm_flags")?,
        vma_page: at("vm_area_struct.vm_pgoff")?,
        vma_file: at("vm_area_struct.vm_file")?,
        fault_vma: at("vm_fault.vma")?,
        fault_page: at("vm_fault.address")?,
        fault_address: maybe("vm_fault.real_address"),
        waiter_task: at("wait_queue_entry.private")?,
        waiter_list: at("wait_queue_entry.entry")?,
        // Where a lock has a core, the pointers between locks are to that.
        lock_waiters: maybe("file_lock_core.flc_wait.head|file_lock.fl_wait.head"),
        lock_blocker: maybe("file_lock_core.flc_blocker|file_lock.fl_blocker"),
        lock_file: maybe("file_lock_core.flc_file|file_lock.fl_file"),
        lock_owner: maybe("file_lock_core.flc_owner|file_lock.fl_owner"),
        lock_pid: maybe("file_lock_core.flc_pid|file_lock.fl_pid"),
        mutex_owner: maybe("mutex.owner"),
        rwsem_count: maybe("rw_semaphore.count"),
        rwsem_owner: maybe("rw_semaphore.owner"),
        _pad: 0,
        calls: std::array::from_fn(|number| Sysno::new(number).map_or(call::NONE, call_of)),
    })
}

fn call_of(syscall: Sysno) -> u8 {
    match syscall.name() {
        "read" | "readv" | "pread64" | "preadv" | "preadv2" | "write" | "writev" | "pwrite64"
        | "pwritev" | "pwritev2" | "recvfrom" | "recvmsg" | "recvmmsg" | "sendto" | "sendmsg"
        | "sendmmsg" | "connect" | "fsync" | "fdatasync" | "sync_file_range" | "fallocate"
        | "ftruncate" | "getdents64" | "lseek" | "readahead" | "ioctl" => call::DESCRIPTOR,
        "flock" | "fcntl" => call::FILE_LOCK,
        "poll" | "ppoll" => call::POLL,
        "futex" => call::FUTEX,
        "msync" => call::MAPPING,
        _ => call::NONE,
    }
}
