//! Places every site of a request exactly once, or says which one the kernel refuses.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fs::File;
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};

use anyhow::{Context, Result, ensure};

use super::guard::Guard;
use super::links::{Linker, Links};
use crate::foreign::Pid;
use crate::kernel::mapping::Mapping;
use crate::kernel::{ProbeSite, ProbedFile, Probes};
use crate::text::inert;

/// The probes in one file. The fields are dropped in this order.
pub struct Placed {
    /// By function if they can be detached singly, and otherwise all under 0.
    pub links: BTreeMap<u16, Links>,
    pub guard: Guard,
    pub functions: BTreeSet<u16>,
    /// Its place in [`Probes::files`], and the sites that it does not share with a twin.
    index: usize,
    sites: Vec<ProbeSite>,
}

impl Placed {
    pub fn take_links(&mut self) -> impl Iterator<Item = Links> + use<> {
        std::mem::take(&mut self.links).into_values()
    }

    /// But for the functions that are `left_out`.
    pub fn link(
        &mut self,
        probes: &Probes,
        left_out: &HashSet<u16>,
        linker: &Linker,
    ) -> Result<()> {
        let probed = &probes.files[self.index];
        if self.guard.is_breached() {
            return Ok(());
        }
        let _view = View::of(probed)?;
        let singly = probes.max_rate.is_some();
        let group = |site: &ProbeSite| if singly { site.cookie.function } else { 0 };
        self.sites.retain(|site| !left_out.contains(&site.cookie.function));
        self.sites.sort_by_key(group);
        for sites in self.sites.chunk_by(|a, b| group(a) == group(b)) {
            let made = linker.link(&probed.file, sites).map_err(|error| {
                let site = first_refused(linker, &probed.file, sites, &error);
                let name = inert(&probes.names[usize::from(site.cookie.function)]);
                let (offset, path, remedy) = (site.offset, shown(probed), remedy(&error));
                anyhow::anyhow!("cannot probe {name} at offset {offset:#x} of {path}: {remedy}")
            })?;
            self.links.insert(group(&sites[0]), made);
        }
        Ok(())
    }
}

/// But for the functions that are `left_out`.
pub fn all(probes: &Probes, left_out: &HashSet<u16>, linker: &Linker) -> Result<Vec<Placed>> {
    let mut files = Vec::new();
    for (index, probed) in probes.files.iter().enumerate() {
        if probed.sites.iter().all(|site| left_out.contains(&site.cookie.function)) {
            continue;
        }
        let view = View::of(probed)?;
        let twins = probes.files[..index].iter().filter(|earlier| view.is_twin_of(earlier));
        let taken: HashSet<_> = twins.flat_map(|twin| &twin.sites).map(purpose).collect();
        let mut sites = probed.sites.clone();
        sites.retain(|site| !taken.contains(&purpose(site)));
        let guard = Guard::new(&probed.file);
        let guard = guard.with_context(|| format!("cannot watch {}", shown(probed)))?;
        ensure!(
            probed.file.metadata()?.modified()? == probed.modified,
            "{} has been written to since it was read; record again to probe the new code",
            shown(probed)
        );
        let functions = sites.iter().map(|site| site.cookie.function).collect();
        let mut placed = Placed { links: BTreeMap::new(), guard, functions, index, sites };
        placed.link(probes, left_out, linker)?;
        files.push(placed);
    }
    Ok(files)
}

fn shown(probed: &ProbedFile) -> String {
    inert(&probed.path.to_string_lossy()).to_string()
}

fn purpose(site: &ProbeSite) -> (u64, u8, u8) {
    (site.offset, site.cookie.roles, site.cookie.pairing)
}

fn first_refused<'a>(
    linker: &Linker,
    file: &File,
    mut sites: &'a [ProbeSite],
    error: &io::Error,
) -> &'a ProbeSite {
    while sites.len() > 1 && error.kind() != io::ErrorKind::PermissionDenied {
        let (first, second) = sites.split_at(sites.len() / 2);
        sites = if linker.link(file, first).is_err() { first } else { second };
    }
    &sites[0]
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
            mapping: mapping.with_context(|| format!("cannot map {}", shown(probed)))?,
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
        let mut stored = [0; if cfg!(target_arch = "x86_64") { 1 } else { 4 }];
        let mut mapped = stored;
        self.file.read_exact_at(&mut stored, offset)?;
        // Not by a load, which is a signal if the file's owner has just cut it short.
        Pid::own().read_memory(self.mapping.address() + offset, &mut mapped)?;
        Ok(stored != mapped)
    }
}
