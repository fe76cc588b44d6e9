//! Chooses the parts of a series that form one trace, sorts them by time, and merges their
//! manifests.

use anyhow::Result;
use rustc_hash::FxHashSet;

use super::parts::SeriesWarnings;
use super::salvage;
use super::stored::StoredTrace;
use crate::mask::Argv;
use crate::schema::{self, Nanos};
use crate::store::directory::show;
use crate::store::layout::{MANIFEST, SeriesMember};
use crate::store::manifest::{Manifest, TraceState};
use crate::store::role::Role;
use crate::store::settings::Settings;

/// Two parts whose wall clock offsets differ by less than this are from one boot, since no host
/// reboots so quickly.
const MAX_CLOCK_SHIFT: Nanos = 1_000_000_000;

/// Returns the parts that belong together, sorted by time, and adds a warning for each that is left
/// out. `parts` must be in the order of their numbers.
pub(crate) fn select(
    mut parts: Vec<StoredTrace>,
    warnings: &mut SeriesWarnings,
) -> Result<Vec<StoredTrace>> {
    replace_lost_headers(&mut parts);
    let parts = of_newest_boot(of_newest_series(parts, warnings), warnings);
    let mut parts = in_order_of_time(parts, warnings)?;
    for at in 1..parts.len() {
        let (earlier, later) = parts.split_at_mut(at);
        if let Some(next) = later.iter().find(|part| part.has_header) {
            earlier[at - 1].defer_whole_rows_to(next);
        }
    }
    for [before, _] in parts.array_windows() {
        if matches!(before.manifest.state, TraceState::Recording | TraceState::Failed)
            && !before.live
        {
            warnings.left_out.push(format!(
                "the recorder of {} did not finish it; the waits and calls that were open then are {}",
                show(before.location.path()),
                if before.manifest.open_rows { "cut" } else { "missing" }
            ));
        }
    }
    Ok(parts)
}

fn name(part: &StoredTrace) -> String {
    show(part.location.path().file_name().unwrap_or_default().as_ref())
}

/// Names a range of parts, as in `part-1 to part-3`.
fn names(parts: &[StoredTrace]) -> Option<String> {
    let first = name(parts.first()?);
    let last = name(parts.last()?);
    Some(if parts.len() == 1 { last } else { format!("{first} to {last}") })
}

/// Returns the id of the part's series, which is empty if the part's manifest is lost.
fn series_id(part: &StoredTrace) -> &str {
    part.manifest.role.part.as_ref().map_or("", |part| &part.series_id)
}

/// Gives each part whose header is lost the header of a neighbor from the same boot.
fn replace_lost_headers(parts: &mut [StoredTrace]) {
    let shift =
        |part: &StoredTrace| part.manifest.role.part.as_ref().map_or(0, |it| it.realtime_offset);
    for at in (0..parts.len()).filter(|&at| !parts[at].has_header).collect::<Vec<_>>() {
        let mut neighbors = [at.wrapping_sub(1), at + 1].into_iter().filter_map(|at| parts.get(at));
        let fits = |it: &&StoredTrace| {
            it.header.cpus > 0 && shift(it).abs_diff(shift(&parts[at])) < MAX_CLOCK_SHIFT as u64
        };
        if let Some(header) = neighbors.find(fits).map(|it| it.header.clone()) {
            parts[at].header = schema::Trace { ts: parts[at].header.ts, ..header };
        }
    }
}

/// Keeps the parts of the newest part's series, since ids are comparable only within one series. A
/// part also counts if it shares a `recording_id` with one that is kept: a recording has only one
/// series, and that id is protected by a checksum, unlike the manifest.
fn of_newest_series(parts: Vec<StoredTrace>, warnings: &mut SeriesWarnings) -> Vec<StoredTrace> {
    let mut series = FxHashSet::default();
    let mut recordings = FxHashSet::default();
    let mut ours = Vec::new();
    let mut others = Vec::new();
    for part in parts.into_iter().rev() {
        let id = series_id(&part);
        let recording = &part.header.recording_id;
        if series.is_empty()
            || id.is_empty()
            || series.contains(id)
            || recordings.contains(recording)
        {
            series.extend((!id.is_empty()).then(|| id.to_owned()));
            recordings.insert(recording.clone());
            ours.push(part);
        } else {
            others.push(part);
        }
    }
    ours.reverse();
    others.reverse();
    warnings.damage.extend(names(&others).map(|which| {
        format!(
            "left out {which}, from another directory; name one, or copy some to a directory of their own"
        )
    }));
    ours
}

