//! Lists the files of one table, and checks them against the manifest and their checksums.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result};

use super::fault::{Fault, is_out_of_resources};
use super::file::ParquetFile;
use super::limits::catch_decoder_panic;
use super::location::Location;
use crate::schema::{Nanos, TableInfo};
use crate::store::directory::Directory;
use crate::store::layout::{FileName, MANIFEST, Span, touches};
use crate::store::manifest::{Manifest, TraceState};

/// The listing of each table of one trace, by the table's name.
pub(crate) type Tables = BTreeMap<&'static str, Arc<Listing>>;

#[derive(Debug)]
pub(crate) struct Listing {
    location: Arc<Location>,
    pub table: &'static TableInfo,
    entries: Vec<Entry>,
    /// The `trace_id` that the checksums in the file names cover. It is `None` if the manifest does
    /// not count this table's files, as in a trace that another program wrote. Such files are not
    /// verified.
    trace_id: Option<String>,
    /// The faults of the list itself, such as a missing or an extra file.
    faults: Vec<Fault>,
}

#[derive(Debug)]
struct Entry {
    name: OsString,
    /// This is set once the whole file has been verified, or any part of it has failed.
    condition: OnceLock<Condition>,
}

#[derive(Debug)]
enum Condition {
    Intact,
    Empty,
    Damaged(String),
}

impl Entry {
    fn parsed(&self) -> Option<FileName> {
        FileName::parse(self.name.to_str()?)
    }
}

/// Returns the names of a table's Parquet files. Hidden files are skipped, such as `.partial` and
/// those that macOS adds to a copy.
pub(crate) fn parquet_files(root: &Directory, table: &str) -> Result<Vec<OsString>> {
    let mut names = root.child(table)?.names()?;
    names.retain(|name| {
        !name.as_encoded_bytes().starts_with(b".") && name.as_encoded_bytes().ends_with(b".parquet")
    });
    Ok(names)
}

impl Listing {
    pub(crate) fn new(
        location: &Arc<Location>,
        table: &'static TableInfo,
        manifest: &Manifest,
        live: bool,
    ) -> Result<Self> {
        let root = location.open()?;
        let counted = manifest.files.get(table.name).copied();
        let mut listing = Self {
            location: location.clone(),
            table,
            entries: Vec::new(),
            trace_id: counted.map(|_| manifest.trace_id.clone()),
            faults: Vec::new(),
        };
        // The table was added to the format after this trace was written.
        if counted.is_none() && !manifest.files.is_empty() && root.kind(table.name).is_none() {
            return Ok(listing);
        }
        let entry = |name| Entry { name, condition: OnceLock::new() };
        match (parquet_files(&root, table.name), counted) {
            (Err(error), _) if is_out_of_resources(&error) => return Err(error),
            (Err(error), _) => listing.faults.push(Fault::at_any_time(format!("{error:#}"))),
            (Ok(names), Some(counted)) => {
                let found = Vec::from_iter(names.into_iter().map(entry));
                listing.add_counted(found, counted, manifest.state, live)?;
            }
            (Ok(names), None) if names.is_empty() => {
                let missing = format!("{} is missing", listing.show("*.parquet"));
                listing.faults.push(Fault::at_any_time(missing));
            }
            (Ok(names), None) => listing.entries.extend(names.into_iter().map(entry)),
        }
        Ok(listing)
    }

    /// Adds the files that belong to the table, of which the manifest has `counted` this many, and
    /// records a fault for each that is missing or extra.
    fn add_counted(
        &mut self,
        found: Vec<Entry>,
        counted: u64,
        state: TraceState,
        live: bool,
    ) -> Result<()> {
        let mut found = found.into_iter().peekable();
        let mut next = 0;
        while let Some(entry) = found.next() {
            let sequence = entry.parsed().map(|name| name.sequence);
            // A listing of a live trace can miss a file that appears during it and yet see the next
            // one, so the list ends before such a hole.
            if live && next >= counted && sequence > Some(next) {
                break;
            }
            let is_uncounted = sequence >= Some(counted) && state != TraceState::Recording;
            let has_duplicate =
                found.peek().and_then(Entry::parsed).map(|it| it.sequence) == sequence;
            let belongs = sequence >= Some(next)
                && (!(is_uncounted || has_duplicate) || self.open_entry(&entry, None)?.is_ok());
            let name = self.show(&entry.name);
            let Some(sequence) = sequence.filter(|_| belongs) else {
                self.faults.push(Fault::harmless(format!(
                    "left out {name}, which is not one of the files that {MANIFEST} counts; move it out of the trace"
                )));
                continue;
            };
            if is_uncounted {
                self.faults.push(Fault::harmless(format!("{MANIFEST} does not count {name}")));
            }
            self.note_missing(next..sequence);
            next = sequence.saturating_add(1);
            self.entries.push(entry);
        }
        self.note_missing(next..counted);
        Ok(())
    }

