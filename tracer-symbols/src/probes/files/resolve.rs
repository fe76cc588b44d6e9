//! Finds the files that the BINARY of a probe means: a path, or the bare name of a program or
//! library.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{self, Path, PathBuf};

use anyhow::{Context, Result, bail};
use object::elf::{EM_AARCH64, EM_X86_64};

use super::identity::InodeIdentity;
use super::libraries;
use super::processes::MountView;
use crate::binary::debug_file;
use crate::binary::elf::Elf;
use crate::live::mapping::Region;
use crate::live::maps;
use crate::probes::image::Image;
use crate::untrusted::{Pid, Root, UnopenedFile};
use tracer_format::text;

pub(crate) const MACHINE: u16 = if cfg!(target_arch = "aarch64") { EM_AARCH64 } else { EM_X86_64 };

pub(crate) struct Binary<'a> {
    pub file: File,
    /// The path as the processes of `view` see it.
    pub path: PathBuf,
    pub identity: InodeIdentity,
    view: &'a MountView,
}

impl Binary<'_> {
    pub(crate) fn module(&self) -> String {
        text::from_bytes(self.path.as_os_str().as_bytes())
    }

    pub(crate) fn image(&self) -> Result<Image<'_>> {
        Image::read(&self.file, |elf| {
            let root = self.view.root().ok()?;
            debug_file::find(&self.path, &self.file, elf, |path| root.open(path).ok())
        })
    }

    /// Returns the processes that map this file, each with its mapping.
    pub(crate) fn mapped_by(&self, views: &[MountView]) -> Vec<(Pid, Region)> {
        let is_it = |(_, region): &&(Pid, Region)| {
            maps::path(region).file_name() == self.path.file_name() && self.identity.may_be(region)
        };
        views.iter().flat_map(MountView::mappings).filter(is_it).cloned().collect()
    }
}

/// Returns at least one file, and several if the processes see different files under that name.
pub(crate) fn binaries<'a>(
    name: &str,
    views: &'a [MountView],
    warnings: &mut Vec<String>,
) -> Result<Vec<Binary<'a>>> {
    let mut files = Files { found: Vec::new(), warnings };
    let running = views.iter().any(|view| !view.is_empty());
    let mut failure = None;
    for view in views {
        let result = match name.contains('/') {
            true => files.add_path(view, Path::new(name)),
            false => files.add_name(view, name),
        };
        failure = result.err().or(failure);
    }
    if !files.found.is_empty() {
        return Ok(files.found);
    }
    if let Some(error) = failure {
        let place =
            if running && name.starts_with('/') { " as the traced processes see it" } else { "" };
        return Err(error).context(format!("cannot open {name}{place}"));
    }
    let mapped = if running { "mapped by the traced processes, " } else { "" };
    let example = if Path::new(name).is_file() { "./" } else { "/path/to/" };
    bail!(
        "no file named {name} is {mapped}on PATH or among the loader's libraries; \
         give its path, as in {example}{name}"
    )
}

/// Returns the files that the view's processes run, of those whose mappings are `wanted`.
pub(crate) fn mapped_files(view: &MountView, wanted: impl Fn(&Region) -> bool) -> Vec<Binary<'_>> {
    let mut files = Files { found: Vec::new(), warnings: &mut Vec::new() };
    let _ = files.add_mapped(view, |region| region.is_file() && wanted(region));
    files.found
}

/// Returns the library that the loader would find under this name.
pub(crate) fn library<'a>(view: &'a MountView, name: &str) -> Option<Binary<'a>> {
    let mut files = Files { found: Vec::new(), warnings: &mut Vec::new() };
    files.add_library(view, &view.root().ok()?, name).ok()?;
    files.found.into_iter().next()
}

struct Files<'a, 'w> {
    found: Vec<Binary<'a>>,
    warnings: &'w mut Vec<String>,
}

