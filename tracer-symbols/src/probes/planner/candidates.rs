//! Finds the files that may get probes although nobody has named them: those that a process runs,
//! or is about to.

use std::collections::HashSet;
use std::fs::File;
use std::path::PathBuf;

use object::elf::{DT_NEEDED, DT_STRTAB, PT_DYNAMIC};
use tracer_format::text::until_nul;

use crate::binary::elf::{Elf, read_array};
use crate::live::mapping::Region;
use crate::probes::files::identity::InodeIdentity;
use crate::probes::files::processes;
use crate::probes::files::resolve::{self, Binary};
use crate::untrusted::Pid;

const MAX_DYNAMIC_ENTRIES: u64 = 1024;
const MAX_LIBRARIES: usize = 64;

/// An open file that may have something to probe in it.
pub struct Candidate {
    pub file: File,
    pub path: PathBuf,
    pub identity: InodeIdentity,
}

impl From<Binary<'_>> for Candidate {
    fn from(Binary { file, path, identity, .. }: Binary) -> Self {
        Self { file, path, identity }
    }
}

impl Candidate {
    /// Returns the files that a process runs, of those whose mappings are `wanted`.
    pub fn mapped(pid: Pid, wanted: impl Fn(&Region) -> bool) -> Vec<Self> {
        let views = processes::views(&[pid]).unwrap_or_default();
        let files = views.iter().flat_map(|view| resolve::mapped_files(view, &wanted));
        files.map(Self::from).collect()
    }

    /// Returns the files that a path or a bare name means to these processes, or to us if there are
    /// none.
    pub fn named(name: &str, pids: &[Pid]) -> Vec<Self> {
        let views = processes::views(pids).unwrap_or_default();
        let files = resolve::binaries(name, &views, &mut Vec::new()).unwrap_or_default();
        files.into_iter().map(Self::from).collect()
    }

    pub fn program(pid: Pid) -> Option<Self> {
        Self::named(&format!("/proc/{}/exe", pid.0), &[]).pop()
    }

    /// Returns the first library with a `wanted` name that the loader is likely to give this
    /// program, in the root of `pid`, directly or for another library.
    pub fn linked(&self, pid: Pid, wanted: impl Fn(&str) -> bool) -> Option<Self> {
        let views = processes::views(&[pid]).ok()?;
        let open = |name: &str| resolve::library(views.first()?, name).map(Self::from);
        let (mut names, mut seen) = (needed(&self.file)?, HashSet::new());
        while seen.len() < MAX_LIBRARIES {
            if let Some(name) = names.iter().find(|name| wanted(name)) {
                return open(name);
            }
            let name = names.pop()?;
            if seen.insert(name.clone()) {
                names.extend(open(&name).and_then(|it| needed(&it.file)).unwrap_or_default());
            }
        }
        None
    }
}

/// Returns the names of the libraries that a file asks the loader for.
fn needed(file: &File) -> Option<Vec<String>> {
    let elf = Elf::read(file).filter(|elf| elf.is_64)?;
    let dynamic = elf.segments.iter().find(|segment| segment.kind == PT_DYNAMIC)?;
    let count = (dynamic.size / 16).min(MAX_DYNAMIC_ENTRIES);
    let entries = read_array(file, dynamic.offset, count, |entry: &[u64; 2]| *entry)?;
    let values = |tag: i64| entries.iter().filter(move |it| it[0] == tag as u64).map(|it| it[1]);
    let names = values(DT_STRTAB).next()?;
    let name = |at| {
        let bytes = elf.read_loaded::<64>(file, names.checked_add(at)?)?;
        String::from_utf8(until_nul(&bytes).into()).ok()
    };
    Some(values(DT_NEEDED).take(MAX_LIBRARIES).filter_map(name).collect())
}
