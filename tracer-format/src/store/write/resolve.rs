//! Walks an output path one name at a time. The recorder is root, so it follows only the symbolic
//! links that no other user could have put in its way.

use std::ffi::{OsStr, OsString};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use anyhow::{Result, bail, ensure};
use rustix::fs::{self, Mode};
use rustix::io::Errno;

use crate::store::directory::{Directory, Owner, failure, show};
use crate::store::os::{self, Entry};

/// The kernel's `MAXSYMLINKS`.
const MAX_LINKS: u32 = 40;

/// Returns the last directory on `path` that exists, and the names after it.
pub(crate) fn resolve(path: &Path, owner: Owner) -> Result<(Directory, Vec<OsString>)> {
    ensure!(!path.as_os_str().is_empty(), "the output path is empty; name a directory");
    let mut walk = Walk { owner, links: 0 };
    let start = if path.has_root() { "/" } else { "." };
    let mut here = os::open_base(start).map_err(|errno| failure("open", start.as_ref(), errno))?;
    let mut walked = PathBuf::new();
    let mut components = path.components();
    while let Some(component) = components.next() {
        let next = walked.join(component);
        let last = components.clone().next().is_none();
        let Some(directory) = walk.step(&here, component.as_os_str(), &next, last)? else {
            let missing =
                [component].into_iter().chain(components).map(|component| match component {
                    Component::Normal(name) => Ok(name.to_owned()),
                    _ => bail!("cannot create {}: {} does not exist", show(path), show(&next)),
                });
            return Ok((Directory::new(here, walked), missing.collect::<Result<_>>()?));
        };
        (here, walked) = (directory, next);
    }
    Ok((Directory::new(here, walked), Vec::new()))
}

/// Returns whether `uid` is root or the recorder's own user.
pub(crate) fn is_trusted_user(uid: u32) -> bool {
    uid == 0 || uid == rustix::process::geteuid().as_raw()
}

struct Walk {
    owner: Owner,
    /// The number of links that have been followed.
    links: u32,
}

impl Walk {
    /// Opens the directory `name` in `from`, following a trusted link unless this is the `last`
    /// name of the path. Returns `None` if there is no such entry.
    fn step(
        &mut self,
        from: impl AsFd,
        name: &OsStr,
        shown: &Path,
        last: bool,
    ) -> Result<Option<OwnedFd>> {
        let cannot_open = |errno| failure("open", shown, errno);
        let (uid, target) = match os::look_up(&from, name) {
            Err(Errno::NOENT) => return Ok(None),
            Err(errno) => return Err(cannot_open(errno)),
            Ok(Entry::Directory(directory)) => return Ok(Some(directory)),
            Ok(Entry::Symlink { owner, target }) if !last => (owner, target),
            Ok(Entry::Symlink { .. }) => {
                bail!("{} is a symbolic link; give -o the directory itself", show(shown))
            }
            Ok(Entry::Other) => bail!("{} is not a directory; give -o another path", show(shown)),
        };
        let untrusted_link = || {
            format!(
                "{} is a symbolic link that user {uid} made; give -o a path without it",
                show(shown)
            )
        };
        ensure!(is_trusted_user(uid) || uid == self.owner.uid, untrusted_link());
        self.links += 1;
        ensure!(self.links <= MAX_LINKS, cannot_open(Errno::LOOP));

        let mut here = from.as_fd().try_clone_to_owned()?;
        for component in Path::new(OsStr::from_bytes(target.as_bytes())).components() {
            let Some(next) = self.step(here.as_fd(), component.as_os_str(), shown, false)? else {
                bail!("{} is a symbolic link to nothing; give -o another path", show(shown));
            };
            here = next;
        }
        // A link of the user who called sudo is safe if it leads where they could write without
        // root.
        let end = fs::fstat(&here).map_err(cannot_open)?;
        ensure!(
            is_trusted_user(uid)
                || end.st_uid == uid
                || Mode::from_raw_mode(end.st_mode).contains(Mode::WOTH),
            untrusted_link()
        );
        Ok(Some(here))
    }
}
