//! Opens a directory of parts and incidents, while its recorder adds, swaps and removes them.

use std::sync::Arc;

use anyhow::{Result, bail};

use super::files::lost_views;
use super::location::{Location, Parent};
use super::{Files, Trace, is_shortage, lineup};
use crate::schema::{self, Table, WholeWait};
use crate::store::directory::{Directory, show};
use crate::store::layout::{MANIFEST, RESERVE, SeriesMember, VIEWS};
use crate::store::manifest::{Manifest, TraceState};
use crate::store::pins;
use crate::store::settings::Settings;

/// The directory, and what is said of it besides the faults of the parts that are read.
#[derive(Debug, Default)]
pub struct Remarks {
    pub damage: Vec<String>,
    pub left_out: Vec<String>,
    /// The numbers of the parts of each earlier boot.
    pub earlier_boots: Vec<Vec<u64>>,
}

/// `None` for an error that is the file's fault.
fn readable<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if is_shortage(&error) => Err(error),
        result => Ok(result.ok()),
    }
}

/// The directory's manifest may be damaged, and parts that were copied elsewhere come without it.
pub fn is_series(root: &Directory) -> Result<bool> {
    if readable(Manifest::read(root))?.is_some_and(|manifest| manifest.role.series.is_some()) {
        return Ok(true);
    }
    if root.kind(schema::Trace::INFO.name).is_some() && root.kind(VIEWS).is_some() {
        return Ok(false);
    }
    let names = root.names()?;
    for kind in [SeriesMember::Part, SeriesMember::Incident] {
        for number in kind.among(&names) {
            let Some(member) = readable(root.child(kind.name(number)))? else { continue };
            // A plain trace may have been given such a name.
            let is_member = match readable(Manifest::read(&member))? {
                Some(Manifest { role, .. }) => role.is_member(),
                None => root.kind(VIEWS).is_some() || member.kind(WholeWait::INFO.name).is_some(),
            };
            if is_member {
                return Ok(true);
            }
        }
    }
    Ok(false)
}

/// The parts with lower numbers than `first` are passed over.
pub fn open(root: Directory, first: u64) -> Result<Trace> {
    let (parent, mut remarks) = (Parent::new(root), Remarks::default());
    let root = &parent.root;
    // Before the listing, so that it tells of no part that came after that.
    let manifest = own_manifest(root, &mut remarks)?;
    let mut tried = Vec::new();
    let (names, numbers, parts, mut failure) = loop {
        let names = root.names()?;
        let mut numbers = SeriesMember::Part.among(&names);
        numbers.retain(|&number| number >= first);
        let (parts, failure) = open_parts(&parent, &numbers, &mut remarks)?;
        // Otherwise the recorder has removed all that were listed, and made newer ones.
        if numbers == tried || !parts.is_empty() || !remarks.damage.is_empty() {
            break (names, numbers, parts, failure);
        }
        tried = numbers;
    };
    let finished = manifest.filter(|manifest| manifest.state == TraceState::Complete);
    let written = finished.and_then(|it| it.role.series).map_or(0, |it| it.last_part);
    if let Some(&last) = numbers.last().filter(|&&last| last < written) {
        remarks.damage.push(missing(root, last + 1, written));
    }
    if !parts.is_empty() {
        return lineup::join(parent, parts, remarks);
    }
    for number in SeriesMember::Incident.among(&names).into_iter().rev() {
        let name = SeriesMember::Incident.name(number);
        match member(&parent, &name) {
            Ok(None) => {}
            Ok(Some(files)) => {
                return Ok(Trace { parent: Some(parent), remarks, ..Trace::of_files(files) });
            }
            Err(error) if is_shortage(&error) => return Err(error),
            Err(error) => {
                remarks.damage.push(format!("left out {name}: {error:#}"));
                failure.get_or_insert(error);
            }
        }
    }
    failure.map_or(Ok(()), Err)?;
    let path = show(root.path());
    bail!(
        "{path} has no part or incident; while it is recorded to, `tracer ctl {path} snapshot` makes one"
    );
}

