//! Which entries of a directory are a trace's own, and removing those alone.

use std::ffi::OsStr;

use anyhow::Result;
use rustix::fs::FileType;

use crate::store::directory::Directory;
use crate::store::layout::{
    FileName, MANIFEST, PARTIAL, RESERVE, SOCKET, VIEWS, all_tables, is_member,
};

/// An entry that no recorder has made.
pub fn first_foreign(root: &Directory, with_members: bool) -> Result<Option<String>> {
    let is_file =
        |directory: &Directory, name: &OsStr| directory.kind(name) == Some(FileType::RegularFile);
    for name in &root.names()? {
        let is_directory = root.kind(name) == Some(FileType::Directory);
        if is_directory && with_members && is_member(name) {
            if let Some(foreign) = first_foreign(&root.child(name)?, false)? {
                return Ok(Some(foreign));
            }
        } else if is_directory && all_tables().any(|table| name == table.name) {
            let table = root.child(name)?;
            if let Some(name) =
                table.names()?.iter().find(|name| !(is_table_file(name) && is_file(&table, name)))
            {
                return Ok(Some(table.show(name)));
            }
        } else if name == SOCKET && root.kind(name) == Some(FileType::Socket) {
        } else if !(ROOT_FILES.iter().any(|known| name == known) && is_file(root, name)) {
            return Ok(Some(root.show(name)));
        }
    }
    Ok(None)
}

/// The manifest is first: once it is gone, nothing takes the rest for a whole trace.
const ROOT_FILES: [&str; 4] = [MANIFEST, VIEWS, PARTIAL, RESERVE];

pub fn is_table_file(name: &OsStr) -> bool {
    name == PARTIAL || name.to_str().and_then(FileName::parse).is_some()
}

/// Removes what only a live recorder needs.
pub fn clear_leftovers(root: &Directory) -> Result<()> {
    let mut left = [PARTIAL, RESERVE, SOCKET].into_iter().filter(|name| root.kind(name).is_some());
    left.try_for_each(|name| root.remove_file(name))
}

/// Removes the parts and incidents, and then the rest.
pub fn clear_series(root: &Directory) -> Result<()> {
    let mut members = root.names()?.into_iter().filter(|name| is_member(name));
    members.try_for_each(|name| remove_member(root, &name))?;
    clear(root)
}

pub fn remove_member(root: &Directory, name: &OsStr) -> Result<()> {
    clear(&root.child(name)?)?;
    root.remove_child(name)
}

/// Removes the entries that a trace has, by name, and no others.
pub fn clear(root: &Directory) -> Result<()> {
    for name in ROOT_FILES.into_iter().chain([SOCKET]).filter(|name| root.kind(name).is_some()) {
        root.remove_file(name)?;
    }
    // `traces` goes last, so that what an interruption leaves is still known for a trace.
    for table in all_tables().rev().filter(|table| root.kind(table.name).is_some()) {
        // An empty one goes without being opened, even when no descriptor is left.
        if root.remove_child(table.name).is_err() {
            let directory = root.child(table.name)?;
            directory
                .names()?
                .iter()
                .filter(|name| is_table_file(name))
                .try_for_each(|name| directory.remove_file(name))?;
            root.remove_child(table.name)?;
        }
    }
    Ok(())
}
