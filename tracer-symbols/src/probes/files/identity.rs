//! Identifies the inode that the kernel would put a file's probes on, and notices when the file
//! changes.

use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;

use crate::live::mapping::Region;
use crate::untrusted::UnopenedFile;

const OVERLAYFS: u32 = libc::OVERLAYFS_SUPER_MAGIC as u32;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct InodeIdentity {
    device: u64,
    inode: u64,
    overlaid: bool,
    /// The file's size, mtime and ctime.
    stamp: (u64, [i64; 2], [i64; 2]),
}

impl InodeIdentity {
    fn new(status: &Metadata, file_system: Option<u32>) -> Self {
        let written = [status.mtime(), status.mtime_nsec()];
        let stamp = (status.len(), written, [status.ctime(), status.ctime_nsec()]);
        let overlaid = file_system == Some(OVERLAYFS);
        Self { device: status.dev(), inode: status.ino(), overlaid, stamp }
    }

    pub fn of(found: &UnopenedFile) -> Self {
        Self::new(&found.metadata, found.file_system())
    }

    pub fn of_file(file: &File) -> io::Result<Self> {
        Ok(Self::new(&file.metadata()?, Some(rustix::fs::fstatfs(file)?.f_type as u32)))
    }

    /// Returns whether probes on the two files would land on the same inode.
    ///
    /// A probe goes on the file under an overlay. Each overlay mount shows that file with a device
    /// of its own, and perhaps with a layer in the inode number's high bits, but leaves the size
    /// and the times alone.
    pub fn is(&self, other: &Self) -> bool {
        self.has_same_inode_as(other)
            || ((self.overlaid || other.overlaid)
                && (self.inode as u32, self.stamp) == (other.inode as u32, other.stamp))
    }

    pub fn has_same_inode_as(&self, other: &Self) -> bool {
        (self.device, self.inode) == (other.device, other.inode)
    }

    pub fn is_unchanged(&self, other: &Self) -> bool {
        self.is(other) && self.stamp == other.stamp
    }

    /// Returns whether this probed file is the one that a path with the `found` identity leads to.
    pub fn leads_to(&self, found: &Self) -> bool {
        // A touch through an overlay copies the file up, and to the kernel the copy is another file.
        self.has_same_inode_as(found) && !found.overlaid || self.is_unchanged(found)
    }

    /// Given two identities of one file, returns whether it was not written between them.
    pub fn has_contents_of(&self, other: &Self) -> bool {
        (self.stamp.0, self.stamp.1) == (other.stamp.0, other.stamp.1)
    }

    pub fn size(&self) -> u64 {
        self.stamp.0
    }

    /// Returns whether a mapping with this inode number may be of this file. A mapping shows
    /// another device on overlays and on btrfs, so only the inode can be compared.
    pub fn may_have(&self, inode: u64) -> bool {
        inode as u32 == self.inode as u32
    }

    pub fn may_be(&self, region: &Region) -> bool {
        self.may_have(region.identity.inode)
    }
}
