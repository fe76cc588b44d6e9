//! Writes a file that appears whole or not at all.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use rustix::fs::{AtFlags, CWD, Mode, OFlags};
use tempfile::{Builder, TempPath};

use super::output;

const PREFIX: &str = ".tracer-";

pub fn is_stdout(path: &Path) -> bool {
    path.as_os_str() == "-"
}

/// `-` is standard output. A new file has mode 0600, since it reveals what the trace does.
/// Returns its size if it is a regular file.
pub fn write(path: &Path, fill: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<Option<u64>> {
    if is_stdout(path) {
        return output::print(fill).map(|_| None);
    }
    let failure = || format!("cannot write {}", path.display());
    let stream = |file: &File| {
        let mut out = BufWriter::with_capacity(1 << 16, file);
        // An error from reading a trace is wrapped in the name of its file.
        fill(&mut out).and_then(|()| Ok(out.flush()?)).map_err(|error| {
            let is_ours = error.chain().next().is_some_and(|top| top.is::<io::Error>());
            if is_ours { error.context(failure()) } else { error }
        })
    };
    match fs::metadata(path) {
        Ok(found) if found.is_dir() => bail!("{}: it is a directory; name a file", failure()),
        // A pipe or a device must not be replaced.
        Ok(found) if !found.is_file() => {
            stream(&File::options().write(true).open(path).with_context(failure)?).map(|()| None)
        }
        _ => {
            let draft = Draft::new(path).with_context(failure)?;
            stream(&draft.file)?;
            draft.publish().map(Some).with_context(failure)
        }
    }
}

struct Draft {
    file: File,
    /// `None` while it has no name, so that not even a kill leaves it behind.
    name: Option<TempPath>,
    target: PathBuf,
}

impl Draft {
    fn new(path: &Path) -> io::Result<Self> {
        let target =
            if path.is_symlink() { path.canonicalize()? } else { std::path::absolute(path)? };
        let directory = target.parent().unwrap_or(&target);
        let flags = OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC;
        let (file, name) = match rustix::fs::open(directory, flags, Mode::RUSR | Mode::WUSR) {
            Ok(fd) if Path::new("/proc/self/fd").is_dir() => (fd.into(), None),
            Err(errno @ (rustix::io::Errno::NOENT | rustix::io::Errno::ACCESS)) => {
                return Err(errno.into());
            }
            // Not every filesystem has nameless files.
            _ => {
                let (file, name) =
                    Builder::new().prefix(PREFIX).tempfile_in(directory)?.into_parts();
                (file, Some(name))
            }
        };
        Ok(Self { file, name, target })
    }

    fn publish(self) -> io::Result<u64> {
        let Self { file, name, target } = self;
        // Some filesystems say only now that they are full.
        file.sync_data()?;
        let link = |name: &Path| {
            let open = format!("/proc/self/fd/{}", file.as_raw_fd());
            Ok(rustix::fs::linkat(CWD, open, CWD, name, AtFlags::SYMLINK_FOLLOW)?)
        };
        let directory = target.parent().unwrap_or(&target);
        let name = match name {
            Some(name) => name,
            None => Builder::new().prefix(PREFIX).make_in(directory, link)?.into_temp_path(),
        };
        name.persist(&target)?;
        // The new name survives a power failure only with its directory, which may be unreadable.
        match File::open(directory).map(|directory| directory.sync_all()) {
            Ok(Err(error)) if error.kind() != io::ErrorKind::InvalidInput => return Err(error),
            _ => {}
        }
        Ok(file.metadata()?.len())
    }
}

#[cfg(test)]
mod tests {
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

        let link = directory.path().join("link");
        std::os::unix::fs::symlink("out", &link).unwrap();
        write(&link, |out| Ok(out.write_all(b"new")?)).unwrap();
        assert!(link.is_symlink() && fs::read(&path).unwrap() == b"new");
    }
}
