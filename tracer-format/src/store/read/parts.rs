//! Opens the members of a series, while its recorder may be adding, replacing and removing them.

use std::sync::Arc;

use anyhow::{Result, bail};

use super::fault::is_out_of_resources;
use super::location::{Location, SeriesDir};
use super::stored::{StoredTrace, missing_views_warning};
use crate::schema::{self, Table, WholeWait};
use crate::store::directory::{Directory, show};
use crate::store::layout::{MANIFEST, RESERVE, SeriesMember, VIEWS};
use crate::store::manifest::{Manifest, TraceState};
use crate::store::pins;
use crate::store::settings::Settings;

/// What is wrong with a series or left out of it, apart from the faults within the parts that are
/// read.
#[derive(Debug, Default)]
pub(crate) struct SeriesWarnings {
    /// A message for each member or file that is damaged, missing or out of place.
    pub damage: Vec<String>,
    /// A message for each thing that the joined trace lacks although nothing is damaged.
    pub left_out: Vec<String>,
    /// The numbers of the parts of each earlier boot.
    pub earlier_boots: Vec<Vec<u64>>,
}

/// The members of a series that a reader uses.
pub(crate) enum Members {
    /// Its parts, in the order of their numbers.
    Parts(Vec<StoredTrace>),
    /// Its newest readable incident, if it has no readable part.
    Incident(Box<StoredTrace>),
}

/// Turns an error that the file caused into `None`, and passes on an error of the reader's own.
fn unless_damaged<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if is_out_of_resources(&error) => Err(error),
        result => Ok(result.ok()),
    }
}

