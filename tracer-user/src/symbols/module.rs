//! One module, and the jobs that touch its file.

use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;
use std::time::SystemTime;

use crossbeam_channel::Receiver;

use super::binary::{Binary, Version};
use super::contents::Contents;
use super::locate::{self, Located, Missing};
use super::{FileIdentity, Region, maps};
use crate::foreign::Pid;
use crate::schema::Name;
use crate::text;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ModuleInfo {
    pub path: Name,
    pub build_id: Option<Name>,
}

/// Tells apart what an identity and a path do not.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Variant {
    Plain,
    NoFile,
    Vdso,
    Subvolume(Option<u64>),
}

pub enum Outcome {
    Searched(Result<Located, Missing>),
    Intact(bool),
    Read(Option<Box<Contents>>),
}

pub struct Module {
    pub info: ModuleInfo,
    pub variant: Variant,
    /// The latest mapping of it, through which a closed file is found again.
    pub pid: Pid,
    pub region: Region,
    pub first_seen: SystemTime,
    /// Set when the file is first opened.
    pub version: Option<Version>,
    pub subvolume: Option<u64>,
    pub binary: Option<Arc<Binary>>,
    /// Once it has been read; the inner `None` is a file that could not be.
    pub contents: Option<Option<Box<Contents>>>,
    /// A job that was too slow to wait for.
    pub late: Option<Receiver<Outcome>>,
    /// A search failed, and only a new mapping is worth another.
    pub lost: bool,
    pub used: u64,
}

impl Module {
    pub fn new(pid: Pid, region: &Region, variant: Variant, used: u64) -> Self {
        let path = text::from_bytes(maps::path(region).as_os_str().as_bytes()).into();
        let build_id = match &region.identity {
            FileIdentity::BuildId(id) => Some(hex::encode(id).into()),
            FileIdentity::Inode { .. } => None,
        };
        Self {
            info: ModuleInfo { path, build_id },
            variant,
            pid,
            region: region.clone(),
            first_seen: SystemTime::now(),
            version: None,
            subvolume: None,
            binary: None,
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
        let Self { variant, pid, first_seen, .. } = *self;
        if matches!(variant, Variant::NoFile | Variant::Subvolume(None)) {
            return None;
        }
        let region = self.region.clone();
        Some(move || {
            Outcome::Searched(match variant {
                Variant::Vdso => Binary::vdso(&region).ok_or(Missing::NotFound).map(|binary| {
                    Located { binary, changed: SystemTime::UNIX_EPOCH, subvolume: None }
                }),
                _ => locate::locate(pid, &region, first_seen),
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
