//! Reads a runtime's state files, with bounds on their size, and without leaving the root or the
//! home directory that holds them.

use std::fs::{self, File};
use std::io::Read;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use tracer_format::schema::Name;
use tracer_symbols::untrusted::users::User;
use tracer_symbols::untrusted::{Root, UnopenedFile};

const MAX_FILE_BYTES: u64 = 16 << 20;
const MAX_ENTRIES: usize = 65_536;
const MAX_NAME_BYTES: usize = 1024;

/// A file's inode, size and time of change.
pub type Version = (u64, u64, i64, i64);

pub struct Files {
    /// The directory in which paths are resolved, or `None` for a user whose home is unreachable.
    root: Option<Root>,
    /// The owner of the files, for a rootless runtime.
    pub user: Option<u32>,
    /// The path of `root`, if that is the user's home. Outside a home, only the user's own files
    /// are read.
    home: Option<PathBuf>,
}

impl Files {
    pub fn open(root: &Path, user: Option<u32>) -> Option<Self> {
        let host = Self::of_process(root, None)?;
        let Some(uid) = user else { return Some(host) };
        let home = host.home(uid);
        let root = home.as_ref().zip(host.root).and_then(|(home, root)| root.directory(home).ok());
        Some(Self { root, user, home })
    }

    /// Opens the files as a process of `user` sees them, whose root directory is at this path.
    pub fn of_process(root: &Path, user: Option<u32>) -> Option<Self> {
        let flags = libc::O_PATH | libc::O_DIRECTORY;
        let root = File::options().read(true).custom_flags(flags).open(root).ok()?;
        Some(Self { root: Some(Root::Held(root.into())), user, home: None })
    }

    /// Converts a path of the host into one within these files, or returns `None` if it lies
    /// outside them.
    pub fn own_path(&self, path: &str) -> Option<String> {
        let Some(home) = &self.home else { return Some(path.into()) };
        Some(Path::new(path).strip_prefix(home).ok()?.to_str()?.into())
    }

    fn find(&self, path: &str) -> Option<UnopenedFile> {
        let found = self.root.as_ref()?.find(Path::new(path)).ok()?;
        let is_own = self.user.is_none_or(|uid| uid == found.metadata.uid());
        (is_own || self.home.is_some()).then_some(found)
    }

    fn home(&self, uid: u32) -> Option<PathBuf> {
        let listed = self.text("/etc/passwd").unwrap_or_default();
        Some(User::numbered_in(&listed, uid)?.home)
    }

    pub fn text(&self, path: &str) -> Option<String> {
        let found = self.find(path)?;
        let mut text = String::new();
        let file = (found.metadata.len() <= MAX_FILE_BYTES).then(|| found.open())?.ok()?;
        file.take(MAX_FILE_BYTES).read_to_string(&mut text).ok()?;
        Some(text)
    }

    pub fn version(&self, path: &str) -> Option<Version> {
        let found = self.find(path)?.metadata;
        Some((found.ino(), found.len(), found.ctime(), found.ctime_nsec()))
    }

    pub fn json<T: DeserializeOwned>(&self, path: &str) -> Option<T> {
        serde_json::from_str(&self.text(path)?).ok()
    }

    /// Calls `work` with a `/proc/self/fd` path of the directory, for an API that takes no
    /// descriptor.
    pub fn through_proc<T>(&self, path: &str, work: impl FnOnce(&str) -> Option<T>) -> Option<T> {
        let Ok(Root::Held(held)) = self.root.as_ref()?.directory(Path::new(path)) else {
            return None;
        };
        work(&format!("/proc/self/fd/{}", held.as_raw_fd()))
    }

    /// Returns the names of a directory's subdirectories.
    pub fn subdirectories(&self, path: &str) -> Vec<String> {
        let entries = self.through_proc(path, |path| fs::read_dir(path).ok());
        let entries = entries.into_iter().flatten().map_while(Result::ok).take(MAX_ENTRIES);
        let entries = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
        entries.filter_map(|entry| entry.file_name().into_string().ok()).collect()
    }
}

/// Returns the text as a name, unless it is too long or empty. Runtimes write an empty string for
/// what they do not know.
pub fn name(text: &str) -> Option<Name> {
    (1..=MAX_NAME_BYTES).contains(&text.len()).then(|| text.into())
}
