//! Opens a path that a trace names. The path may lead to a FIFO, whose opening would block, or to a
//! device, whose opening can have effects.

use std::fs::File;
use std::path::Path;

#[cfg(target_os = "linux")]
pub(super) fn open_regular(path: &Path) -> Option<File> {
    crate::untrusted::UnopenedFile::at(path).ok()?.open().ok()
}

/// Without `O_PATH`, the path can change between the check and the opening. So the opening does not
/// block, and the check is repeated.
#[cfg(not(target_os = "linux"))]
pub(super) fn open_regular(path: &Path) -> Option<File> {
    use rustix::fs::{Mode, OFlags};

    let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NONBLOCK | OFlags::NOCTTY;
    let file = path.is_file().then(|| rustix::fs::open(path, flags, Mode::empty()))?.ok()?;
    Some(File::from(file)).filter(|file| file.metadata().is_ok_and(|it| it.is_file()))
}
