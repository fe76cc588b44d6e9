//! Finds the path at which a process sees a file of an overlay.
//!
//! From Linux 6.7, `perf_event_mmap_event` reports such a file by its path within its layer, which
//! lacks the mount point. `/proc` shows the right path. That was fixed in 6.18, and in late stable
//! releases, so the version tells nothing and each file of an overlay is checked.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::live::maps;
use crate::untrusted::{Pid, UnopenedFile};

const MAX_MOUNT_TABLE: u64 = 4 << 20;
const MAX_MOUNTS: usize = 64;

/// Returns the path that `pid` has for a file which was found through one of its links in `/proc`,
/// if that is not the `reported` one.
pub(super) fn seen_path(pid: Pid, found: &UnopenedFile, reported: &Path) -> Option<PathBuf> {
    let link = found.path().ok()?;
    let ours = Some(maps::undeleted(&link)).filter(|&ours| ours != reported)?;
    // The process may have gone on to run the same file under another name, as BusyBox does.
    let inode = |file: &UnopenedFile| (file.metadata.dev(), file.metadata.ino());
    if UnopenedFile::in_root(Some(pid), reported).is_ok_and(|it| inode(&it) == inode(found)) {
        return None;
    }
    // After a chroot, both links begin at our root.
    let root = fs::read_link(format!("/proc/{}/root", pid.0)).ok()?;
    let theirs = ours.strip_prefix(root).map_or(ours.into(), |inside| Path::new("/").join(inside));
    (theirs != reported).then_some(theirs)
}

/// Returns the paths at which the overlays that `pid` has mounted would show a file of a layer.
pub(super) fn mounted_paths(pid: Pid, in_layer: &Path) -> Vec<PathBuf> {
    let Ok(table) = File::open(format!("/proc/{}/mountinfo", pid.0)) else { return Vec::new() };
    let lines = BufReader::new(table.take(MAX_MOUNT_TABLE)).split(b'\n').map_while(Result::ok);
    lines.filter_map(|line| mounted_path(&line, in_layer)).take(MAX_MOUNTS).collect()
}

fn mounted_path(line: &[u8], in_layer: &Path) -> Option<PathBuf> {
    let mut fields = line.split(|&byte| byte == b' ');
    // A bind mount shows only what is below this directory of the overlay.
    let shown = fields.nth(3)?;
    let mount_point = fields.next()?;
    fields.skip_while(|&field| field != b"-").nth(1).filter(|&kind| kind == b"overlay")?;
    let inside = in_layer.strip_prefix(unescape(shown)).ok()?;
    let path = PathBuf::from_iter(unescape(mount_point).iter().chain(inside));
    (path != in_layer).then_some(path)
}

/// The mount table writes a space, a tab, a newline and a backslash in octal.
fn unescape(field: &[u8]) -> PathBuf {
    let mut parts = field.split(|&byte| byte == b'\\');
    let mut path = parts.next().unwrap_or_default().to_vec();
    for (digits, rest) in parts.filter_map(|part| part.split_at_checked(3)) {
        path.extend(str::from_utf8(digits).ok().and_then(|it| u8::from_str_radix(it, 8).ok()));
        path.extend(rest);
    }
    OsString::from_vec(path).into()
}

#[test]
fn a_path_in_a_layer_gets_the_mount_point_of_each_overlay_that_shows_it() {
    for (mount, expected) in [
        ("/ /mnt/my\\040app rw shared:1 - overlay", Some("/mnt/my app/bin/server")),
        ("/bin /opt rw - overlay", Some("/opt/server")),
        ("/bin/server /run/it rw - overlay", Some("/run/it")),
        ("/lib /opt rw - overlay", None),
        ("/ / rw - overlay", None),
        ("/ /mnt rw - ext4", None),
    ] {
        let line = format!("36 35 0:42 {mount} overlay rw,lowerdir=a");
        let found = mounted_path(line.as_bytes(), Path::new("/bin/server"));
        assert_eq!(found.as_deref().and_then(Path::to_str), expected);
    }
}
