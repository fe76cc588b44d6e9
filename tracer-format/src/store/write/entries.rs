//! Tells a trace's own files from any others in its directory, and removes only its own.

use std::ffi::OsStr;

use anyhow::Result;
use rustix::fs::FileType;

use crate::store::directory::Directory;
use crate::store::layout::{
    FileName, MANIFEST, PARTIAL, RESERVE, SOCKET, VIEWS, all_tables, is_member,
};

/// Returns the path of the first entry that no recorder would have created. With `with_members`,
/// parts and incidents are allowed, and are searched too.
pub(crate) fn first_unknown_entry(root: &Directory, with_members: bool) -> Result<Option<String>> {
    let is_file =
        |directory: &Directory, name: &OsStr| directory.kind(name) == Some(FileType::RegularFile);
    for name in &root.names()? {
        let is_directory = root.kind(name) == Some(FileType::Directory);
        if is_os_metadata(root, name) {
        } else if is_directory && with_members && is_member(name) {
            if let Some(unknown) = first_unknown_entry(&root.child(name)?, false)? {
                return Ok(Some(unknown));
            }
        } else if is_directory && all_tables().any(|table| name == table.name) {
            let table = root.child(name)?;
            let is_known = |name: &OsStr| {
                is_table_file(name) && is_file(&table, name) || is_os_metadata(&table, name)
            };
            if let Some(name) = table.names()?.iter().find(|name| !is_known(name)) {
                return Ok(Some(table.show(name)));
            }
        } else if name == SOCKET && root.kind(name) == Some(FileType::Socket) {
        } else if !(ROOT_FILES.iter().any(|known| name == known) && is_file(root, name)) {
            return Ok(Some(root.show(name)));
        }
    }
    Ok(None)
}

/// These are removed in this order. Once the manifest is gone, no reader takes the rest for a whole
/// trace.
const ROOT_FILES: [&str; 4] = [MANIFEST, VIEWS, PARTIAL, RESERVE];

pub(crate) fn is_table_file(name: &OsStr) -> bool {
    name == PARTIAL || name.to_str().and_then(FileName::parse).is_some()
}

/// Returns whether the entry is one of the files that macOS and Windows leave in directories that
/// they copy or display.
pub(crate) fn is_os_metadata(directory: &Directory, name: &OsStr) -> bool {
    let is_named = name.as_encoded_bytes().starts_with(b"._")
        || [".DS_Store", "Thumbs.db", "desktop.ini"].iter().any(|known| name == *known);
    is_named && directory.kind(name) == Some(FileType::RegularFile)
}

/// Removes the files that only a live recorder needs, which a killed one leaves behind.
pub(crate) fn clear_leftovers(root: &Directory) -> Result<()> {
    let mut left = [PARTIAL, RESERVE, SOCKET].into_iter().filter(|name| root.kind(name).is_some());
    left.try_for_each(|name| root.remove_file(name))
}

/// Removes the parts and incidents, and then the rest.
pub(crate) fn clear_series(root: &Directory) -> Result<()> {
    let mut members = root.names()?.into_iter().filter(|name| is_member(name));
    members.try_for_each(|name| remove_member(root, &name))?;
    clear(root)
}

pub(crate) fn remove_member(root: &Directory, name: &OsStr) -> Result<()> {
    let member = root.child(name)?;
    clear(&member)?;
    member
        .names()?
        .iter()
        .filter(|it| is_os_metadata(&member, it))
        .try_for_each(|it| member.remove_file(it))?;
    root.remove_child(name)
}

/// Removes the entries that a trace has, by name, and no others.
pub(crate) fn clear(root: &Directory) -> Result<()> {
    for name in ROOT_FILES.into_iter().chain([SOCKET]).filter(|name| root.kind(name).is_some()) {
        root.remove_file(name)?;
    }
    // `traces` is removed last, so that an interrupted removal leaves something that is still
    // recognized as a trace.
    let tables = all_tables().rev().filter(|table| root.kind(table.name).is_some());
    // A user's file in one table keeps that directory from being removed, but the other tables are
    // still removed.
    tables.map(|table| remove_table(root, table.name)).fold(Ok(()), Result::and)
}

pub(crate) fn remove_table(root: &Directory, name: &str) -> Result<()> {
    // An empty directory is removed without opening it, which works even when no descriptor is
    // left.
    if root.remove_child(name).is_ok() {
        return Ok(());
    }
    let table = root.child(name)?;
    let mut files = table.names()?;
    files.retain(|file| is_table_file(file) || is_os_metadata(&table, file));
    files.iter().try_for_each(|file| table.remove_file(file))?;
    root.remove_child(name)
}
