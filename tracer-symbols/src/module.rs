//! One module, and the jobs that touch its file.

use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use crossbeam_channel::Receiver;

use super::binary::{Binary, Version};
use super::contents::Contents;
use super::locate::{self, Located, Missing};
use super::{MappingProcess, Region, maps};
use tracer_format::schema::{Name, Nanos};
use tracer_format::text;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ModuleInfo {
    pub path: Name,
    pub build_id: Option<Name>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Variant {
    Plain,
    NoFile,
    Vdso,
}

impl Variant {
    pub fn of(region: &Region) -> Self {
        match region.path.as_os_str().as_bytes() {
            // A 32-bit process has a vdso of its own kind, which is not ours.
            b"[vdso]" if region.start.0 > u32::MAX.into() => Self::Vdso,
            [b'/', second, ..] if *second != b'/' => Self::Plain,
            _ => Self::NoFile,
        }
    }
}

pub enum Outcome {
    Searched(Result<Located, Missing>),
    Intact(bool),
    Read(Option<Box<Contents>>),
}

pub struct Module {
    pub info: ModuleInfo,
    pub variant: Variant,
    /// The mapping through which its file is open, or else the latest, to find it again.
    pub mapper: MappingProcess,
    pub region: Region,
    pub first_mapped: Nanos,
    /// These are set when a file is opened.
    pub content: Option<Version>,
    pub changed: Option<Nanos>,
    pub may_have_snapshots: bool,
    /// The latest container in which its file was found, and the inode there.
    pub found_in: Option<(u64, u64)>,
    pub binary: Option<Arc<Binary>>,
    /// When it was found that no process maps the open file.
    pub unused_since: Option<Nanos>,
    /// Once it has been read; the inner `None` is a file that could not be.
    pub contents: Option<Option<Box<Contents>>>,
    /// A job that was too slow to wait for.
    pub late: Option<Receiver<Outcome>>,
    /// A search failed, and only a new mapping is worth another.
    pub lost: bool,
    pub used: u64,
}

impl Module {
    pub fn new(mapper: MappingProcess, region: &Region, used: u64) -> Self {
        let path = text::from_bytes(maps::path(region).as_os_str().as_bytes()).into();
        Self {
            info: ModuleInfo { path, build_id: None },
            variant: Variant::of(region),
            mapper,
            region: region.clone(),
            first_mapped: mapper.ts,
            content: None,
            changed: None,
            may_have_snapshots: false,
            found_in: None,
            binary: None,
            unused_since: None,
            contents: None,
            late: None,
            lost: false,
            used,
        }
    }

    /// The memory that its tables take.
    pub fn bytes(&self) -> usize {
        self.contents.iter().flatten().map(|contents| contents.bytes()).sum()
    }

    /// `None` if there is no file to look for.
    pub fn searching(&self) -> Option<impl FnOnce() -> Outcome + use<>> {
        let (variant, mapper, region) = (self.variant, self.mapper, self.region.clone());
        (variant != Variant::NoFile).then_some(move || {
            Outcome::Searched(match variant {
                Variant::Vdso => Binary::vdso(&region)
                    .map(|binary| Located { binary, changed: None, may_have_snapshots: false })
                    .ok_or(Missing::NotFound),
                _ => locate::locate(mapper, &region),
            })
        })
    }

    /// `None` unless the file is open.
    pub fn reading(&self) -> Option<impl FnOnce() -> Outcome + use<>> {
        let (binary, path) = (self.binary.clone()?, maps::path(&self.region).to_owned());
        Some(move || {
            let contents = binary.read(&path).map(Box::new);
            if binary.is_intact() { Outcome::Read(contents) } else { Outcome::Intact(false) }
        })
    }
}
