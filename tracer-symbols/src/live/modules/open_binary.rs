//! A binary that a process has mapped, held open so that it can be read after the process has gone.

use std::fs::{File, Metadata};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::fs::MemfdFlags;

use super::code_tables::CodeTables;
use super::{digest, inode};
use crate::binary::debug_file;
use crate::binary::elf::Elf;
use crate::live::mapping::Region;
use crate::live::maps;
use crate::untrusted::{Pid, Root};

const MAX_VDSO_BYTES: u64 = 1 << 20;

/// The facts that tell one content of a file from the next, when the file is rewritten in place.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct FileVersion {
    size: u64,
    modified: (i64, i64),
    inode: u64,
    pub generation: Option<u32>,
    pub build_id: Option<Vec<u8>>,
    symbols: Option<u32>,
}

pub(crate) struct OpenBinary {
    pub file: File,
    /// The root directory in which its debug file is looked for.
    root: Option<Root>,
    pub version: FileVersion,
    /// The file's ctime when it was opened. Unlike its mtime, no program can set that back.
    changed: (i64, i64),
}

impl FileVersion {
    fn read(file: &File, metadata: &Metadata, symbols: Option<u32>) -> Self {
        let build_id = Elf::read(file).and_then(|elf| elf.build_id(file));
        let size = metadata.len();
        let modified = (metadata.mtime(), metadata.mtime_nsec());
        Self {
            size,
            modified,
            inode: metadata.ino(),
            generation: inode::generation(file),
            build_id,
            symbols,
        }
    }

    /// Returns the part of the version that all copies of the file share, such as the copies in the
    /// containers of one image.
    pub(crate) fn content(&self) -> Self {
        match (&self.build_id, self.symbols) {
            (None, _) => self.clone(),
            (Some(_), Some(_)) => {
                Self { modified: (0, 0), inode: 0, generation: None, ..self.clone() }
            }
            // An image's layers keep their files' times, and a new build has another.
            (Some(_), None) => Self { inode: 0, generation: None, ..self.clone() },
        }
    }
}

impl OpenBinary {
    pub(crate) fn new(file: File, root: Option<Root>) -> io::Result<Self> {
        let metadata = file.metadata()?;
        let version = FileVersion::read(&file, &metadata, digest::of_symbols(&file));
        Ok(Self { file, root, version, changed: (metadata.ctime(), metadata.ctime_nsec()) })
    }

    /// Returns a copy of the vdso that `pid` maps at `region`. A process can change its own, so the
    /// recorder's is used if it can be the same one.
    pub(crate) fn vdso(pid: Pid, region: &Region) -> Option<Self> {
        let own = maps::read("/proc/self/maps").into_iter().find(|own| own.path == region.path)?;
        let (pid, source) = if region.is_narrow() { (pid, region) } else { (Pid::own(), &own) };
        if source.size < region.size || source.size > MAX_VDSO_BYTES {
            return None;
        }
        let mut image = vec![0; source.size as usize];
        pid.read_memory(source.start.0, &mut image).ok()?;
        let mut file = File::from(rustix::fs::memfd_create("vdso", MemfdFlags::CLOEXEC).ok()?);
        file.write_all(&image).ok()?;
        Self::new(file, Some(Root::Ours)).ok()
    }

    pub(crate) fn file(&self) -> &File {
        &self.file
    }

    /// Returns whether the file is unchanged since it was opened.
    pub(crate) fn is_intact(&self) -> bool {
        match self.file.metadata() {
            Ok(now) => {
                let symbols = match (now.ctime(), now.ctime_nsec()) == self.changed {
                    true => self.version.symbols,
                    false => digest::of_symbols(&self.file),
                };
                FileVersion::read(&self.file, &now, symbols) == self.version
            }
            // fuse-overlayfs can still read a file of a deleted image, but fails `stat` on it.
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                Elf::read(&self.file).map(|elf| elf.build_id(&self.file)).as_ref()
                    == Some(&self.version.build_id)
            }
            Err(_) => false,
        }
    }

    /// Reads the file's tables. `path` is where the process found the file. The caller must check
    /// `is_intact` afterwards, since the file may change while it is read.
    pub(crate) fn read(&self, path: &Path) -> Option<CodeTables> {
        CodeTables::read(&self.file, |elf| {
            let root = self.root.as_ref()?;
            debug_file::find(path, &self.file, elf, |path| root.open(path).ok())
        })
    }
}
