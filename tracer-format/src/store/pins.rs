//! How a reader keeps any number of parts from removal with one descriptor.
//!
//! It holds a shared lock on one byte of their directory for each. Neighboring locks merge, so the
//! kernel's list stays short.

use super::directory::Directory;
use super::manifest::Manifest;

/// A part and its compact copy have different bytes, so that a reader of one does not keep the other.
fn byte(manifest: &Manifest) -> Option<i64> {
    let number = manifest.role.part.as_ref()?.number as u32;
    Some(i64::from(manifest.compact) << 32 | i64::from(number))
}

/// Asks the recorder to leave that part's files be until `root` is closed.
pub fn pin(root: &Directory, part: &Manifest) {
    root.pin_at(byte(part));
}

/// Whether a reader needs this part or incident of `root`, under whatever name it now has.
pub fn is_pinned(root: &Directory, member: &Directory) -> bool {
    // A reader holds the member's own lock until it has taken the other, so that one comes first.
    if member.is_pinned() {
        return true;
    }
    let byte = match Manifest::read(member) {
        Ok(manifest) if manifest.role.incident.is_some() => return false,
        manifest => manifest.ok().as_ref().and_then(byte),
    };
    root.is_pinned_at(byte)
}
