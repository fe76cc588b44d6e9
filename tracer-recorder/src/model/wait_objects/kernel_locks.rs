//! Recognizes a wait for one of the kernel's sleeping locks, by its stack.

use tracer_common::wait_objects::owner;
use tracer_format::schema::{Name, State, WaitReason};

use super::SeenWait;
use crate::model::Model;
use crate::model::state::Awaited;
use crate::records::FoundObject;

/// The prefixes of the functions in which a thread waits for a mutex or a read-write semaphore.
const LOCKING: &[&str] = &[
    "__mutex_lock",
    "mutex_lock",
    "rwsem_down_",
    "down_read",
    "down_write",
    "rwbase_",
    "__rwbase_",
];
/// The prefixes of the functions that those sleep in.
const SLEEPING: &[&str] = &["schedule", "__schedule", "rt_mutex_", "__rt_mutex_"];

/// The functions that sleep for one lock only, which is the process's or that of the call's file.
const TAKERS: &[(usize, &str, &[&str])] = &[
    (
        owner::MAPPINGS,
        "mmap_lock",
        &[
            "vm_mmap_pgoff",
            "__vm_munmap",
            "do_mprotect_pkey",
            "do_madvise",
            "madvise_lock",
            "do_mremap",
            "__do_sys_mremap",
            "__do_sys_brk",
            "__mm_populate",
            "lock_mm_and_find_vma",
            "get_mmap_lock_carefully",
            "do_user_addr_fault",
            "do_page_fault",
            "exit_mm",
        ],
    ),
    (
        owner::INODE,
        "i_rwsem",
        &[
            "ext4_buffered_write_iter",
            "ext4_dio_write_iter",
            "ext4_file_write_iter",
            "generic_file_write_iter",
            "shmem_file_write_iter",
            "f2fs_file_write_iter",
            "ovl_write_iter",
            "btrfs_inode_lock",
            "shmem_fallocate",
            "do_truncate",
            "iterate_dir",
        ],
    ),
    (owner::POSITION, "f_pos_lock", &["fdget_pos", "__fdget_pos"]),
];

/// `BLOCKER_TYPE_SEM`, in the low bits of the lock that the kernel notes. A semaphore has no holder.
const SEMAPHORE: u64 = 1;

impl Model {
    pub(super) fn kernel_lock(&mut self, wait: &SeenWait, found: FoundObject) -> Option<Awaited> {
        let is_any =
            |function: &Name, list: &[&str]| list.iter().any(|it| function.starts_with(it));
        let depth =
            wait.kernel.iter().position(|it| !is_any(it, LOCKING) && !is_any(it, SLEEPING))?;
        let caller = wait.kernel[depth].split('.').next()?;
        let taker = || TAKERS.iter().find(|(.., functions)| functions.contains(&caller));
        let noted = Some(found.head.kernel_lock).filter(|&it| it != 0 && it & 3 != SEMAPHORE);
        // The kernel leaves those functions out of the stack of a thread that is still asleep.
        let is_implied = depth == 0 && wait.state == State::Uninterruptible;
        if !(wait.kernel[..depth].iter().any(|it| is_any(it, LOCKING))
            || is_implied && (noted.is_some() || taker().is_some()))
        {
            return None;
        }
        let process = self.registry.threads.get(&wait.key)?.process;
        let objects = &mut self.wait_objects;
        let known = taker().and_then(|&(index, name, _)| {
            let lock = match index {
                owner::MAPPINGS => Awaited {
                    object: Some(objects.names.share(name.into())),
                    object_id: Some(objects.id(process)),
                    ..Awaited::default()
                },
                _ => Awaited {
                    detail: Some(objects.names.share(name.into())),
                    ..objects.file(found)
                },
            };
            lock.object.is_some().then_some((index, lock))
        });
        let (index, lock) = known.unwrap_or_else(|| {
            let object = Some(objects.names.share(format!("lock in {caller}").into()));
            let object_id = noted.map(|address| objects.id(address & !3));
            (owner::NOTED, Awaited { object, object_id, ..Awaited::default() })
        });
        // A thread that has the lock is being handed it, or sleeps for something else.
        let owner = found.head.owners[index];
        if owner == wait.key && is_implied {
            return None;
        }
        let holder =
            (owner != wait.key).then(|| self.registry.task(owner, &mut self.rows)).flatten();
        Some(Awaited { reason: Some(WaitReason::KernelLock), holder, ..lock })
    }
}