impl<'a> Files<'a, '_> {
    fn add(&mut self, view: &'a MountView, found: &UnopenedFile, path: PathBuf) -> io::Result<()> {
        let identity = InodeIdentity::of(found);
        if !self.found.iter().any(|known| known.identity.is(&identity)) {
            self.found.push(Binary { file: found.open()?, path, identity, view });
        }
        Ok(())
    }

    /// Adds the file at a path. A relative path is resolved in our working directory, since the
    /// processes may each have another.
    fn add_path(&mut self, view: &'a MountView, path: &Path) -> io::Result<()> {
        if let Some((found, path)) = through_proc(path) {
            return self.add(view, &found?, path);
        }
        let (found, root) = match view.is_empty() || path.is_relative() {
            true => (UnopenedFile::at(path), Root::Ours),
            false => view.root().map(|root| (root.find(path), root))?,
        };
        let typed = path::absolute(path)?;
        let mut shown = None;
        let result = found.and_then(|found| {
            let file = found.open()?;
            shown = fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd())).ok();
            // The kernel shows the path with its links resolved. But it shows it from our root if
            // that contains the processes' root, so the path is checked.
            let leads_there = |shown: &PathBuf| {
                root.find(shown)
                    .is_ok_and(|other| InodeIdentity::of(&other).is(&InodeIdentity::of(&found)))
            };
            self.add(view, &found, shown.clone().filter(leads_there).unwrap_or(typed.clone()))
        });
        // After an upgrade, a process still runs the deleted file that used to be at the path. And
        // after a chroot, `/proc` shows its files by their paths in our root.
        let in_our_root = result.is_err().then(|| fs::canonicalize(path).ok()).flatten();
        let is_at_path = |region: &Region| {
            let mapped = maps::path(region);
            let is_named = [Some(&typed), shown.as_ref(), in_our_root.as_ref()]
                .into_iter()
                .any(|path| path.is_some_and(|path| path == mapped));
            is_named && (mapped != region.path || path.is_absolute())
        };
        if self.add_mapped(view, is_at_path)? { Ok(()) } else { result }
    }

    /// Adds the files of a bare name: those that are mapped, or else a program on PATH, or else the
    /// loader's libraries.
    fn add_name(&mut self, view: &'a MountView, name: &str) -> io::Result<()> {
        if self.add_mapped(view, |region| libraries::is_named(maps::path(region), name))? {
            return Ok(());
        }
        let root = view.root()?;
        if let Some(path) = libraries::programs(name).find(|path| root.find(path).is_ok()) {
            return self.add_path(view, &path);
        }
        self.add_library(view, &root, name)
    }

    fn add_library(&mut self, view: &'a MountView, root: &Root, name: &str) -> io::Result<()> {
        // Linker scripts and 32-bit libraries have the same names as the libraries that we want.
        let is_loadable = |path: &PathBuf| {
            let elf = root.open(path).ok().and_then(|f| Elf::read(&f));
            elf.is_some_and(|elf| elf.is_64 && elf.machine == MACHINE)
        };
        let mut places = libraries::libraries(root, name)
            .map(|paths| paths.into_iter().filter(is_loadable).collect::<Vec<_>>());
        let paths = places.find(|paths| !paths.is_empty()).unwrap_or_default();
        paths.iter().try_for_each(|path| self.add_path(view, path))
    }

    /// Adds the mapped files that `wanted` accepts, and returns whether there were any.
    fn add_mapped(
        &mut self,
        view: &'a MountView,
        wanted: impl Fn(&Region) -> bool,
    ) -> io::Result<bool> {
        let mut opened = HashSet::new();
        let mut hidden = Vec::new();
        for (pid, region) in view.mappings().iter().filter(|(_, region)| wanted(region)) {
            if opened.contains(&region.identity) {
                continue;
            }
            // A process may exit at any time; another one may have the same file.
            match mapped(*pid, region) {
                Ok(found) => {
                    self.add(view, &found, maps::path(region).into())?;
                    opened.insert(&region.identity);
                }
                Err(_) => hidden.push((pid, region)),
            }
        }
        let is_lost = |(pid, region): &(&Pid, &Region)| {
            !opened.contains(&region.identity) && Root::of(**pid).is_ok()
        };
        if let Some((pid, region)) = hidden.into_iter().find(is_lost) {
            self.warnings.push(format!(
                "process {} runs {}, which only root can open now; it is left out",
                pid.0,
                region.path.display()
            ));
        }
        Ok(!opened.is_empty())
    }
}

fn mapped(pid: Pid, region: &Region) -> io::Result<UnopenedFile> {
    let exe = format!("/proc/{}/exe", pid.0);
    UnopenedFile::at(maps::link(pid, region)).or_else(|_| match fs::read_link(&exe) {
        Ok(path) if path == region.path => UnopenedFile::at(&exe),
        _ => {
            // The path begins at our root if the process has called chroot.
            let is_mapped = |found: &UnopenedFile| InodeIdentity::of(found).may_be(region);
            UnopenedFile::in_root(Some(pid), &region.path).or_else(|error| {
                UnopenedFile::in_root(None, &region.path).ok().filter(is_mapped).ok_or(error)
            })
        }
    })
}

/// Resolves a process's links to files and `/proc/PID/root/PATH`, and returns the path that the
/// process has for the file. If the kernel resolved the second form, an absolute symlink in it would
/// lead into our root.
pub(crate) fn through_proc(path: &Path) -> Option<(io::Result<UnopenedFile>, PathBuf)> {
    let mut parts = path.strip_prefix("/proc").ok()?.iter();
    let pid = Pid(parts.next()?.to_str()?.parse().ok()?);
    match parts.next()?.to_str()? {
        "exe" | "fd" | "map_files" => {
            let target = fs::read_link(path).unwrap_or(path.into());
            Some((UnopenedFile::at(path), maps::undeleted(&target).into()))
        }
        "root" => {
            let inside = Path::new("/").join(parts.as_path());
            Some((UnopenedFile::in_root(Some(pid), &inside), inside))
        }
        _ => None,
    }
}
