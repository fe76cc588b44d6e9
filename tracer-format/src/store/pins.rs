//! Lets a reader keep any number of parts from being removed, with one descriptor.
//!
//! A *pin* is a reader's shared lock, which the recorder checks before it deletes a part. For each
//! part, the reader locks one byte of the series' directory. The kernel merges locks on neighboring
//! bytes, so its list of locks stays short.

use super::directory::Directory;
use super::manifest::Manifest;

/// Returns the byte that stands for a part. A part and its compact copy have different bytes, so
/// that a reader of one does not pin the other.
fn byte(manifest: &Manifest) -> Option<i64> {
    let number = manifest.role.part.as_ref()?.number as u32;
    Some(i64::from(manifest.compact) << 32 | i64::from(number))
}

/// Asks the recorder to keep that part's files until `root` is closed.
pub(crate) fn pin(root: &Directory, part: &Manifest) {
    root.pin_at(byte(part));
}

/// Returns whether a reader needs this part or incident of `root`, even if it has been renamed
/// since.
pub(crate) fn is_pinned(root: &Directory, member: &Directory) -> bool {
    // A reader pins the member's own directory until it has pinned the byte in `root`. Checking in
    // the same order cannot miss both.
    if member.is_pinned() {
        return true;
    }
    let byte = match Manifest::read(member) {
        Ok(manifest) if manifest.role.incident.is_some() => return false,
        manifest => manifest.ok().as_ref().and_then(byte),
    };
    root.is_pinned_at(byte)
}
