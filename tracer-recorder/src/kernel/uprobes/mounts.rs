//! Detached mounts, which belong to no mount namespace and disappear with their last descriptor.

use std::ffi::CStr;
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

const FSOPEN_CLOEXEC: u32 = 1;
const FSCONFIG_CMD_CREATE: u32 = 6;
const FSMOUNT_CLOEXEC: u32 = 1;
const OPEN_TREE_CLONE: i32 = 1;

/// # Safety
/// `result` must come from a system call that returns a new descriptor.
unsafe fn descriptor(result: libc::c_long) -> io::Result<OwnedFd> {
    match result {
        -1 => Err(io::Error::last_os_error()),
        // SAFETY: passed on to the caller.
        fd => Ok(unsafe { OwnedFd::from_raw_fd(fd as i32) }),
    }
}

/// Mounts one of the kernel's pseudo file systems, and returns its root directory.
pub fn mount(kind: &CStr) -> io::Result<OwnedFd> {
    // SAFETY: the only pointer is a C string, and the first and the last call return descriptors.
    unsafe {
        let context = descriptor(libc::syscall(libc::SYS_fsopen, kind.as_ptr(), FSOPEN_CLOEXEC))?;
        let context = context.as_raw_fd();
        let none = 0usize;
        if libc::syscall(libc::SYS_fsconfig, context, FSCONFIG_CMD_CREATE, none, none, 0) != 0 {
            return Err(io::Error::last_os_error());
        }
        descriptor(libc::syscall(libc::SYS_fsmount, context, FSMOUNT_CLOEXEC, 0))
    }
}

/// Reopens a file through a detached copy of its mount, so that holding it open does not block
/// unmounting. The kernel only copies mounts of the recorder's own namespace. A file from another
/// one is returned unchanged, since that namespace's mounts disappear with its processes anyway.
pub fn unpinned(file: File) -> File {
    let flags = OPEN_TREE_CLONE | libc::O_CLOEXEC | libc::AT_EMPTY_PATH;
    // SAFETY: the only pointer is a C string, and the call returns a descriptor.
    let tree = unsafe {
        descriptor(libc::syscall(libc::SYS_open_tree, file.as_raw_fd(), c"".as_ptr(), flags))
    };
    tree.and_then(|tree| File::open(format!("/proc/self/fd/{}", tree.as_raw_fd()))).unwrap_or(file)
}
