//! An open file that was once mapped, and the names in it.

use std::fs::{File, Metadata};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;

use rustix::fs::MemfdFlags;

use super::demangle::demangle;
use super::elf::{self, Elf};
use super::table::Table;
use super::{FileOffset, Region, maps};
use crate::schema::Name;

/// What tells one content of a file from the next.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Version {
    size: u64,
    modified: (i64, i64),
    pub build_id: Option<Vec<u8>>,
}

pub struct Binary {
    file: File,
    pub version: Version,
    /// The ctime at which `version` last held.
    checked: (i64, i64),
    names: Option<Option<(Elf, Table)>>,
}

impl Version {
    fn read(file: &File, metadata: &Metadata) -> Self {
        let build_id = Elf::read(file).and_then(|elf| elf.build_id(file));
        Self { size: metadata.len(), modified: (metadata.mtime(), metadata.mtime_nsec()), build_id }
    }
}

impl Binary {
    pub fn new(file: File) -> io::Result<Self> {
        let metadata = file.metadata()?;
        let version = Version::read(&file, &metadata);
        Ok(Self { file, version, checked: (metadata.ctime(), metadata.ctime_nsec()), names: None })
    }

    /// Our own vdso, if `region` can be the same one.
    pub fn vdso(region: &Region) -> Option<Self> {
        let own = maps::read("/proc/self/maps").into_iter().find(|own| own.path == region.path)?;
        if own.size < region.size {
            return None;
        }
        let image = elf::read_at(&File::open("/proc/self/mem").ok()?, own.start.0, own.size)?;
        let mut file = File::from(rustix::fs::memfd_create("vdso", MemfdFlags::CLOEXEC).ok()?);
        file.write_all(&image).ok()?;
        Self::new(file).ok()
    }

    /// False once the file has been rewritten in place. Usually one `fstat`.
    pub fn is_intact(&mut self) -> bool {
        let Ok(metadata) = self.file.metadata() else { return false };
        let changed = (metadata.ctime(), metadata.ctime_nsec());
        // Deleting or renaming a file moves its ctime too, so that alone proves nothing.
        let same = changed == self.checked && metadata.len() == self.version.size;
        if !same && Version::read(&self.file, &metadata) != self.version {
            return false;
        }
        self.checked = changed;
        true
    }

    /// Check `is_intact` afterwards: the file can change during the read.
    pub fn function(&mut self, offset: FileOffset) -> Option<Name> {
        let file = &self.file;
        let read = || {
            let mut elf = Elf::read(file)?;
            let table = Table::read(file, &elf);
            elf.sections = Vec::new();
            Some((elf, table))
        };
        let (elf, table) = self.names.get_or_insert_with(read).as_ref()?;
        Some(demangle(&table.name(file, elf.code_address(offset)?)?).into())
    }

    /// The memory that its names take.
    pub fn bytes(&self) -> usize {
        self.names
            .iter()
            .flatten()
            .map(|(elf, table)| size_of_val(elf.segments.as_slice()) + table.bytes())
            .sum()
    }

    pub fn drop_names(&mut self) {
        self.names = None;
    }
}
