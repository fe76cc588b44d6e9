//! Where debug info is looked for: on this machine first, and then on the servers.

use std::fs::File;
use std::path::{Path, PathBuf};

use super::debuginfod::Servers;
use super::dwarf::has_debug_info;
use crate::debug::{self, has_build_id};
use crate::elf::Elf;
use crate::untrusted::{Found, Root};

pub struct Search {
    directories: Vec<PathBuf>,
    servers: Servers,
}

impl Search {
    /// `directories` are absolute. `urls` is as `DEBUGINFOD_URLS` has them.
    pub fn new(mut directories: Vec<PathBuf>, urls: &str) -> Self {
        directories.push(debug::DIRECTORY.into());
        Self { directories, servers: Servers::new(urls) }
    }

    /// What went wrong with the servers.
    pub fn faults(&self) -> &[String] {
        &self.servers.faults
    }

    /// A file with DWARF, or else one that may at least have symbols.
    pub(super) fn debug_info(&mut self, module: &str, id: &[u8]) -> Option<File> {
        let mut found = self.local(module, id);
        let linked = found.iter().find_map(|binary| {
            debug::separate(&Root::Ours, Path::new(module), binary, &Elf::read(binary)?)
        });
        let by_id =
            self.directories.iter().filter_map(|dir| debug::by_build_id(&Root::Ours, dir, id));
        found.splice(..0, by_id.chain(linked));
        if let Some(best) = found.iter().position(has_debug_info) {
            return Some(found.swap_remove(best));
        }
        self.servers.fetch(id, "debuginfo").or_else(|| {
            let has_symbols = |file: &File| Elf::read(file).is_some_and(|elf| !elf.is_stripped());
            found.into_iter().find(has_symbols)
        })
    }

    /// The file as it was mapped.
    pub(super) fn binary(&mut self, module: &str, id: &[u8]) -> Option<File> {
        let has_code = |file: &File| Elf::read(file).is_some_and(|elf| elf.has_code(file));
        let local = self.local(module, id).into_iter().find(has_code);
        local.or_else(|| self.servers.fetch(id, "executable").filter(has_code))
    }

    /// The files with this build id at the module's path, or with its name in the directories.
    fn local(&self, module: &str, id: &[u8]) -> Vec<File> {
        let name = module.rsplit('/').next().unwrap_or(module);
        let named = self.directories.iter();
        let named = named.flat_map(|dir| [dir.join(name), dir.join(format!("{name}.debug"))]);
        let paths =
            [PathBuf::from(module)].into_iter().chain(named).filter(|path| path.is_absolute());
        let files = paths.filter_map(|path| Found::at(path).ok()?.open().ok());
        files.filter(|file| has_build_id(file, id)).collect()
    }
}

pub fn parse_build_id(text: &str) -> Option<Vec<u8>> {
    hex::decode(text).ok().filter(|id| !id.is_empty())
}
