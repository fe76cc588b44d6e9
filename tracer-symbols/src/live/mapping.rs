//! An executable mapping, the file behind it, and the process that made it.

use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use crate::address::{Address, FileOffset};
use crate::untrusted::Pid;
use tracer_format::schema::Nanos;

/// An executable mapping, as the kernel reports it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Region {
    pub start: Address,
    pub size: u64,
    pub file_offset: FileOffset,
    /// The path as the process sees it, or a name such as `[vdso]` or `//anon`. It may end in `
    /// (deleted)`.
    pub path: PathBuf,
    pub identity: FileIdentity,
}

/// The names that the kernel gives to memory which no program opened as a file. The last three are
/// shared memory, `MAP_HUGETLB` memory and System V's segments.
const ANONYMOUS: [&str; 7] =
    ["//anon", "[anon", "[heap]", "[stack]", "/dev/zero", "/anon_hugepage", "/SYSV"];

impl Region {
    /// Returns whether the region lies where a 32-bit process can reach it.
    pub(crate) fn is_narrow(&self) -> bool {
        self.start.0 <= u32::MAX.into()
    }

    pub fn end(&self) -> u64 {
        self.start.0.saturating_add(self.size)
    }

    /// Returns whether a file is mapped, which may be a memfd.
    pub fn is_file(&self) -> bool {
        self.path.is_absolute() && !self.has_prefix("//") && !self.is_anonymous()
    }

    /// Returns whether this is memory that a JIT may write code to.
    pub fn is_generated(&self) -> bool {
        self.is_anonymous() || self.has_prefix("/memfd:")
    }

    /// Returns whether a process may have copied a file's code to this memory. libhugetlbfs uses a
    /// deleted file for that.
    pub fn may_hold_moved_code(&self) -> bool {
        self.is_generated() || super::maps::path(self) != self.path
    }

    fn is_anonymous(&self) -> bool {
        self.path.as_os_str().is_empty() || ANONYMOUS.iter().any(|name| self.has_prefix(name))
    }

    fn has_prefix(&self, prefix: &str) -> bool {
        self.path.as_os_str().as_bytes().starts_with(prefix.as_bytes())
    }
}

/// The numbers that tell the mapped file from another one at the same path.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FileIdentity {
    pub major: u32,
    pub minor: u32,
    pub inode: u64,
    /// The generation tells apart the files that have had this inode number. `/proc` does not show
    /// it, nor does an overlay.
    pub generation: Option<u32>,
}

impl FileIdentity {
    /// Returns whether the two can be the same file. A generation that is not known matches any.
    pub(crate) fn may_be(&self, other: &Self) -> bool {
        (self.major, self.minor, self.inode) == (other.major, other.minor, other.inode)
            && self.generation.zip(other.generation).is_none_or(|(ours, theirs)| ours == theirs)
    }
}

/// A process whose stack is being unwound, and the time of that stack.
#[derive(Clone, Copy, Debug)]
pub struct Target {
    pub pid: Pid,
    /// The id through which its memory is read. That is a thread's if the main thread has exited.
    pub live_thread: Pid,
    /// Where its main stack begins, which tells one exec from the next.
    pub start_stack: u64,
    pub ts: Nanos,
}

/// The process that mapped a region, and when it did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MappingProcess {
    pub pid: Pid,
    /// Another process of the same container, through which the file is looked for if this one has
    /// exited.
    pub container_peer: Option<Pid>,
    /// A hash of the id of the process's container.
    pub container: Option<u64>,
    pub ts: Nanos,
}
