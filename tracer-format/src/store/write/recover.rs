//! Lets a recorder continue a series whose own manifest is damaged or missing.

use std::io::Read;

use crate::schema::{Call, Frame, Request, Stack, Table, Task};
use crate::store::directory::Directory;
use crate::store::layout::{MANIFEST, RESERVE, SeriesMember, VIEWS};
use crate::store::manifest::{FORMAT_VERSION, MAX_MANIFEST_BYTES, Manifest};
use crate::store::read::Trace;
use crate::store::role::SeriesState;

/// A live recorder reserves this many ids beyond those it has used, since it may use more and be
/// killed before it writes another manifest.
pub(crate) const IDS_AHEAD: i64 = 1_000_000_000;

/// Returns whether a recorder may continue in this directory, and so delete from it. That needs
/// more evidence than a reader needs to treat the directory as a series.
pub(crate) fn can_resume(root: &Directory) -> bool {
    if Manifest::read(root).is_ok_and(|manifest| manifest.role.series.is_some()) {
        return true;
    }
    let json = serde_json::from_slice::<serde_json::Value>(&contents(root, MANIFEST));
    let version = json.ok().and_then(|json| json["format_version"].as_u64());
    if root.kind("traces").is_some() || version.is_some_and(|version| version > FORMAT_VERSION) {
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
    // A directory into which a user copied some parts has none of these files, and is not ours to
    // delete from.
    root.kind(RESERVE).is_some()
        || memchr::memmem::find(&contents(root, VIEWS), b"MACRO series_id()").is_some()
        || root.kind(MANIFEST).is_some() && has_members()
}

/// Returns the series' id, if a part records it, and the state from which to continue. Returns
/// `None` if the directory has no members.
pub(crate) fn recover(root: &Directory) -> Option<(Option<String>, SeriesState)> {
    let mut series_id = None;
    let mut last_id = None;
    for kind in [SeriesMember::Part, SeriesMember::Incident] {
        // Each member may come from a different recorder, which skipped the ids that the one before
        // it reserved.
        let mut ahead = IDS_AHEAD;
        for member in members(root, kind) {
            ahead += 2 * IDS_AHEAD;
            let trace = member.and_then(|member| Trace::open_undamaged(member).ok());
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

/// Returns the highest id in the trace, or `None` if the trace has no task or cannot be read.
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
        highest(trace, |request: Request| request.request_id.0)?,
    ];
    all.into_iter().max()
}

/// Opens the members of that kind, newest first. One that cannot be opened is `None`.
fn members(root: &Directory, kind: SeriesMember) -> impl Iterator<Item = Option<Directory>> {
    let numbers = kind.numbers_in(&root.names().unwrap_or_default());
    let open = move |number| root.child(kind.name(number)).ok().map(Directory::refusing_links);
    numbers.into_iter().rev().map(open)
}

/// Returns as much of the file as can be read, which may be nothing.
fn contents(root: &Directory, name: &str) -> Vec<u8> {
    let mut bytes = Vec::new();
    let _ = root.open_file(name).map(|file| file.take(MAX_MANIFEST_BYTES).read_to_end(&mut bytes));
    bytes
}
