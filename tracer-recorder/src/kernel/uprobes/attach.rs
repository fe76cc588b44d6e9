//! Places every site of a request exactly once, or says which one the kernel refuses.

use std::collections::{BTreeMap, HashSet};
use std::fs::File;
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};

use anyhow::{Context, Result, anyhow};
use tracer_common::records::Call;

use super::code::{BREAKPOINT, Code};
use super::events::Event;
use super::guard::Guard;
use super::links::Links;
use super::{Reach, Uprobes};
use crate::kernel::mapping::Mapping;
use crate::kernel::{ProbeSite, ProbedFile};
use tracer_format::schema::Name;
use tracer_format::text::escape_controls;
use tracer_symbols::untrusted::Pid;

/// Sites that come and go together. One of the two is empty.
#[derive(Default)]
struct Group {
    links: Links,
    events: Vec<Event>,
}

/// The probes in one file.
pub struct AttachedFile {
    /// By function if they can be detached singly, and otherwise all under 0.
    groups: BTreeMap<u16, Group>,
    pub(super) code: Code,
    guard: Guard,
    /// It relies on the sites of another file, which is the same one under an overlay.
    pub has_twin: bool,
}

impl AttachedFile {
    fn events(&mut self) -> impl Iterator<Item = &mut Event> {
        self.groups.values_mut().flat_map(|group| &mut group.events)
    }

    /// Gives the breakpoints to these threads and their descendants too.
    pub fn add_threads(&mut self, threads: &[u32]) -> io::Result<()> {
        self.events().try_for_each(|event| event.add_threads(threads))
    }

    /// Marks all that have been admitted so far, for [`Self::close_stale`].
    pub fn mark_stale(&mut self) {
        self.events().for_each(Event::mark_stale);
    }

    /// With them go all that have inherited from them, unless they have been admitted since.
    pub fn close_stale(&mut self) {
        self.events().for_each(Event::close_stale);
    }

    pub fn detach(&mut self, function: u16) {
        self.groups.remove(&function);
    }

    /// For a file that is unchanged, and whose probes are about to be taken out of so many processes.
    pub fn prepare_to_close(&mut self, processes: usize) {
        if !self.saw_writer() {
            self.events().for_each(|event| event.prepare_to_close(processes));
        }
    }

    /// Whoever has opened one of the files goes on when it is dropped, or after a second.
    pub fn remove_probes<'a>(files: impl Iterator<Item = &'a mut Self>) {
        let mut files = Vec::from_iter(files);
        let groups =
            files.iter_mut().flat_map(|file| std::mem::take(&mut file.groups).into_values());
        drop(groups.map(|group| group.links).collect::<Links>());
        files.iter().for_each(|file| file.guard.relent());
    }

    pub fn saw_writer(&self) -> bool {
        self.guard.saw_writer()
    }

    /// Whether the file still has the code that the breakpoints are in.
    pub fn fits(&self, probed: &ProbedFile) -> bool {
        Code::read(&probed.file, &probed.sites).is_ok_and(|code| code == self.code)
    }
}

impl Drop for AttachedFile {
    fn drop(&mut self) {
        Self::remove_probes(std::iter::once(self));
    }
}

impl Uprobes {
    /// Starts to guard a file. It is for the caller to see that nobody wrote to it before.
    pub fn guard(&self, probed: &ProbedFile) -> Result<AttachedFile> {
        let guard = Guard::new(&probed.file, &self.mailbox);
        let code = Code::read(&probed.file, &probed.sites);
        let code = code.with_context(|| format!("cannot read {}", probed.shown()))?;
        Ok(AttachedFile { groups: BTreeMap::new(), code, guard, has_twin: false })
    }

    /// Places the sites of the functions that have a `name`, but for those that one of the `others`
    /// has placed. `threads` are those of the scope.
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
        // Exits go in first, or a call could be seen to begin and not to end.
        sites.sort_by_key(|site| (group(site), site.cookie.roles & Call::ENTRY));
        for sites in sites.chunk_by(|a, b| group(a) == group(b)) {
            let made = self.group(&probed.file, sites, threads).map_err(|error| {
                let site = self.first_refused(&probed.file, sites, &error);
                let name = name(site.cookie.function).unwrap_or_default();
                let (offset, path, remedy) = (site.offset, probed.shown(), remedy(&error));
                anyhow!(
                    "cannot probe {} at offset {offset:#x} of {path}: {remedy}",
                    escape_controls(&name)
                )
            })?;
            placed.groups.insert(group(&sites[0]), made);
        }
        Ok(())
    }

    fn group(&self, file: &File, sites: &[ProbeSite], threads: &[u32]) -> io::Result<Group> {
        let mut group = Group::default();
        match &self.reach {
            Reach::Scope(scoped) => group.events = Event::for_sites(scoped, file, sites, threads)?,
            Reach::File(_) => group.links = self.meter.linker.link(file, sites)?,
        }
        Ok(group)
    }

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

fn remedy(error: &io::Error) -> String {
    /// The kernel's own, which has no name outside it.
    const ENOTSUPP: i32 = 524;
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
struct View<'a> {
    file: &'a File,
    mapping: Mapping,
}

impl<'a> View<'a> {
    /// The kernel looks at an instruction only when some process maps it, and one that it refuses
    /// later is skipped in silence.
    fn of(probed: &'a ProbedFile) -> Result<Self> {
        let file = &probed.file;
        let mapping = file.metadata().and_then(|it| Mapping::private(file, it.len() as usize));
        Ok(Self {
            file,
            mapping: mapping.with_context(|| format!("cannot map {}", probed.shown()))?,
        })
    }

    /// Overlay mounts show one file under several identities, and a probe goes into the file below.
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
        // Not by a load, which is a signal if the file's owner has just cut it short.
        Pid::own().read_memory(self.mapping.address() + offset, &mut mapped)?;
        Ok(stored != mapped)
    }
}