/// Returns whether the directory is a series. Its manifest alone cannot tell: it may be damaged,
/// and parts that were copied elsewhere come without it.
pub(crate) fn is_series(root: &Directory) -> Result<bool> {
    if unless_damaged(Manifest::read(root))?.is_some_and(|manifest| manifest.role.series.is_some())
    {
        return Ok(true);
    }
    if root.kind(schema::Trace::INFO.name).is_some() && root.kind(VIEWS).is_some() {
        return Ok(false);
    }
    let names = root.names()?;
    for kind in [SeriesMember::Part, SeriesMember::Incident] {
        for number in kind.numbers_in(&names) {
            let Some(member) = unless_damaged(root.child(kind.name(number)))? else { continue };
            // A plain trace may have been given such a name.
            let is_member = match unless_damaged(Manifest::read(&member))? {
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

/// Opens the parts of the series from number `first` on, or else its newest incident.
pub(crate) fn open(series: &Arc<SeriesDir>, first: u64) -> Result<(Members, SeriesWarnings)> {
    let mut warnings = SeriesWarnings::default();
    let root = &series.root;
    // The manifest is read before the listing, so that it cannot count a part that the listing is
    // too early to see.
    let manifest = own_manifest(root, &mut warnings)?;
    let mut tried = Vec::new();
    let (names, numbers, parts, mut failure) = loop {
        let names = root.names()?;
        let mut numbers = SeriesMember::Part.numbers_in(&names);
        numbers.retain(|&number| number >= first);
        let (parts, failure) = open_parts(series, &numbers, &mut warnings)?;
        // If no part could be opened, the recorder may have replaced all that were listed with
        // newer ones, so list them again.
        if numbers == tried || !parts.is_empty() || !warnings.damage.is_empty() {
            break (names, numbers, parts, failure);
        }
        tried = numbers;
    };
    let finished = manifest.filter(|manifest| manifest.state == TraceState::Complete);
    let written = finished.and_then(|it| it.role.series).map_or(0, |it| it.last_part);
    if let Some(&last) = numbers.last().filter(|&&last| last < written) {
        warnings.damage.push(missing(root, last + 1, written));
    }
    if !parts.is_empty() {
        return Ok((Members::Parts(parts), warnings));
    }
    for number in SeriesMember::Incident.numbers_in(&names).into_iter().rev() {
        let name = SeriesMember::Incident.name(number);
        match open_member(series, &name) {
            Ok(None) => {}
            Ok(Some(stored_trace)) => {
                return Ok((Members::Incident(Box::new(stored_trace)), warnings));
            }
            Err(error) if is_out_of_resources(&error) => return Err(error),
            Err(error) => {
                warnings.damage.push(format!("left out {name}: {error:#}"));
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

/// Reads the series' own manifest. Losing it loses no rows, since each part holds all that is
/// needed to read it.
fn own_manifest(root: &Directory, warnings: &mut SeriesWarnings) -> Result<Option<Manifest>> {
    let was_written = root.kind(VIEWS).is_some() && root.kind(RESERVE).is_none();
    if root.kind(MANIFEST).is_none() && !was_written {
        return Ok(None);
    }
    match Manifest::read(root) {
        Ok(manifest) => {
            warnings.damage.extend(missing_views_warning(root));
            Ok(Some(manifest))
        }
        Err(error) if is_out_of_resources(&error) => Err(error),
        Err(error) => {
            warnings.damage.push(format!("{error:#}; the rest is read without it"));
            Ok(None)
        }
    }
}

/// Returns the parts that can be read, and the error of the last one that cannot.
pub(crate) fn open_parts(
    series: &Arc<SeriesDir>,
    numbers: &[u64],
    warnings: &mut SeriesWarnings,
) -> Result<(Vec<StoredTrace>, Option<anyhow::Error>)> {
    let is_there = |number| series.root.kind(SeriesMember::Part.name(number)).is_some();
    let mut parts = Vec::<StoredTrace>::new();
    let mut damage = Vec::new();
    let mut failure = None;
    // The oldest parts are opened first, since the recorder removes them first.
    let mut next = numbers.first().copied();
    let mut previous = None::<u64>;
    while let Some(number) = next {
        let name = SeriesMember::Part.name(number);
        let opened = open_member(series, &name).transpose();
        let listed = numbers.get(numbers.partition_point(|&it| it <= number)).copied();
        // A listing can miss a part that is added or swapped during it.
        next =
            listed.map(|it| if it > number + 1 && is_there(number + 1) { number + 1 } else { it });
        let Some(opened) = opened else { continue };
        match previous.replace(number) {
            Some(before) if before + 1 == number => {}
            Some(before) if is_there(before) => {
                damage.push(missing(&series.root, before + 1, number - 1));
            }
            // The recorder has removed the oldest ones faster than they were opened.
            _ => (parts, damage) = Default::default(),
        }
        match opened {
            Ok(stored_trace) if stored_trace.manifest.role.part.is_none() => {
                damage.push(format!("left out {name}, which was not recorded as a part"));
            }
            Ok(stored_trace) => {
                pins::pin(&series.root, &stored_trace.manifest);
                stored_trace.location.release();
                shrink_last(&mut parts, &stored_trace);
                parts.push(stored_trace);
            }
            Err(error) if is_out_of_resources(&error) => return Err(error),
            Err(error) => {
                damage.push(format!("left out {name}: {error:#}"));
                failure = Some(error);
            }
        }
    }
    warnings.damage.append(&mut damage);
    Ok((parts, failure))
}

/// Frees most of the previous part's manifest if `next` is of the same recording. Only a
/// recording's last full manifest is shown, and each takes several KiB.
fn shrink_last(parts: &mut [StoredTrace], next: &StoredTrace) {
    let is_repeated = |last: &&mut StoredTrace| {
        last.header.recording_id == next.header.recording_id && next.manifest.settings.is_some()
    };
    if let Some(StoredTrace { manifest, .. }) = parts.last_mut().filter(is_repeated) {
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

/// Opens and pins a part or an incident. Returns `None` if it has been removed meanwhile.
pub(crate) fn open_member(series: &Arc<SeriesDir>, name: &str) -> Result<Option<StoredTrace>> {
    let root = &series.root;
    loop {
        let directory = match root.child(name) {
            Err(error) if !is_out_of_resources(&error) && root.kind(name).is_none() => {
                return Ok(None);
            }
            directory => directory?,
        };
        // The recorder renames a member first and checks for pins second. So if the name still
        // holds after pinning, the recorder will see the pin.
        directory.pin();
        if root.holds(name, &directory) {
            return StoredTrace::open(Location::within(series, name, directory)?).map(Some);
        }
    }
}
