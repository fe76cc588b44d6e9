//! Reads an inode's generation, which tells a file from an earlier one that had the same inode
//! number.

use std::fs::File;
use std::os::fd::AsRawFd;

/// These file systems answer with the same `i_generation` that perf reports. Others are not asked,
/// since FUSE would pass the request to its server.
const FILE_SYSTEMS: [u32; 4] = [
    libc::EXT4_SUPER_MAGIC as u32,
    libc::XFS_SUPER_MAGIC as u32,
    libc::BTRFS_SUPER_MAGIC as u32,
    libc::F2FS_SUPER_MAGIC as u32,
];

pub(crate) fn generation(file: &File) -> Option<u32> {
    let kind = rustix::fs::fstatfs(file).ok()?.f_type as u32;
    FILE_SYSTEMS.contains(&kind).then_some(())?;
    let mut generation = [0u32; 2];
    // SAFETY: the request is declared to write a long, of which file systems write the first int.
    let result = unsafe { libc::ioctl(file.as_raw_fd(), libc::FS_IOC_GETVERSION, &mut generation) };
    (result == 0).then_some(generation[0])
}
