//! Notices that a probed file is about to be rewritten in place, as `cp` does.
//!
//! Probes stay at their offsets in the inode, where they would land inside the new code's
//! instructions. With a lease, the writer's `open` waits until they are out.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;

use rustix::fs::{AtFlags, StatxFlags, statx};

/// `libc` lacks it for glibc.
const F_SETSIG: i32 = 10;

/// Dropping it lets a writer go on.
pub struct Guard {
    file: File,
    /// Where there is no lease to be had, a change is noticed only afterwards.
    leased: bool,
    stamp: Option<(u64, i64, u32)>,
}

impl Guard {
    pub fn new(file: &File) -> io::Result<Self> {
        let mut guard = Self { file: file.try_clone()?, leased: false, stamp: None };
        // A writer is announced by a signal, and the default one would end the recorder.
        guard.leased = guard.control(F_SETSIG, libc::SIGURG) == 0
            && guard.control(libc::F_SETLEASE, libc::F_RDLCK) == 0;
        guard.stamp = guard.stamp();
        Ok(guard)
    }

    pub fn is_breached(&self) -> bool {
        (self.leased && self.control(libc::F_GETLEASE, 0) == libc::F_UNLCK)
            || self.stamp().is_some_and(|now| Some(now) != self.stamp)
    }

    /// From the kernel's cache, so that no file server is waited for.
    fn stamp(&self) -> Option<(u64, i64, u32)> {
        let flags = AtFlags::EMPTY_PATH | AtFlags::STATX_DONT_SYNC;
        let stat = statx(&self.file, "", flags, StatxFlags::SIZE | StatxFlags::MTIME).ok()?;
        Some((stat.stx_size, stat.stx_mtime.tv_sec, stat.stx_mtime.tv_nsec))
    }

    fn control(&self, command: i32, argument: i32) -> i32 {
        // SAFETY: the descriptor is open, and these commands take an integer.
        unsafe { libc::fcntl(self.file.as_raw_fd(), command, argument) }
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        self.control(libc::F_SETLEASE, libc::F_UNLCK);
    }
}
