//! Writes a file that appears whole or not at all.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use tempfile::{Builder, TempPath};

use super::output;

pub fn is_stdout(path: &Path) -> bool {
    path.as_os_str() == "-"
}

/// Writes what `fill` produces to `path`, where `-` means standard output. Returns the size if the
/// result is a regular file.
///
/// The file has mode 0600, because it reveals as much as the trace that it was made from.
pub fn write(path: &Path, fill: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<Option<u64>> {
    if is_stdout(path) {
        output::print(fill)?;
        return Ok(None);
    }
    let failure = || format!("cannot write {}", path.display());
    let stream = |file: &File| {
        let mut out = BufWriter::with_capacity(1 << 16, file);
        // An error from reading the trace already has the name of its file as context, so a bare
        // `io::Error` must come from writing.
        fill(&mut out).and_then(|()| Ok(out.flush()?)).map_err(|error| {
            let is_from_writing = error.chain().next().is_some_and(|top| top.is::<io::Error>());
            if is_from_writing { error.context(failure()) } else { error }
        })
    };
    match fs::metadata(path) {
        Ok(found) if found.is_dir() => bail!("{}: it is a directory; name a file", failure()),
        // A pipe or a device must not be replaced.
        Ok(found) if !found.is_file() => {
            stream(&File::options().write(true).open(path).with_context(failure)?).map(|()| None)
        }
        _ => {
            let atomic = AtomicFile::new(path).with_context(failure)?;
            stream(&atomic.file)?;
            atomic.commit().map(Some).with_context(failure)
        }
    }
}

const TEMPORARY_PREFIX: &str = ".tracer-";

/// A file that replaces `target` in one step, once it is complete.
struct AtomicFile {
    file: File,
    /// `None` while the file has no name, so that a kill during a long export leaves nothing behind.
    name: Option<TempPath>,
    directory: PathBuf,
    target: PathBuf,
}

impl AtomicFile {
    /// If `path` is a symbolic link, the file that it points to is replaced and the link stays.
    fn new(path: &Path) -> io::Result<Self> {
        let target =
            if path.is_symlink() { path.canonicalize()? } else { std::path::absolute(path)? };
        let directory = target.parent().unwrap_or(&target).canonicalize()?;
        let (file, name) = match nameless::create(&directory) {
            Some(file) => (file, None),
            None => {
                let named = Builder::new().prefix(TEMPORARY_PREFIX).tempfile_in(&directory)?;
                let (file, name) = named.into_parts();
                (file, Some(name))
            }
        };
        Ok(Self { file, name, directory, target })
    }

    /// Puts the file in place, and returns its size.
    fn commit(self) -> io::Result<u64> {
        // Some filesystems report that they are full only when the data is synced.
        self.file.sync_data()?;
        let size = self.file.metadata()?.len();
        let name = match self.name {
            Some(name) => name,
            None => Builder::new()
                .prefix(TEMPORARY_PREFIX)
                .make_in(&self.directory, |name| nameless::link(&self.file, name))?
                .into_temp_path(),
        };
        name.persist(&self.target)?;
        // The new name survives a power failure only if its directory is synced. That is skipped if
        // the directory is unreadable, or if its filesystem cannot sync directories.
        match File::open(&self.directory).map(|directory| directory.sync_all()) {
            Ok(Err(error)) if error.kind() != io::ErrorKind::InvalidInput => Err(error),
            _ => Ok(size),
        }
    }
}

/// Files that get their name last, which only Linux has, and not on every filesystem.
mod nameless {
    use std::fs::File;
    use std::io;
    use std::os::fd::AsRawFd;
    use std::path::Path;

    use rustix::fs::{AtFlags, CWD};

    #[cfg(target_os = "linux")]
    pub fn create(directory: &Path) -> Option<File> {
        use rustix::fs::{Mode, OFlags};
        let flags = OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC;
        let file = rustix::fs::open(directory, flags, Mode::RUSR | Mode::WUSR).ok()?;
        // Without `/proc`, the file could never be given a name.
        Path::new("/proc/self/fd").is_dir().then(|| file.into())
    }

    #[cfg(not(target_os = "linux"))]
    pub fn create(_: &Path) -> Option<File> {
        None
    }

    pub fn link(file: &File, name: &Path) -> io::Result<()> {
        let open = format!("/proc/self/fd/{}", file.as_raw_fd());
        Ok(rustix::fs::linkat(CWD, open, CWD, name, AtFlags::SYMLINK_FOLLOW)?)
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::MetadataExt;

    use super::*;

    #[test]
    fn a_failed_export_leaves_no_half_file_and_keeps_the_old_one() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("out");
        let files = || fs::read_dir(&directory).unwrap().count();
        let fail = |out: &mut dyn Write| {
            out.write_all(&[0; 1 << 20])?;
            bail!("damaged")
        };
        assert_eq!(write(&path, fail).unwrap_err().to_string(), "damaged");
        assert_eq!(files(), 0);
        assert_eq!(write(&path, |out| Ok(out.write_all(b"old")?)).unwrap(), Some(3));
        assert!(write(&path, fail).is_err());
        assert_eq!((files(), fs::read(&path).unwrap()), (1, b"old".into()));

        // The new file has no name while it is filled, so a kill would leave nothing behind.
        let count_files = |out: &mut dyn Write| Ok(write!(out, "{}", files())?);
        write(&path, count_files).unwrap();
        assert_eq!(fs::read(&path).unwrap(), b"1");
        assert_eq!(fs::metadata(&path).unwrap().mode() & 0o777, 0o600);

        let link = directory.path().join("link");
        std::os::unix::fs::symlink("out", &link).unwrap();
        write(&link, |out| Ok(out.write_all(b"new")?)).unwrap();
        assert!(link.is_symlink() && fs::read(&path).unwrap() == b"new");
    }
}
