//! Fetches debug files and binaries by build id from debuginfod servers.
//!
//! `settings` reads the environment variables that elfutils defines. A file is looked for in the
//! `cache`, and then at each URL: through `http` with the user's `headers`, or in a `directory`. It is
//! used and cached only if it is complete and has the build id that was asked for. Nothing here knows
//! of traces or DWARF.

mod cache;
mod directory;
mod headers;
mod http;
mod settings;
#[cfg(all(target_os = "linux", test))]
mod tests;

use std::cell::OnceCell;
use std::fs::File;

use anyhow::{Result, bail, ensure};

use self::http::Http;
pub(super) use self::settings::Settings;
use crate::binary::elf::Elf;

enum Download {
    File(File),
    NotFound,
    TooLarge,
}

pub(super) struct Client {
    /// A server that fails is removed from `urls`, so that each module does not wait for it again.
    settings: Settings,
    /// This is created for the first request, since it reads all the root certificates.
    http: OnceCell<Http>,
    /// Each message says what went wrong with a server, the cache or a setting.
    pub faults: Vec<String>,
    has_servers: bool,
}

impl Client {
    pub(super) fn new(mut settings: Settings) -> Self {
        let faults = std::mem::take(&mut settings.faults);
        let has_servers = !settings.urls.is_empty();
        Self { settings, http: OnceCell::new(), faults, has_servers }
    }

    /// Returns the file with this build id. `kind` is `debuginfo` or `executable`.
    ///
    /// As in elfutils, even the cache is left alone unless a server is named.
    pub(super) fn fetch(&mut self, id: &[u8], kind: &str) -> Option<File> {
        if !self.has_servers || id.is_empty() {
            return None;
        }
        let entry = self.settings.cache.as_ref().map(|cache| cache::Entry::new(cache, id, kind));
        // elfutils notes a 404 with an empty file. That fails the check, so the servers are asked:
        // the note does not say which servers it was true of.
        let cached = entry.as_ref().and_then(cache::Entry::open);
        if let Some(file) = cached.filter(|file| verify(file, id).is_ok()) {
            return Some(file);
        }
        let file = self.download(id, kind)?;
        if let Some(Err(error)) = entry.map(|entry| entry.store(&file)) {
            // One warning is enough for a cache that is full or read-only.
            let fault = format!("{error:#}; set DEBUGINFOD_CACHE_PATH to another directory");
            self.faults.extend((!self.faults.contains(&fault)).then_some(fault));
        }
        Some(file)
    }

    /// Asks each server in turn, until one sends the right file.
    fn download(&mut self, id: &[u8], kind: &str) -> Option<File> {
        let hex = hex::encode(id);
        for url in self.settings.urls.clone() {
            let fault = match self.get(&url, &format!("buildid/{hex}/{kind}")) {
                Ok(Download::File(file)) => match verify(&file, id) {
                    Ok(()) => return Some(file),
                    Err(error) => format!("{url} sent {error}"),
                },
                Ok(Download::NotFound) => continue,
                Ok(Download::TooLarge) => format!(
                    "the {kind} of {hex} on {url} is larger than {} bytes; raise DEBUGINFOD_MAXSIZE",
                    self.settings.max_size
                ),
                Err(error) => {
                    self.settings.urls.retain(|other| *other != url);
                    format!("cannot use {url}, from DEBUGINFOD_URLS: {error:#}")
                }
            };
            self.faults.push(fault);
        }
        None
    }

    fn get(&self, url: &str, path: &str) -> Result<Download> {
        match url.split_once("://") {
            Some((scheme, location)) if scheme.eq_ignore_ascii_case("file") => {
                directory::get(location, path, self.settings.max_size)
            }
            _ => self.http.get_or_init(|| Http::new(&self.settings)).get(&format!("{url}/{path}")),
        }
    }
}

/// Fails unless `file` is a whole ELF file with this build id. The build id is near the start, so it
/// does not show that the rest has arrived; nor does HTTP, if the response had no length.
fn verify(file: &File, id: &[u8]) -> Result<()> {
    let Some(elf) = Elf::read(file).filter(|elf| elf.build_id(file).as_deref() == Some(id)) else {
        bail!("a file whose build id is not {}", hex::encode(id));
    };
    let is_whole = file.metadata().is_ok_and(|metadata| elf.fits_in(metadata.len()));
    ensure!(is_whole, "only a part of the file with the build id {}", hex::encode(id));
    Ok(())
}
