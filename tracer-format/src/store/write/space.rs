//! Decides how much of its file system a recording may take.

use std::io::{self, ErrorKind};
use std::ops::{Add, Sub};

use crate::store::directory::Directory;

/// A recording leaves one part in this many of the file system to others, up to [`MAX_RESERVED`].
const RESERVED_SHARE: u64 = 20;
const MAX_RESERVED: Usage = Usage { bytes: 1 << 30, inodes: 1 << 16 };
/// Up to this many bytes of the blocks that a file system reserves for root count as free. A disk
/// that is full for everyone else can then still be traced.
const MAX_FROM_ROOTS_RESERVE: u64 = 64 << 20;
/// This stands for no limit, and is small enough that sums of it do not overflow.
const UNLIMITED: u64 = 1 << 60;

/// An amount of disk space and of inodes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    pub bytes: u64,
    pub inodes: u64,
}

impl Usage {
    pub fn exceeds(self, limit: Self) -> bool {
        self.bytes > limit.bytes || self.inodes > limit.inodes
    }

    pub fn max(self, other: Self) -> Self {
        self.zip(other, u64::max)
    }

    fn zip(self, other: Self, join: impl Fn(u64, u64) -> u64) -> Self {
        Self { bytes: join(self.bytes, other.bytes), inodes: join(self.inodes, other.inodes) }
    }
}

impl Add for Usage {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        self.zip(other, u64::saturating_add)
    }
}

impl Sub for Usage {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self.zip(other, u64::saturating_sub)
    }
}

/// The size of a file system, and how much of it is free.
#[derive(Clone, Copy, Debug)]
pub struct Space {
    pub free: Usage,
    size: Usage,
}

impl Space {
    /// Measures the file system of `directory`. One that reports no size, or no count of inodes,
    /// has no such limit.
    pub(super) fn of(directory: &Directory) -> Self {
        let stat = rustix::fs::fstatvfs(directory).ok();
        let measure = |count: fn(&rustix::fs::StatVfs) -> [u64; 3]| match stat.as_ref().map(count) {
            Some([free, size, unit]) if size > 0 => [free, size].map(|it| it.saturating_mul(unit)),
            _ => [UNLIMITED; 2],
        };
        let mut bytes = measure(|stat| [stat.f_bavail, stat.f_blocks, stat.f_frsize]);
        if rustix::process::geteuid().is_root() {
            let [unused, _] = measure(|stat| [stat.f_bfree, stat.f_blocks, stat.f_frsize]);
            bytes[0] = free_for_root(bytes[0], unused);
        }
        let inodes = measure(|stat| [stat.f_favail, stat.f_files, 1]);
        let [free, size] = [0, 1].map(|at| Usage { bytes: bytes[at], inodes: inodes[at] });
        Self { free, size }
    }

    /// Returns whether the file system reports a size.
    pub fn has_size(self) -> bool {
        self.size.bytes != UNLIMITED
    }

    /// Returns the maximum that a recording may hold, given that it already holds `own`. If too
    /// little is free to leave the whole reserve, the recording may still take as much as it
    /// leaves.
    pub fn allowance(self, own: Usage) -> Usage {
        let reserved = self.size.zip(MAX_RESERVED, |size, limit| limit.min(size / RESERVED_SHARE));
        (self.free + own).zip(reserved, |all, reserved| all - reserved.min(all / 2))
    }

    /// Returns an error that [`is_disk_full`] recognizes, if `own` exceeds its allowance.
    pub fn check(self, own: Usage) -> io::Result<()> {
        let what = match self.allowance(own) {
            limit if own.bytes > limit.bytes => "space",
            limit if own.inodes > limit.inodes => "inodes",
            _ => return Ok(()),
        };
        let cause = format!("the disk is nearly out of {what}, and the rest is left to others");
        Err(io::Error::new(ErrorKind::StorageFull, cause))
    }
}

fn free_for_root(available: u64, unused: u64) -> u64 {
    available.max(unused.min(MAX_FROM_ROOTS_RESERVE))
}

/// Returns whether the error means that the file system is out of blocks, inodes or quota.
pub fn is_disk_full(error: &anyhow::Error) -> bool {
    let mut causes = error.chain().filter_map(|cause| cause.downcast_ref::<io::Error>());
    causes.any(|cause| matches!(cause.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded))
}

#[cfg(test)]
mod tests {
    use rustix::io::Errno;

    use super::*;
    use crate::store::directory::failure;

    #[test]
    fn a_recording_leaves_the_reserve_or_as_much_as_it_takes() {
        let mib = |count: u64| Usage { bytes: count << 20, inodes: 0 };
        let allowed =
            |size, free, own| Space { free: mib(free), size: mib(size) }.allowance(mib(own));
        assert_eq!(allowed(1 << 20, 5000, 120), mib(4096));
        assert_eq!(allowed(2000, 900, 100), mib(900));
        assert_eq!(allowed(1 << 20, 60, 0), mib(30));
        assert_eq!(allowed(1 << 20, 0, 60), mib(30));
    }

    #[test]
    fn root_can_record_a_little_on_a_disk_that_is_full_for_others() {
        let mib = |count: u64| Usage { bytes: count << 20, inodes: 0 };
        let fits = |(unused, own): (u64, u64)| {
            let free = Usage { bytes: free_for_root(0, unused << 20), inodes: 0 };
            Space { free, size: mib(100_000) }.check(mib(own)).is_ok()
        };
        let cases = [(5000, 1), (5000, 64), (5000, 65), (0, 1)];
        assert_eq!(cases.map(fits), [true, true, false, false]);
    }

    #[test]
    fn a_quota_is_a_full_disk_and_other_errors_are_not() {
        let is_full = |errno| is_disk_full(&failure("create", "x".as_ref(), errno).context("more"));
        let errors = [Errno::NOSPC, Errno::DQUOT, Errno::IO, Errno::FBIG];
        assert_eq!(errors.map(is_full), [true, true, false, false]);
    }
}