/// Each part has all that is needed to read it, so losing this costs nothing.
fn own_manifest(root: &Directory, remarks: &mut Remarks) -> Result<Option<Manifest>> {
    let was_written = root.kind(VIEWS).is_some() && root.kind(RESERVE).is_none();
    if root.kind(MANIFEST).is_none() && !was_written {
        return Ok(None);
    }
    match Manifest::read(root) {
        Ok(manifest) => {
            remarks.damage.extend(lost_views(root));
            Ok(Some(manifest))
        }
        Err(error) if is_shortage(&error) => Err(error),
        Err(error) => {
            remarks.damage.push(format!("{error:#}; the rest is read without it"));
            Ok(None)
        }
    }
}

/// Those that can be read, and why the last one of the rest cannot.
pub fn open_parts(
    parent: &Arc<Parent>,
    numbers: &[u64],
    remarks: &mut Remarks,
) -> Result<(Vec<Files>, Option<anyhow::Error>)> {
    let is_there = |number| parent.root.kind(SeriesMember::Part.name(number)).is_some();
    let (mut parts, mut damage, mut failure) = (Vec::<Files>::new(), Vec::new(), None);
    // The oldest first, since they are the next to go.
    let (mut next, mut previous) = (numbers.first().copied(), None::<u64>);
    while let Some(number) = next {
        let name = SeriesMember::Part.name(number);
        let opened = member(parent, &name).transpose();
        let listed = numbers.get(numbers.partition_point(|&it| it <= number)).copied();
        // A listing can miss a part that is added or swapped during it.
        next =
            listed.map(|it| if it > number + 1 && is_there(number + 1) { number + 1 } else { it });
        let Some(opened) = opened else { continue };
        match previous.replace(number) {
            Some(before) if before + 1 == number => {}
            Some(before) if is_there(before) => {
                damage.push(missing(&parent.root, before + 1, number - 1));
            }
            // The recorder has removed the oldest ones faster than they were opened.
            _ => (parts, damage) = Default::default(),
        }
        match opened {
            Ok(files) if files.manifest.role.part.is_none() => {
                damage.push(format!("left out {name}, which was not recorded as a part"));
            }
            Ok(files) => {
                pins::pin(&parent.root, &files.manifest);
                files.location.release();
                shrink_last(&mut parts, &files);
                parts.push(files);
            }
            Err(error) if is_shortage(&error) => return Err(error),
            Err(error) => {
                damage.push(format!("left out {name}: {error:#}"));
                failure = Some(error);
            }
        }
    }
    remarks.damage.append(&mut damage);
    Ok((parts, failure))
}

/// Only the last full manifest of a recording is shown, and each takes several KiB.
fn shrink_last(parts: &mut [Files], next: &Files) {
    let is_repeated = |last: &&mut Files| {
        last.header.recording_id == next.header.recording_id && next.manifest.settings.is_some()
    };
    if let Some(Files { manifest, .. }) = parts.last_mut().filter(is_repeated) {
        let Settings { classes, scope, .. } = manifest.settings.take().unwrap_or_default();
        manifest.settings = Some(Settings { classes, scope, ..Settings::default() });
        manifest.features = None;
        manifest.files.clear();
    }
}

fn missing(root: &Directory, first: u64, last: u64) -> String {
    let path = root.show(SeriesMember::Part.name(first));
    if first == last {
        format!("{path} is missing")
    } else {
        format!("{path} to {} are missing", SeriesMember::Part.name(last))
    }
}

/// `None` if it has been removed meanwhile.
pub fn member(parent: &Arc<Parent>, name: &str) -> Result<Option<Files>> {
    let root = &parent.root;
    loop {
        let directory = match root.child(name) {
            Err(error) if !is_shortage(&error) && root.kind(name).is_none() => return Ok(None),
            directory => directory?,
        };
        // The recorder renames first and looks for a pin second.
        directory.pin();
        if root.holds(name, &directory) {
            return Files::open(Location::within(parent, name, directory)?).map(Some);
        }
    }
}
