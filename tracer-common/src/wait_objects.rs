//! What a thread waited on: a file, a socket or a lock. It travels with the stack of a long wait.

use bytemuck::{Pod, Zeroable};

use crate::records::ThreadKey;
use crate::sockets::Endpoint;

/// A path stops growing towards its root once it has this many bytes.
pub const MAX_NAMES: usize = 768;
/// No system call that names an object has a higher number.
pub const MAX_CALLS: usize = 512;

/// How a system call names its object.
pub mod call {
    pub const NONE: u8 = 0;
    /// The first argument is a descriptor.
    pub const DESCRIPTOR: u8 = 1;
    /// The same, for a call that can wait for a lock on the file.
    pub const FILE_LOCK: u8 = 2;
    /// The first two arguments are an array of `pollfd` and its length.
    pub const POLL: u8 = 3;
    pub const FUTEX: u8 = 4;
    /// The first argument is an address in a mapped file.
    pub const MAPPING: u8 = 5;
    /// This stands for a page fault in user code, which is no system call.
    pub const FAULT: u8 = 6;
}

/// `FUTEX_PRIVATE_FLAG`.
pub const FUTEX_PRIVATE: u64 = 128;

/// The indexes of [`WaitObject::owners`].
pub mod owner {
    /// The process's `mmap_lock`.
    pub const MAPPINGS: usize = 0;
    /// The file's `i_rwsem`.
    pub const INODE: usize = 1;
    /// The file's `f_pos_lock`.
    pub const POSITION: usize = 2;
    /// The lock at [`super::WaitObject::kernel_lock`].
    pub const NOTED: usize = 3;
}

/// The object of a wait. Its names precede it, padded to a whole word: those along a file's path,
/// innermost first and each with a NUL, or the address of a Unix socket.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct WaitObject {
    /// The first arguments of the system call.
    pub arguments: [u64; 4],
    /// Where in the file a shared futex lies.
    pub offset: u64,
    /// These three identify the file.
    pub inode: u64,
    pub device: u32,
    pub generation: u32,
    /// The address of the kernel's lock for which the thread sleeps, where the kernel notes that.
    pub kernel_lock: u64,
    /// The user's memory from the futex on. This and the next two are only read for a wait that is
    /// still open, or that a signal ended.
    pub words: [u32; 8],
    /// Who has each of the kernel's locks that the thread may wait for. See [`owner`].
    pub owners: [ThreadKey; 4],
    /// The global pid of the process that took the file lock which is in the way, or 0.
    pub locker: u32,
    pub peer: Endpoint,
    pub names_len: u16,
    /// The file's `i_mode`.
    pub mode: u16,
    /// Any of the constants below.
    pub flags: u16,
    /// One of [`call`].
    pub call: u8,
    pub _pad: u8,
}

impl WaitObject {
    pub const HAS_FILE: u16 = 1;
    /// The names reach the root.
    pub const WHOLE_PATH: u16 = 2;
    /// The file is in no directory, as a pipe or a memfd is.
    pub const PATHLESS: u16 = 4;
    /// The futex is in memory that no other process shares.
    pub const PRIVATE: u16 = 8;
    /// The file lock that is in the way belongs to an open file which has several descriptors.
    pub const INHERITED: u16 = 16;
}

/// Offsets in the running kernel's structures. The recorder's `kernel/bpf/wait_objects.rs` has the
/// kernel's name for each, and says which may be absent.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct ObjectLayout {
    /// The kernel has the fields that are needed, and lets the programs read them.
    pub enabled: u32,
    pub page_shift: u32,
    pub task_files: u32,
    pub task_fs: u32,
    pub task_blocker: u32,
    pub files_users: u32,
    pub files_table: u32,
    pub table_size: u32,
    pub table_files: u32,
    pub fs_root: u32,
    pub file_path: u32,
    pub file_user_path: u32,
    pub file_private: u32,
    pub file_users: u32,
    /// The value of that field for one user.
    pub one_user: u32,
    pub file_position_lock: u32,
    pub path_mount: u32,
    pub path_dentry: u32,
    pub dentry_parent: u32,
    pub dentry_name: u32,
    pub dentry_inode: u32,
    pub dentry_super: u32,
    /// Where a `mount` has its `vfsmount`, to which a path points.
    pub mount_inner: u32,
    pub mount_parent: u32,
    pub mount_point: u32,
    pub mount_root: u32,
    pub mount_super: u32,
    pub super_device: u32,
    pub super_magic: u32,
    pub inode_mode: u32,
    pub inode_lock: u32,
    pub mm_tree_root: u32,
    pub mm_lock: u32,
    /// These are for the two kinds of node in the tree of mappings.
    pub node_pivots: u32,
    pub range_slots: u32,
    pub range_pivot_count: u32,
    pub gap_range_slots: u32,
    pub gap_range_pivot_count: u32,
    pub vma_start: u32,
    pub vma_end: u32,
    pub vma_mm: u32,
    pub vma_flags: u32,
    pub vma_page: u32,
    pub vma_file: u32,
    pub fault_vma: u32,
    pub fault_page: u32,
    pub fault_address: u32,
    pub waiter_task: u32,
    pub waiter_list: u32,
    pub lock_waiters: u32,
    pub lock_blocker: u32,
    pub lock_file: u32,
    pub lock_owner: u32,
    pub lock_pid: u32,
    pub mutex_owner: u32,
    pub rwsem_count: u32,
    pub rwsem_owner: u32,
    pub _pad: u32,
    /// One of [`call`] for each system call's number.
    pub calls: [u8; MAX_CALLS],
}

const _: () = assert!(size_of::<WaitObject>().is_multiple_of(8));
