//! A directory of parts and incidents whose own manifest is damaged or gone.

use std::io::Read;

use crate::schema::{Call, Frame, Stack, Table, Task};
use crate::store::Trace;
use crate::store::directory::Directory;
use crate::store::layout::{MANIFEST, RESERVE, SeriesMember, VIEWS};
use crate::store::manifest::{FORMAT_VERSION, MAX_MANIFEST_BYTES, Manifest};
use crate::store::role::SeriesState;

/// A killed recorder may have used more ids than it has said, so a live one claims this many ahead.
pub const IDS_AHEAD: i64 = 1_000_000_000;

/// Whether a recorder may carry on in it, and so delete from it. That takes more than a reader
/// needs to take it for a series.
pub fn can_resume(root: &Directory) -> bool {
    if Manifest::read(root).is_ok_and(|manifest| manifest.role.series.is_some()) {
        return true;
    }
    let json = serde_json::from_slice::<serde_json::Value>(&contents(root, MANIFEST));
    if root.kind("traces").is_some()
        || json.is_ok_and(|json| json["format_version"].as_u64() > Some(FORMAT_VERSION))
    {
        return false;
    }
    let has_members = || {
        let mut all = [SeriesMember::Part, SeriesMember::Incident]
            .into_iter()
            .flat_map(|it| members(root, it));
        all.any(|member| {
            let manifest = member.and_then(|member| Manifest::read(&member).ok());
            manifest.is_some_and(|it| it.role.is_member())
        })
    };
    // Copies of parts in a directory of their own have none of these, and are not ours to delete.
    root.kind(RESERVE).is_some()
        || memchr::memmem::find(&contents(root, VIEWS), b"MACRO series_id()").is_some()
        || root.kind(MANIFEST).is_some() && has_members()
}

/// The directory's id, if a part knows it, and where to carry on. `None` if it holds nothing.
pub fn recover(root: &Directory) -> Option<(Option<String>, SeriesState)> {
    let (mut series_id, mut last_id) = (None, None);
    for kind in [SeriesMember::Part, SeriesMember::Incident] {
        // Each may be by another recorder, which has skipped the ids that the one before claimed.
        let mut ahead = IDS_AHEAD;
        for member in members(root, kind) {
            ahead += 2 * IDS_AHEAD;
            let trace = member.and_then(|member| Trace::open_directory(member).ok());
            let part = trace.as_ref().and_then(|trace| trace.manifest().role.part.as_ref());
            series_id = series_id.or(part.map(|part| part.series_id.clone()));
            let highest = trace.as_ref().and_then(highest_id);
            last_id = last_id.max(Some(highest.unwrap_or(0).saturating_add(ahead)));
            if highest.is_some() {
                break;
            }
        }
    }
    Some((series_id, SeriesState { last_id: last_id?, ..SeriesState::default() }))
}

/// `None` if it names no task, or cannot be read.
fn highest_id(trace: &Trace) -> Option<i64> {
    fn highest<T: Table>(trace: &Trace, id: fn(T) -> i64) -> Option<i64> {
        trace.rows(None).try_fold(0, |highest, row| Some(id(row.ok()?).max(highest)))
    }
    let tasks = highest(trace, |it: Task| it.task_id.0.max(it.thread_id.0).max(it.process_id.0));
    let all = [
        tasks.filter(|&id| id > 0)?,
        highest(trace, |stack: Stack| stack.stack_id.0)?,
        highest(trace, |frame: Frame| frame.frame_id.0)?,
        highest(trace, |call: Call| call.call_id.0)?,
    ];
    all.into_iter().max()
}

/// The newest first.
fn members(root: &Directory, kind: SeriesMember) -> impl Iterator<Item = Option<Directory>> {
    let numbers = kind.among(&root.names().unwrap_or_default());
    let open = move |number| root.child(kind.name(number)).ok().map(Directory::refusing_links);
    numbers.into_iter().rev().map(open)
}

/// As much as can be read.
fn contents(root: &Directory, name: &str) -> Vec<u8> {
    let mut bytes = Vec::new();
    let _ = root.open_file(name).map(|file| file.take(MAX_MANIFEST_BYTES).read_to_end(&mut bytes));
    bytes
}
