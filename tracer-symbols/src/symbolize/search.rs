//! Looks for a module's debug info: on this machine first, and then on debuginfod servers.

use std::fs::File;
use std::path::{Path, PathBuf};

use super::debuginfod::{Client, Settings};
use super::dwarf::has_debug_info;
use super::open::open_regular;
use super::split::SplitUnits;
use crate::binary::debug_file::{self, has_build_id};
use crate::binary::elf::{Elf, is_go_build_id};

pub struct Search {
    directories: Vec<PathBuf>,
    debuginfod: Client,
}

impl Search {
    /// `directories` are absolute paths, which are searched before `/usr/lib/debug`. The debuginfod
    /// servers are taken from the environment.
    pub fn new(mut directories: Vec<PathBuf>) -> Self {
        directories.push(debug_file::DIRECTORY.into());
        Self { directories, debuginfod: Client::new(Settings::from_env()) }
    }

    #[cfg(all(target_os = "linux", test))]
    pub(super) fn offline(directories: Vec<PathBuf>) -> Self {
        Self { directories, debuginfod: Client::new(Settings::read(|_| None)) }
    }

    /// Returns a message for each thing that went wrong with the debuginfod servers or their cache.
    pub fn faults(&self) -> &[String] {
        &self.debuginfod.faults
    }

    /// Finds a file with DWARF, or else one that at least has a symbol table.
    pub(super) fn debug_info(&mut self, module: &str, id: &[u8]) -> Option<File> {
        let mut found = self.local(module, id);
        let linked = found.iter().find_map(|binary| {
            debug_file::find(Path::new(module), binary, &Elf::read(binary)?, open_regular)
        });
        let by_id = self
            .directories
            .iter()
            .filter_map(|dir| debug_file::by_build_id(dir, id, open_regular));
        found.splice(..0, by_id.chain(linked));
        if let Some(best) = found.iter().position(has_debug_info) {
            return Some(found.swap_remove(best));
        }
        self.fetch(id, "debuginfo").or_else(|| {
            let has_symbols = |file: &File| Elf::read(file).is_some_and(|elf| !elf.is_stripped());
            found.into_iter().find(has_symbols)
        })
    }

    /// Finds the binary itself, as it was mapped.
    pub(super) fn binary(&mut self, module: &str, id: &[u8]) -> Option<File> {
        self.local_binary(module, id).or_else(|| self.fetch(id, "executable").filter(has_code))
    }

    pub(super) fn local_binary(&self, module: &str, id: &[u8]) -> Option<File> {
        self.local(module, id).into_iter().find(has_code)
    }

    pub(super) fn split_units(&self, module: &str) -> SplitUnits {
        SplitUnits::new(Path::new(module), &self.directories)
    }

    /// debuginfod knows only GNU build ids, and a server that refused Go's would not be asked again.
    fn fetch(&mut self, id: &[u8], kind: &str) -> Option<File> {
        if is_go_build_id(id) { None } else { self.debuginfod.fetch(id, kind) }
    }

    /// Opens the files with this build id that are at the module's path, or have its name in one of
    /// the directories.
    fn local(&self, module: &str, id: &[u8]) -> Vec<File> {
        let name = module.rsplit('/').next().unwrap_or(module);
        let named = self.directories.iter();
        let named = named.flat_map(|dir| [dir.join(name), dir.join(format!("{name}.debug"))]);
        let paths =
            [PathBuf::from(module)].into_iter().chain(named).filter(|path| path.is_absolute());
        let files = paths.filter_map(|path| open_regular(&path));
        files.filter(|file| has_build_id(file, id)).collect()
    }
}

fn has_code(file: &File) -> bool {
    Elf::read(file).is_some_and(|elf| elf.has_code(file))
}

pub(super) fn parse_build_id(text: &str) -> Option<Vec<u8>> {
    hex::decode(text).ok().filter(|id| !id.is_empty())
}
