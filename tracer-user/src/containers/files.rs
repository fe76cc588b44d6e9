//! Reads a runtime's state within bounds, and without leaving the root or the home that holds it.

use std::fs::{self, File};
use std::io::Read;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;

use crate::foreign::Root;
use crate::foreign::users::User;
use crate::schema::Name;

const LARGEST_FILE: u64 = 16 << 20;
const MOST_ENTRIES: usize = 65_536;
const LONGEST_NAME: usize = 1024;

/// A file's inode, size and time of change.
pub type Version = (u64, u64, i64, i64);

pub struct Files {
    root: Root,
    /// Whose home it is, for a rootless runtime.
    pub user: Option<u32>,
}

impl Files {
    pub fn open(root: &Path, user: Option<u32>) -> Option<Self> {
        let flags = libc::O_PATH | libc::O_DIRECTORY;
        let root = File::options().read(true).custom_flags(flags).open(root).ok()?;
        let host = Self { root: Root::Held(root.into()), user: None };
        let Some(uid) = user else { return Some(host) };
        Some(Self { root: host.root.directory(&host.home(uid)?).ok()?, user })
    }

    fn home(&self, uid: u32) -> Option<PathBuf> {
        let listed = self.text("/etc/passwd").unwrap_or_default();
        Some(User::numbered_in(&listed, uid)?.home)
    }

    pub fn text(&self, path: &str) -> Option<String> {
        let found = self.root.find(Path::new(path)).ok()?;
        let mut text = String::new();
        let file = (found.metadata.len() <= LARGEST_FILE).then(|| found.open())?.ok()?;
        file.take(LARGEST_FILE).read_to_string(&mut text).ok()?;
        Some(text)
    }

    pub fn version(&self, path: &str) -> Option<Version> {
        let found = self.root.find(Path::new(path)).ok()?.metadata;
        Some((found.ino(), found.len(), found.ctime(), found.ctime_nsec()))
    }

    pub fn json<T: DeserializeOwned>(&self, path: &str) -> Option<T> {
        serde_json::from_str(&self.text(path)?).ok()
    }

    /// Gives a path of the directory to something that takes no descriptor.
    pub fn through_proc<T>(&self, path: &str, work: impl FnOnce(&str) -> Option<T>) -> Option<T> {
        let Ok(Root::Held(held)) = self.root.directory(Path::new(path)) else { return None };
        work(&format!("/proc/self/fd/{}", held.as_raw_fd()))
    }

    /// The names of the directories in one.
    pub fn subdirectories(&self, path: &str) -> Vec<String> {
        let entries = self.through_proc(path, |path| fs::read_dir(path).ok());
        let entries = entries.into_iter().flatten().map_while(Result::ok).take(MOST_ENTRIES);
        let entries = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
        entries.filter_map(|entry| entry.file_name().into_string().ok()).collect()
    }
}

/// Runtimes write an empty string for what they do not know.
pub fn name(text: &str) -> Option<Name> {
    (1..=LONGEST_NAME).contains(&text.len()).then(|| text.into())
}
