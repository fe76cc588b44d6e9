//! Places each probe site of a file exactly once, or reports which one the kernel refuses.

use std::collections::{BTreeMap, HashSet};
use std::fs::File;
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};

use anyhow::{Context, Result, anyhow};
use tracer_common::records::Call;

use super::attached::{AttachedFile, Group};
use super::code::{BREAKPOINT, Code};
use super::events::Event;
use super::guard::Guard;
use super::{ProbeScope, Uprobes};
use crate::kernel::bpf::sys::ENOTSUPP;
use crate::kernel::mapping::Mapping;
use crate::kernel::{ProbeSite, ProbedFile};
use tracer_format::schema::Name;
use tracer_format::text::escape_controls;
use tracer_symbols::untrusted::Pid;

impl Uprobes {
    /// Starts to guard a file against being rewritten. The caller must check that it was not
    /// written to before this.
    pub fn guard(&self, probed: &ProbedFile) -> Result<AttachedFile> {
        let guard = Guard::new(&probed.file, &self.mailbox);
        let code = Code::read(&probed.file, &probed.sites);
        let code = code.with_context(|| format!("cannot read {}", probed.shown()))?;
        Ok(AttachedFile { groups: BTreeMap::new(), code, guard, has_twin: false })
    }

    /// Places the sites of the functions that have a `name`, except those already placed in the
    /// same inode through one of the `others`. `threads` are the threads of the scope.
    pub fn place(
        &self,
        (probed, placed): (&ProbedFile, &mut AttachedFile),
        others: &[&ProbedFile],
        threads: &[u32],
        name: impl Fn(u16) -> Option<Name>,
    ) -> Result<()> {
        let view = View::of(probed)?;
        let twins = others.iter().filter(|other| view.is_twin_of(other));
        let taken: HashSet<_> = twins.flat_map(|twin| &twin.sites).map(purpose).collect();
        placed.has_twin = !taken.is_empty();
        let mut sites = probed.sites.clone();
        sites
            .retain(|site| name(site.cookie.function).is_some() && !taken.contains(&purpose(site)));
        let group = |site: &ProbeSite| if self.singly { site.cookie.function } else { 0 };
        // Exits are placed before entries. Otherwise a call's entry could be recorded without its
        // exit.
        sites.sort_by_key(|site| (group(site), site.cookie.roles & Call::ENTRY));
        for sites in sites.chunk_by(|a, b| group(a) == group(b)) {
            let created = self.group(&probed.file, sites, threads).map_err(|error| {
                let site = self.first_refused(&probed.file, sites, &error);
                let name = name(site.cookie.function).unwrap_or_default();
                let offset = site.offset;
                let path = probed.shown();
                let remedy = remedy(&error);
                anyhow!(
                    "cannot probe {} at offset {offset:#x} of {path}: {remedy}",
                    escape_controls(&name)
                )
            })?;
            placed.groups.insert(group(&sites[0]), created);
        }
        Ok(())
    }

    fn group(&self, file: &File, sites: &[ProbeSite], threads: &[u32]) -> io::Result<Group> {
        let mut group = Group::default();
        match &self.probe_scope {
            ProbeScope::Scope(scoped) => {
                group.events = Event::for_sites(scoped, file, sites, Some(threads))?
            }
            ProbeScope::File(_) => group.links = self.meter.linker.link(file, sites)?,
        }
        Ok(group)
    }

    /// Finds the site that the kernel refuses, by bisection. Some errors apply to any site, and
    /// then the first is returned.
    fn first_refused<'a>(
        &self,
        file: &File,
        mut sites: &'a [ProbeSite],
        error: &io::Error,
    ) -> &'a ProbeSite {
        let is_any =
            matches!(error.raw_os_error(), Some(libc::EPERM | libc::EACCES | libc::EMFILE));
        while sites.len() > 1 && !is_any {
            let (first, second) = sites.split_at(sites.len() / 2);
            sites = if self.group(file, first, &[]).is_err() { first } else { second };
        }
        &sites[0]
    }
}

fn purpose(site: &ProbeSite) -> (u64, u8, u8) {
    (site.offset, site.cookie.roles, site.cookie.pairing)
}

pub(super) fn remedy(error: &io::Error) -> String {
    match error.raw_os_error() {
        Some(ENOTSUPP | libc::EOPNOTSUPP | libc::ENOEXEC) => {
            "the kernel cannot step over the instruction there; leave this function out".into()
        }
        Some(libc::EINVAL) => format!(
            "{error}; another tracer may have a probe there with a different semaphore, or the \
             kernel cannot step over the instruction"
        ),
        Some(libc::EIO) => {
            format!("{error}; its file system does not take probes, so copy it to another")
        }
        Some(libc::EMFILE) => {
            format!("{error}; a probe takes some for each site or thread, so raise `ulimit -Hn`")
        }
        _ => error.to_string(),
    }
}

/// A file as the processes that run it see it, breakpoints included.
pub(super) struct View<'a> {
    file: &'a File,
    mapping: Mapping,
}

impl<'a> View<'a> {
    /// Maps the file. The kernel examines a probed instruction only when some process maps it, and
    /// it silently skips one that it refuses later. With this mapping in place, a refusal is
    /// reported at once.
    pub(super) fn of(probed: &'a ProbedFile) -> Result<Self> {
        let file = &probed.file;
        let mapping = file.metadata().and_then(|it| Mapping::private(file, it.len() as usize));
        Ok(Self {
            file,
            mapping: mapping.with_context(|| format!("cannot map {}", probed.shown()))?,
        })
    }

    /// Returns whether this is the same file as `probed`, which already has breakpoints. Overlay
    /// mounts show one file under several identities, and a probe goes into the underlying file.
    fn is_twin_of(&self, probed: &ProbedFile) -> bool {
        let stamp = |file: &File| {
            let stat = file.metadata().ok()?;
            Some((stat.len(), stat.mtime(), stat.mtime_nsec(), stat.ctime(), stat.ctime_nsec()))
        };
        let patched = |site: &ProbeSite| self.is_patched(site.offset).unwrap_or(false);
        stamp(self.file) == stamp(&probed.file) && probed.sites.first().is_some_and(patched)
    }

    fn is_patched(&self, offset: u64) -> io::Result<bool> {
        let mut stored = [0; BREAKPOINT.len()];
        let mut mapped = stored;
        self.file.read_exact_at(&mut stored, offset)?;
        // A system call reads the memory, because a plain load raises SIGBUS if the file has just
        // been truncated.
        Pid::own().read_memory(self.mapping.address() + offset, &mut mapped)?;
        Ok(stored != mapped)
    }
}
