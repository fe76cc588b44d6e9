//! The state of one module, and the jobs that touch its file on the worker's thread.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crossbeam_channel::Receiver;

use super::code_tables::CodeTables;
use super::held::HeldPrograms;
use super::locate::{self, Located, Missing};
use super::open_binary::{FileVersion, OpenBinary};
use crate::address::Address;
use crate::live::mapping::{MappingProcess, Region};
use crate::live::{clock, maps};
use crate::untrusted::Pid;
use tracer_format::schema::{Name, Nanos, ProcessId};
use tracer_format::text;

/// Identifies one content of a file at one path, or one kind of region that has no file. An id is
/// never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ModuleId(pub u64);

/// A mapping that a live process of the scope has made. The process may have unmapped it since.
#[derive(Clone, Copy)]
pub struct LiveMapping {
    pub process: ProcessId,
    pub pid: Pid,
    pub module: ModuleId,
    pub start: Address,
    /// Whether it is memory that a JIT may write code to.
    pub generated: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ModuleInfo {
    pub path: Name,
    pub build_id: Option<Name>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum RegionKind {
    File,
    NoFile,
    /// A 32-bit process has a vdso of its own kind.
    Vdso {
        is_narrow: bool,
    },
}

impl RegionKind {
    pub(crate) fn of(region: &Region) -> Self {
        match region.path.as_os_str().as_bytes() {
            b"[vdso]" => Self::Vdso { is_narrow: region.is_narrow() },
            [b'/', ..] if region.is_file() => Self::File,
            _ => Self::NoFile,
        }
    }
}

/// The result of a job that looked at a module's file.
pub(crate) enum Outcome {
    Searched(Result<Located, Missing>),
    Intact(bool),
    Read(Option<Box<CodeTables>>),
}

pub(crate) struct Module {
    pub info: ModuleInfo,
    pub kind: RegionKind,
    /// The mapping through which the file is open. If it is closed, this is the latest mapping,
    /// through which it can be found again.
    pub mapper: MappingProcess,
    pub region: Region,
    pub first_mapped: Nanos,
    /// The file's content, as [`FileVersion::content`] gives it. This field and the next two are set
    /// when a file is opened.
    pub content: Option<FileVersion>,
    pub changed: Option<Nanos>,
    pub may_have_snapshots: bool,
    /// The path as processes see it, if their mappings have another.
    pub seen_path: Option<PathBuf>,
    /// The file was found to have changed after it was mapped, and no later than this.
    pub in_doubt_until: Option<Nanos>,
    /// The latest container in which the file was found, and its inode number there.
    pub found_in: Option<(u64, u64)>,
    pub binary: Option<Arc<OpenBinary>>,
    /// The time at which we found that no process maps the open file.
    pub unused_since: Option<Nanos>,
    /// The outer `None` means that the tables have not been read, and the inner one that they could
    /// not be.
    pub tables: Option<Option<Box<CodeTables>>>,
    /// The channel on which a job that timed out will deliver its outcome.
    pub late: Option<Receiver<Outcome>>,
    /// Whether the last search for the file failed. Only a new mapping justifies another search.
    pub search_failed: bool,
    /// The value of the cache's use counter when the module was last used.
    pub last_used: u64,
}

pub(super) fn name(path: &Path) -> Name {
    text::from_bytes(path.as_os_str().as_bytes()).into()
}

impl Module {
    pub(crate) fn new(mapper: MappingProcess, region: &Region, last_used: u64) -> Self {
        Self {
            info: ModuleInfo { path: name(maps::path(region)), build_id: None },
            kind: RegionKind::of(region),
            mapper,
            region: region.clone(),
            first_mapped: mapper.ts,
            content: None,
            changed: None,
            may_have_snapshots: false,
            seen_path: None,
            in_doubt_until: None,
            found_in: None,
            binary: None,
            unused_since: None,
            tables: None,
            late: None,
            search_failed: false,
            last_used,
        }
    }

    /// Returns whether a mapping with the same path, device and inode can be of another module.
    pub(crate) fn is_ambiguous(&self) -> bool {
        self.may_have_snapshots || self.seen_path.is_some()
    }

    /// Returns how much memory the module's tables take.
    pub(crate) fn heap_bytes(&self) -> usize {
        self.tables.iter().flatten().map(|tables| tables.heap_bytes()).sum()
    }

    /// Returns a job that finds and opens the file, or `None` if the region has no file.
    pub(crate) fn search_job(
        &self,
        held: HeldPrograms,
    ) -> Option<impl FnOnce() -> Outcome + use<>> {
        let kind = self.kind;
        // A content that is known proves the file, whatever has happened to it since it was mapped.
        let ts = if self.content.is_some() { clock::now() as Nanos } else { self.mapper.ts };
        let mapper = MappingProcess { ts, ..self.mapper };
        let region = self.region.clone();
        (kind != RegionKind::NoFile).then_some(move || {
            Outcome::Searched(match kind {
                RegionKind::Vdso { .. } => OpenBinary::vdso(mapper.pid, &region)
                    .map(|binary| Located {
                        binary,
                        changed: None,
                        may_have_snapshots: false,
                        seen_path: None,
                    })
                    .ok_or(Missing::NotFound),
                _ => locate::locate_among(&held.of(mapper.pid), mapper, &region),
            })
        })
    }

    /// Returns a job that reads the tables, or `None` if the file is not open.
    pub(crate) fn read_job(&self) -> Option<impl FnOnce() -> Outcome + use<>> {
        let binary = self.binary.clone()?;
        let path = self.seen_path.as_deref().unwrap_or(maps::path(&self.region)).to_owned();
        Some(move || {
            let tables = binary.read(&path).map(Box::new);
            if binary.is_intact() { Outcome::Read(tables) } else { Outcome::Intact(false) }
        })
    }
}