/// Keeps the parts of the newest boot, since times are comparable only within one boot.
fn of_newest_boot(parts: Vec<StoredTrace>, warnings: &mut SeriesWarnings) -> Vec<StoredTrace> {
    let known = parts.iter().rfind(|part| part.has_header).or(parts.last());
    let boot = known.and_then(|part| part.header.boot_id.clone());
    let (ours, rest): (Vec<_>, Vec<_>) =
        parts.into_iter().partition(|it| it.header.boot_id == boot);
    let (earlier, unplaced): (Vec<_>, Vec<_>) =
        rest.into_iter().partition(|part| part.has_header || part.header.boot_id.is_some());
    for part in unplaced {
        warnings.damage.extend(part.damage());
        let name = name(&part);
        warnings
            .damage
            .push(format!("left out {name}, whose boot is not known; name it to read it"));
    }
    warnings.left_out.extend(names(&earlier).map(|which| {
        format!(
            "left out {which}, from before the host last booted; name one, or copy some to a directory of their own"
        )
    }));
    for boot in earlier.chunk_by(|one, other| one.header.boot_id == other.header.boot_id) {
        warnings
            .earlier_boots
            .push(SeriesMember::Part.numbers_in(&Vec::from_iter(boot.iter().map(name))));
    }
    ours
}

/// Sorts the parts by their start. If two cover the same time, only the later one is kept.
fn in_order_of_time(
    mut parts: Vec<StoredTrace>,
    warnings: &mut SeriesWarnings,
) -> Result<Vec<StoredTrace>> {
    parts.sort_by_key(|part| part.header.ts);
    let mut kept = Vec::<StoredTrace>::with_capacity(parts.len());
    for part in parts {
        let start = part.header.ts;
        if let Some(mut before) = kept.pop_if(|before| start < before.manifest.complete_until) {
            let is_copy = before.header.ts == start;
            if !is_copy && salvage::extent(&before.tables)?.is_none_or(|(_, end)| end <= start) {
                before.manifest.complete_until = start;
                before.faults.push(format!(
                    "{} is damaged: complete_until lies after the start of {}",
                    before.location.show(MANIFEST),
                    name(&part)
                ));
                kept.push(before);
            } else {
                let [before, after] = [&before, &part].map(name);
                warnings.damage.push(format!(
                    "left out {before}, since {after} begins before it ends; move one of them out of the directory"
                ));
            }
        }
        kept.push(part);
    }
    Ok(kept)
}

/// Returns a manifest that describes all the parts as one trace.
pub(crate) fn joined_manifest(parts: &[StoredTrace], last: &StoredTrace) -> Manifest {
    let series_id = parts.iter().map(series_id).rfind(|id| !id.is_empty());
    // The last part may have lost its settings, but the other parts of its recording have the same
    // ones.
    let described = parts.iter().rfind(|part| {
        part.header.recording_id == last.header.recording_id && part.manifest.settings.is_some()
    });
    let Manifest { settings, features, .. } = described.unwrap_or(last).manifest.clone();
    let mut manifest = Manifest {
        trace_id: series_id.unwrap_or(&last.manifest.trace_id).into(),
        bytes: parts
            .iter()
            .fold(0, |sum, stored_trace| stored_trace.manifest.bytes.saturating_add(sum)),
        files: Default::default(),
        role: Role::default(),
        settings,
        features,
        ..last.manifest.clone()
    };
    if let Some(settings) = &mut manifest.settings {
        merge_settings(settings, parts);
    }
    manifest
}

/// Makes `settings` true of all the parts, whose recorders may have had different flags.
fn merge_settings(settings: &mut Settings, parts: &[StoredTrace]) {
    for part in parts {
        let other = part.manifest.settings();
        // A copy must not claim to be masked if one of its parts is not.
        if part.argv == Some(Argv::Full) {
            settings.argv_mode = part.argv;
        }
        settings.scope.all &= other.scope.all;
        for class in other.classes.iter().flatten() {
            if let Some(classes) = settings.classes.as_mut().filter(|it| !it.contains(class)) {
                classes.push(class.clone());
            }
        }
    }
}
