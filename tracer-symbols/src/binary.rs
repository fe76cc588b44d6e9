//! An open file that was once mapped.

use std::fs::{File, Metadata};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::fs::MemfdFlags;

use super::contents::Contents;
use super::elf::Elf;
use super::{Region, debug, maps};
use crate::inode;
use crate::untrusted::{Pid, Root};

/// What tells one content of a file from the next.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Version {
    size: u64,
    modified: (i64, i64),
    inode: u64,
    pub generation: Option<u32>,
    pub build_id: Option<Vec<u8>>,
}

pub struct Binary {
    file: File,
    /// Where its debug file may be.
    root: Option<Root>,
    pub version: Version,
}

impl Version {
    fn read(file: &File, metadata: &Metadata) -> Self {
        let build_id = Elf::read(file).and_then(|elf| elf.build_id(file));
        let (size, modified) = (metadata.len(), (metadata.mtime(), metadata.mtime_nsec()));
        Self {
            size,
            modified,
            inode: metadata.ino(),
            generation: inode::generation(file),
            build_id,
        }
    }

    /// The part that all copies of the file share, as those in the containers of one image do.
    pub fn content(&self) -> Self {
        match &self.build_id {
            Some(id) => Self { size: self.size, build_id: Some(id.clone()), ..Self::default() },
            None => self.clone(),
        }
    }
}

impl Binary {
    pub fn new(file: File, root: Option<Root>) -> io::Result<Self> {
        Ok(Self { version: Version::read(&file, &file.metadata()?), file, root })
    }

    /// Our own vdso, if `region` can be the same one.
    pub fn vdso(region: &Region) -> Option<Self> {
        let own = maps::read("/proc/self/maps").into_iter().find(|own| own.path == region.path)?;
        if own.size < region.size {
            return None;
        }
        let mut image = vec![0; own.size as usize];
        Pid::own().read_memory(own.start.0, &mut image).ok()?;
        let mut file = File::from(rustix::fs::memfd_create("vdso", MemfdFlags::CLOEXEC).ok()?);
        file.write_all(&image).ok()?;
        Self::new(file, Some(Root::Ours)).ok()
    }

    /// False once the file has been rewritten in place.
    pub fn is_intact(&self) -> bool {
        match self.file.metadata() {
            Ok(now) => Version::read(&self.file, &now) == self.version,
            // fuse-overlayfs still reads a deleted image's file, but no longer describes it.
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                Elf::read(&self.file).map(|elf| elf.build_id(&self.file)).as_ref()
                    == Some(&self.version.build_id)
            }
            Err(_) => false,
        }
    }

    /// `path` is where the process found it. Check `is_intact` afterwards.
    pub fn read(&self, path: &Path) -> Option<Contents> {
        Contents::read(&self.file, |elf| {
            debug::separate(self.root.as_ref()?, path, &self.file, elf)
        })
    }
}