    fn note_missing(&mut self, sequences: Range<u64>) {
        let first = self.show(format!("{:010}-*.parquet", sequences.start));
        let message = match sequences.end.saturating_sub(sequences.start) {
            0 => return,
            1 => format!("{first} is missing"),
            count => format!("{first} is missing, and the {} after it", count - 1),
        };
        self.faults.push(Fault::at_any_time(message));
    }

    pub(crate) fn files(&self) -> usize {
        self.entries.len()
    }

    /// Returns the time span in a file's name, if the name can be trusted.
    fn span_of(&self, entry: &Entry) -> Option<Span> {
        self.trace_id.as_ref().and_then(|_| entry.parsed()?.span())
    }

    /// Opens a file. Returns `None` if it has no row in the window, or if it is damaged, which
    /// [`Self::faults`] then reports.
    pub(crate) fn open(
        &self,
        index: usize,
        window: Option<&Range<Nanos>>,
    ) -> Result<Option<ParquetFile>> {
        let entry = &self.entries[index];
        let misses = self.span_of(entry).zip(window).is_some_and(|(span, it)| !touches(span, it));
        match entry.condition.get() {
            _ if misses => Ok(None),
            Some(Condition::Empty | Condition::Damaged(_)) => Ok(None),
            // The caller may already have used rows of this file, so it can no longer be left out
            // as damaged.
            Some(Condition::Intact) => {
                let file = self.open_entry(entry, window)?;
                file.map(Some).context("the trace changed while it was being read")
            }
            None => Ok(self
                .open_entry(entry, window)?
                .map_err(|error| entry.condition.set(Condition::Damaged(format!("{error:#}"))))
                .ok()),
        }
    }

    /// Opens and verifies a file. The inner error means that the file is damaged, and the outer one
    /// that the reader failed for another reason.
    fn open_entry(
        &self,
        entry: &Entry,
        window: Option<&Range<Nanos>>,
    ) -> Result<Result<ParquetFile>> {
        let is_intact = self.trace_id.as_ref().map(|trace_id| {
            move |footer: &[u8]| {
                entry
                    .parsed()
                    .is_some_and(|it| it == it.with_checksum(trace_id, self.table.name, footer))
            }
        });
        let verified = |file| {
            let file = ParquetFile::open(file, is_intact)?;
            if entry.condition.get().is_none() && file.verify(window)? {
                let _ = entry.condition.set(if file.is_empty() {
                    Condition::Empty
                } else {
                    Condition::Intact
                });
            }
            Ok(file)
        };
        let table = self.location.open()?.child(self.table.name);
        let file = table.and_then(|table| table.open_file(&entry.name)).and_then(|file| {
            catch_decoder_panic(|| verified(file))
                .with_context(|| format!("cannot read {}", self.show(&entry.name)))
        });
        match file {
            Err(error) if is_out_of_resources(&error) => Err(error),
            file => Ok(file),
        }
    }

    /// Finds the damage among the files that may have a row in the window.
    pub(crate) fn verify(&self, window: Option<&Range<Nanos>>) -> Result<()> {
        let mut unknown =
            (0..self.files()).filter(|&at| self.entries[at].condition.get().is_none());
        unknown.try_for_each(|index| self.open(index, window).map(drop))
    }

    /// Returns the faults that have been found so far.
    pub(crate) fn faults(&self) -> impl Iterator<Item = Fault> {
        let has_spans = self.trace_id.is_some() && self.table.position("ts").is_some();
        let damaged = self.entries.iter().filter_map(move |entry| {
            let Condition::Damaged(message) = entry.condition.get()? else { return None };
            // In a table whose file names have spans, a file without a span has no rows.
            Some(match self.span_of(entry) {
                None if has_spans => Fault::harmless(message.clone()),
                None => Fault::at_any_time(message.clone()),
                lost => Fault { message: message.clone(), lost },
            })
        });
        self.faults.iter().cloned().chain(damaged)
    }

    pub(crate) fn lacks_rows(&self) -> bool {
        self.faults().any(|fault| fault.lost.is_some())
    }

    /// Returns the names of the files that have been verified from end to end.
    pub(crate) fn intact(&self) -> impl Iterator<Item = &OsString> {
        let is_intact = |entry: &&Entry| {
            matches!(entry.condition.get(), Some(Condition::Intact | Condition::Empty))
        };
        self.entries.iter().filter(is_intact).map(|entry| &entry.name)
    }

    fn show(&self, name: impl AsRef<Path>) -> String {
        self.location.show(Path::new(self.table.name).join(name))
    }

    pub(crate) fn cannot_read(&self, index: usize) -> String {
        format!("cannot read {}", self.show(&self.entries[index].name))
    }
}
