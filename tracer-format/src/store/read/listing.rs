//! Lists the files of one table, and checks them against the manifest and their checksums.
//!
//! A table's files are numbered from 0, and the manifest says how many there are, so the listing
//! finds missing and extra files from their names. A file's content is verified only when it is
//! first read. Neither kind of damage is an error: it becomes a [`Fault`], and the rest is read.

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
    naming: Naming,
    /// The faults of the list itself, such as a missing or an extra file.
    faults: Vec<Fault>,
}

/// Whether the names of a table's files can be trusted to be [`FileName`]s.
#[derive(Debug)]
enum Naming {
    /// Each name has a sequence number, perhaps a time span, and a checksum that covers `trace_id`.
    Checksummed { trace_id: String },
    /// The manifest has no count of this table's files, as in a trace that another program wrote.
    /// The names mean nothing, and the files are not verified.
    Arbitrary,
}

/// The reason why a file cannot be read, where the file is to blame and not this process.
struct Damage(anyhow::Error);

#[derive(Debug)]
struct Entry {
    name: OsString,
    /// The condition is unset until the whole file has been verified, or any part of it has failed.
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

    fn sequence(&self) -> Option<u64> {
        self.parsed().map(|name| name.sequence)
    }

    /// Records the file's condition, unless another reader of the listing has already done so.
    fn set_condition(&self, condition: Condition) {
        let _ = self.condition.set(condition);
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
    /// Lists the table's files. `is_live` means that a recorder may be adding files meanwhile.
    pub(crate) fn new(
        location: &Arc<Location>,
        table: &'static TableInfo,
        manifest: &Manifest,
        is_live: bool,
    ) -> Result<Self> {
        let root = location.open()?;
        let expected_count = manifest.files.get(table.name).copied();
        let naming = match expected_count {
            Some(_) => Naming::Checksummed { trace_id: manifest.trace_id.clone() },
            None => Naming::Arbitrary,
        };
        let mut listing = Self {
            location: location.clone(),
            table,
            entries: Vec::new(),
            naming,
            faults: Vec::new(),
        };
        // If the manifest counts only other tables and this one has no directory, the table was
        // added to the format after the trace was written. It is empty, and nothing is missing.
        if expected_count.is_none() && !manifest.files.is_empty() && root.kind(table.name).is_none()
        {
            return Ok(listing);
        }
        let entry = |name| Entry { name, condition: OnceLock::new() };
        match (parquet_files(&root, table.name), expected_count) {
            (Err(error), _) if is_out_of_resources(&error) => return Err(error),
            (Err(error), _) => listing.faults.push(Fault::at_any_time(format!("{error:#}"))),
            (Ok(names), Some(expected_count)) => {
                let found = Vec::from_iter(names.into_iter().map(entry));
                listing.add_numbered_files(found, expected_count, manifest.state, is_live)?;
            }
            (Ok(names), None) if names.is_empty() => {
                let missing = format!("{} is missing", listing.show("*.parquet"));
                listing.faults.push(Fault::at_any_time(missing));
            }
            (Ok(names), None) => listing.entries.extend(names.into_iter().map(entry)),
        }
        Ok(listing)
    }

    /// Adds those of the `found` files, which are sorted by name, that belong to the table. Records
    /// a fault for each file that is missing or extra. `expected_count` is the manifest's count.
    ///
    /// A file is doubtful if the following file has the same number, or if its number is beyond the
    /// count of a trace that is not being recorded. A doubtful file belongs only if its checksums
    /// hold, which shows that it was written for this trace.
    fn add_numbered_files(
        &mut self,
        found: Vec<Entry>,
        expected_count: u64,
        state: TraceState,
        is_live: bool,
    ) -> Result<()> {
        let mut found = found.into_iter().peekable();
        let mut next_sequence = 0;
        while let Some(entry) = found.next() {
            let Some(sequence) = entry.sequence() else {
                self.note_left_out(&entry);
                continue;
            };
            // A listing of a live trace can miss a file that appears during it and yet see the next
            // one, so the list ends before such a hole.
            if is_live && next_sequence >= expected_count && sequence > next_sequence {
                break;
            }
            // A file with this number, or a later one, has already been added.
            if sequence < next_sequence {
                self.note_left_out(&entry);
                continue;
            }
            let is_beyond_count = sequence >= expected_count && state != TraceState::Recording;
            let has_duplicate = found.peek().and_then(Entry::sequence) == Some(sequence);
            if is_beyond_count || has_duplicate {
                let opened = self.open_and_verify(&entry, None)?;
                if opened.is_err() {
                    self.note_left_out(&entry);
                    continue;
                }
            }
            if is_beyond_count {
                let name = self.show(&entry.name);
                self.faults.push(Fault::harmless(format!("{MANIFEST} does not count {name}")));
            }
            self.note_missing(next_sequence..sequence);
            next_sequence = sequence.saturating_add(1);
            self.entries.push(entry);
        }
        self.note_missing(next_sequence..expected_count);
        Ok(())
    }

    fn note_left_out(&mut self, entry: &Entry) {
        let name = self.show(&entry.name);
        self.faults.push(Fault::harmless(format!(
            "left out {name}, which is not one of the files that {MANIFEST} counts; move it out of the trace"
        )));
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

    pub(crate) fn file_count(&self) -> usize {
        self.entries.len()
    }

    /// Returns the time span in a file's name, if the name can be trusted.
    fn span_of(&self, entry: &Entry) -> Option<Span> {
        match self.naming {
            Naming::Checksummed { .. } => entry.parsed()?.span(),
            Naming::Arbitrary => None,
        }
    }

    /// Opens a file. Returns `None` if it has no row in the window, or if it is damaged, which
    /// [`Self::faults`] then reports.
    pub(crate) fn open(
        &self,
        index: usize,
        window: Option<&Range<Nanos>>,
    ) -> Result<Option<ParquetFile>> {
        let entry = &self.entries[index];
        if let (Some(span), Some(window)) = (self.span_of(entry), window)
            && !touches(span, window)
        {
            return Ok(None);
        }
        let was_intact = match entry.condition.get() {
            Some(Condition::Empty | Condition::Damaged(_)) => return Ok(None),
            Some(Condition::Intact) => true,
            None => false,
        };
        match self.open_and_verify(entry, window)? {
            Ok(file) => Ok(Some(file)),
            // The caller may already have used rows of this file, so it can no longer be left out
            // as damaged.
            Err(Damage(error)) if was_intact => {
                Err(error.context("the trace changed while it was being read"))
            }
            Err(Damage(error)) => {
                entry.set_condition(Condition::Damaged(format!("{error:#}")));
                Ok(None)
            }
        }
    }

    /// Opens a file and verifies its footer. Unless the file's condition is known, it also verifies
    /// the row groups that `window` needs. The outer error means that the reader failed, for a
    /// reason that says nothing about the file.
    fn open_and_verify(
        &self,
        entry: &Entry,
        window: Option<&Range<Nanos>>,
    ) -> Result<Result<ParquetFile, Damage>> {
        let check_footer = match &self.naming {
            Naming::Checksummed { trace_id } => Some(move |footer: &[u8]| {
                let name = entry.parsed();
                name.is_some_and(|name| name.checksum_matches(trace_id, self.table.name, footer))
            }),
            Naming::Arbitrary => None,
        };
        let verified = |file| {
            let file = ParquetFile::open(file, check_footer)?;
            if entry.condition.get().is_none() {
                let is_wholly_verified = file.verify(window)?;
                if is_wholly_verified {
                    let condition =
                        if file.is_empty() { Condition::Empty } else { Condition::Intact };
                    entry.set_condition(condition);
                }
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
            file => Ok(file.map_err(Damage)),
        }
    }

    /// Finds the damage among the files that may have a row in the window.
    pub(crate) fn verify(&self, window: Option<&Range<Nanos>>) -> Result<()> {
        for (index, entry) in self.entries.iter().enumerate() {
            if entry.condition.get().is_none() {
                // Opening a file verifies it, and records any damage.
                self.open(index, window)?;
            }
        }
        Ok(())
    }

    /// Returns the faults that have been found so far.
    pub(crate) fn faults(&self) -> impl Iterator<Item = Fault> {
        let has_spans = matches!(self.naming, Naming::Checksummed { .. })
            && self.table.position("ts").is_some();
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

    /// Returns whether any fault that has been found so far has lost rows.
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

    /// Returns the path of one of the table's files, for a message.
    fn show(&self, name: impl AsRef<Path>) -> String {
        self.location.show(Path::new(self.table.name).join(name))
    }

    /// Returns the context for an error in reading a file.
    pub(crate) fn cannot_read(&self, index: usize) -> String {
        format!("cannot read {}", self.show(&self.entries[index].name))
    }
}
