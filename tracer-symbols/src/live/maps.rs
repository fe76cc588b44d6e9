//! Lists a process's mappings.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::mapping::{FileIdentity, Region};
use crate::address::{Address, FileOffset};
use crate::untrusted::Pid;

/// Returns the executable mappings. There are none if the process has exited, or if we may not look
/// at it.
pub fn executable(pid: Pid) -> Vec<Region> {
    read(&format!("/proc/{}/maps", pid.0))
}

/// A mapping that need not be executable.
pub(crate) struct Entry {
    pub region: Region,
    pub is_executable: bool,
    pub is_writable: bool,
}

/// Returns the mappings of files, in order of address.
pub(crate) fn files(pid: Pid) -> Vec<Entry> {
    entries(&format!("/proc/{}/maps", pid.0)).filter(|entry| entry.region.is_file()).collect()
}

pub(crate) fn read(maps: &str) -> Vec<Region> {
    entries(maps).filter(|entry| entry.is_executable).map(|entry| entry.region).collect()
}

fn entries(maps: &str) -> impl Iterator<Item = Entry> {
    let lines = |file| BufReader::new(file).split(b'\n').map_while(Result::ok);
    File::open(maps).into_iter().flat_map(lines).filter_map(|line| parse(&line))
}

pub(crate) fn parse(line: &[u8]) -> Option<Entry> {
    let mut fields = line.splitn(6, |&byte| byte == b' ');
    let mut field = || str::from_utf8(fields.next()?).ok();
    let range = field()?;
    let access = field()?;
    let offset = field()?;
    let device = field()?;
    let inode = field()?;
    let hex = |text| u64::from_str_radix(text, 16).ok();
    let ((start, end), (major, minor)) = (range.split_once('-')?, device.split_once(':')?);
    let region = Region {
        start: Address(hex(start)?),
        size: hex(end)?.checked_sub(hex(start)?)?,
        file_offset: FileOffset(hex(offset)?),
        path: OsStr::from_bytes(fields.next().unwrap_or_default().trim_ascii_start()).into(),
        identity: FileIdentity {
            major: hex(major)?.try_into().ok()?,
            minor: hex(minor)?.try_into().ok()?,
            inode: inode.parse().ok()?,
            generation: None,
        },
    };
    Some(Entry { region, is_executable: access.contains('x'), is_writable: access.contains('w') })
}

/// Returns the region's path without the ` (deleted)` that the kernel appends.
pub(crate) fn path(region: &Region) -> &Path {
    undeleted(&region.path)
}

pub(crate) fn undeleted(path: &Path) -> &Path {
    let path = path.as_os_str().as_bytes();
    Path::new(OsStr::from_bytes(path.strip_suffix(b" (deleted)").unwrap_or(path)))
}

/// Returns the kernel's link to the very file that is mapped. Following it needs
/// `CAP_CHECKPOINT_RESTORE`.
pub(crate) fn link(pid: Pid, region: &Region) -> String {
    format!(
        "/proc/{}/map_files/{:x}-{:x}",
        pid.0,
        region.start.0,
        region.start.0.wrapping_add(region.size)
    )
}
