//! Chooses the parts that make one trace, puts them in order of time, and describes the whole.

use std::sync::Arc;

use anyhow::{Context, Result};
use rustc_hash::FxHashSet;

use super::location::Parent;
use super::parts::Remarks;
use super::{Files, Source, Trace, salvage};
use crate::mask::Argv;
use crate::schema::{self, Nanos};
use crate::store::directory::show;
use crate::store::layout::{MANIFEST, SeriesMember};
use crate::store::manifest::{Manifest, TraceState};
use crate::store::role::Role;
use crate::store::settings::Settings;

/// No host boots in less time, so wall clocks that are this close to `ts` are of one boot.
const MAX_CLOCK_SHIFT: Nanos = 1_000_000_000;

/// `parts` are in the order of their numbers.
pub fn join(parent: Arc<Parent>, mut parts: Vec<Files>, mut remarks: Remarks) -> Result<Trace> {
    lend_headers(&mut parts);
    let parts = of_newest_boot(of_newest_series(parts, &mut remarks), &mut remarks);
    let mut parts = in_order_of_time(parts, &mut remarks)?;
    for at in 1..parts.len() {
        let (earlier, later) = parts.split_at_mut(at);
        if let Some(next) = later.iter().find(|part| part.has_header) {
            earlier[at - 1].leave_open_calls_to(next);
        }
    }
    let (first, last) = parts.first().zip(parts.last()).context("there are no parts")?;
    for before in &parts[..parts.len() - 1] {
        if matches!(before.manifest.state, TraceState::Recording | TraceState::Failed)
            && !before.live
        {
            remarks.left_out.push(format!(
                "the recorder of {} did not finish it; the waits and calls that were open then are {}",
                show(before.location.path()),
                if before.manifest.open_rows { "cut" } else { "missing" }
            ));
        }
    }
    Ok(Trace {
        path: parent.root.path().into(),
        manifest: manifest(&parts, last),
        live: last.live || parent.root.is_locked(),
        header: first.header.clone(),
        source: Source::Parts(parts),
        parent: Some(parent),
        remarks,
    })
}

fn name(part: &Files) -> String {
    show(part.location.path().file_name().unwrap_or_default().as_ref())
}

/// As in `part-1 to part-3`.
fn names(parts: &[Files]) -> Option<String> {
    let (first, last) = (name(parts.first()?), name(parts.last()?));
    Some(if parts.len() == 1 { last } else { format!("{first} to {last}") })
}

/// Empty if its manifest is lost.
fn series_id(part: &Files) -> &str {
    part.manifest.role.part.as_ref().map_or("", |part| &part.series_id)
}

/// A part whose own header is lost takes that of a neighbor from the same boot.
fn lend_headers(parts: &mut [Files]) {
    let shift = |part: &Files| part.manifest.role.part.as_ref().map_or(0, |it| it.realtime_offset);
    for at in (0..parts.len()).filter(|&at| !parts[at].has_header).collect::<Vec<_>>() {
        let mut neighbors = [at.wrapping_sub(1), at + 1].into_iter().filter_map(|at| parts.get(at));
        let fits = |it: &&Files| {
            it.header.cpus > 0 && shift(it).abs_diff(shift(&parts[at])) < MAX_CLOCK_SHIFT as u64
        };
        if let Some(header) = neighbors.find(fits).map(|it| it.header.clone()) {
            parts[at].header = schema::Trace { ts: parts[at].header.ts, ..header };
        }
    }
}

/// Ids compare only within one series. A recording has one series, and its id has a checksum.
fn of_newest_series(parts: Vec<Files>, remarks: &mut Remarks) -> Vec<Files> {
    let (mut series, mut recordings) = (FxHashSet::default(), FxHashSet::default());
    let (mut ours, mut strangers) = (Vec::new(), Vec::new());
    for part in parts.into_iter().rev() {
        let (id, recording) = (series_id(&part), &part.header.recording_id);
        if series.is_empty()
            || id.is_empty()
            || series.contains(id)
            || recordings.contains(recording)
        {
            series.extend((!id.is_empty()).then(|| id.to_owned()));
            recordings.insert(recording.clone());
            ours.push(part);
        } else {
            strangers.push(part);
        }
    }
    ours.reverse();
    strangers.reverse();
    remarks.damage.extend(names(&strangers).map(|which| {
        format!(
            "left out {which}, from another directory; name one, or copy some to a directory of their own"
        )
    }));
    ours
}

/// Times compare only within one boot.
fn of_newest_boot(parts: Vec<Files>, remarks: &mut Remarks) -> Vec<Files> {
    let known = parts.iter().rfind(|part| part.has_header).or(parts.last());
    let boot = known.and_then(|part| part.header.boot_id.clone());
    let (ours, rest): (Vec<_>, Vec<_>) =
        parts.into_iter().partition(|it| it.header.boot_id == boot);
    let (earlier, unplaced): (Vec<_>, Vec<_>) =
        rest.into_iter().partition(|part| part.has_header || part.header.boot_id.is_some());
    for part in unplaced {
        remarks.damage.extend(part.damage());
        let name = name(&part);
        remarks
            .damage
            .push(format!("left out {name}, whose boot is not known; name it to read it"));
    }
    remarks.left_out.extend(names(&earlier).map(|which| {
        format!(
            "left out {which}, from before the host last booted; name one, or copy some to a directory of their own"
        )
    }));
    for boot in earlier.chunk_by(|one, other| one.header.boot_id == other.header.boot_id) {
        remarks
            .earlier_boots
            .push(SeriesMember::Part.among(&Vec::from_iter(boot.iter().map(name))));
    }
    ours
}

/// Of two that cover the same time, the later one stays.
fn in_order_of_time(mut parts: Vec<Files>, remarks: &mut Remarks) -> Result<Vec<Files>> {
    parts.sort_by_key(|part| part.header.ts);
    let mut kept = Vec::<Files>::with_capacity(parts.len());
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
                remarks.damage.push(format!(
                    "left out {before}, since {after} begins before it ends; move one of them out of the directory"
                ));
            }
        }
        kept.push(part);
    }
    Ok(kept)
}

fn manifest(parts: &[Files], last: &Files) -> Manifest {
    let series_id = parts.iter().map(series_id).rfind(|id| !id.is_empty());
    // The last part may have lost its own settings, which are those of its recording.
    let described = parts.iter().rfind(|part| {
        part.header.recording_id == last.header.recording_id && part.manifest.settings.is_some()
    });
    let Manifest { settings, features, .. } = described.unwrap_or(last).manifest.clone();
    let mut manifest = Manifest {
        trace_id: series_id.unwrap_or(&last.manifest.trace_id).into(),
        bytes: parts.iter().fold(0, |sum, files| files.manifest.bytes.saturating_add(sum)),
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
fn merge_settings(settings: &mut Settings, parts: &[Files]) {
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
