//! Frees space on a full disk, by deleting the oldest parts and incidents that the user has allowed
//! to be deleted.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::Result;
use tracer_format::store::{SeriesMember, SeriesStore, Usage};

use super::eviction_backoff::EvictionBackoff;
use crate::record::notice::{Events, Notice};
use crate::record::options::Options;

/// At most this much is deleted in order to start. A start needs far less, so deleting more will
/// not help.
const MAX_BYTES_TO_START: u64 = 8 << 20;

#[derive(Clone)]
pub struct Eviction {
    /// What may be deleted, in order. Parts go before incidents, which were kept for what they
    /// show.
    kinds: Vec<SeriesMember>,
    events: Events,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    backoff: EvictionBackoff,
    /// Whether the oldest part was kept the last time that it was due for deletion.
    keeps_parts: bool,
    deleted_bytes: u64,
    /// For each [`SeriesMember`], whether the user has been warned that such members are deleted.
    has_warned: [bool; 2],
    has_warned_of_keeping: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum EvictionCause {
    /// Space is running low. The newest of each kind stays, and so does whatever is being read.
    LowSpace,
    /// A write has failed. The recording then matters more than a reader, which can be run again.
    WriteFailed,
}

impl Eviction {
    pub fn new(options: &Options, events: Events) -> Self {
        let parts = options.parts.and_then(|parts| parts.retain).map(|_| SeriesMember::Part);
        let incidents = options.flight.as_ref().map(|_| SeriesMember::Incident);
        let kinds = parts.into_iter().chain(incidents).collect();
        Self { kinds, events, state: Arc::default() }
    }

    /// Returns an eviction that deletes only parts, since no incident is deleted to make space for
    /// a part.
    pub fn of_parts(&self) -> Self {
        let mut this = self.clone();
        this.kinds.retain(|&kind| kind == SeriesMember::Part);
        this
    }

    /// Returns whether deleting parts has been found to free nothing.
    pub fn keeps_parts(&self) -> bool {
        self.state().keeps_parts
    }

    /// Returns whether `size` would fit if everything were deleted that may be.
    pub fn could_fit(&self, series_store: &SeriesStore, size: Usage) -> bool {
        let mut room = series_store.space().free;
        let mut candidates = self.candidates(series_store, EvictionCause::WriteFailed);
        while size.exceeds(room) {
            let Some((.., usage)) = candidates.next() else { return false };
            room = room + usage;
        }
        true
    }

    pub fn make_room_to_start(&self, series_store: &SeriesStore) -> bool {
        let deleted = self.state().deleted_bytes;
        deleted < MAX_BYTES_TO_START && self.make_room(series_store, 0, EvictionCause::WriteFailed)
    }

    /// Deletes the oldest members until `bytes` are freed, and at least one. Returns whether it
    /// deleted any.
    pub fn make_room(&self, series_store: &SeriesStore, bytes: u64, cause: EvictionCause) -> bool {
        let complain = |error| {
            self.events.tell(Notice::LeftOut(format!("cannot make room: {error:#}")));
        };
        let before = series_store.space().free;
        let mut has_deleted = empty_trash(series_store, cause).map_err(complain).unwrap_or(true);
        let mut freed = (series_store.space().free - before).bytes;
        let mut candidates = self.candidates(series_store, cause);
        while !has_deleted || freed < bytes {
            let Some((kind, number, usage)) = candidates.next() else { break };
            let _ = self.delete(series_store, kind, number, usage, cause).map_err(complain);
            if series_store.holds(&kind.name(number)) {
                break;
            }
            (has_deleted, freed) = (true, freed + usage.bytes);
        }
        has_deleted
    }

    /// Returns what may be deleted, oldest first. A member that must stay keeps the later ones too,
    /// or readers would find a part missing in the middle.
    fn candidates(
        &self,
        series_store: &SeriesStore,
        cause: EvictionCause,
    ) -> impl Iterator<Item = (SeriesMember, u64, Usage)> {
        self.kinds.iter().flat_map(move |&kind| {
            let mut numbers = series_store.numbers(kind).unwrap_or_default();
            numbers.pop_if(|&mut number| series_store.is_recording(&kind.name(number)));
            numbers.pop_if(|_| cause == EvictionCause::LowSpace);
            let is_idle = move |&number: &u64| {
                let name = kind.name(number);
                !series_store.is_recording(&name)
                    && (cause == EvictionCause::WriteFailed || !series_store.is_pinned(&name))
            };
            let present = numbers.into_iter().filter(move |&it| series_store.holds(&kind.name(it)));
            (present.take_while(is_idle))
                .map_while(move |it| Some((kind, it, self.gain(series_store, kind, it)?)))
        })
    }

    /// Returns how much deleting this member should free, or `None` if that would free nothing.
    pub fn gain(
        &self,
        series_store: &SeriesStore,
        kind: SeriesMember,
        number: u64,
    ) -> Option<Usage> {
        let name = kind.name(number);
        let stored = series_store.inspect(&name).ok();
        let mut state = self.state();
        let why = if stored.as_ref().is_some_and(|stored| stored.is_linked) {
            Some("its files have other hard links")
        } else if state.backoff.is_paused(series_store.space().free.bytes, Instant::now()) {
            Some("the last deletion freed nothing, as when a snapshot holds the files")
        } else {
            None
        };
        if kind == SeriesMember::Part {
            state.keeps_parts = why.is_some();
        }
        let Some(why) = why else { return Some(stored.map(|it| it.usage).unwrap_or_default()) };
        if !std::mem::replace(&mut state.has_warned_of_keeping, true) {
            let warning = format!("the disk is short of room, but {name} is kept: {why}");
            self.events.tell(Notice::LeftOut(warning));
        }
        None
    }

    /// Deletes a member, and measures how much that has freed unless a reader still holds it.
    pub fn delete(
        &self,
        series_store: &SeriesStore,
        kind: SeriesMember,
        number: u64,
        gain: Usage,
        cause: EvictionCause,
    ) -> Result<()> {
        let before = series_store.space();
        series_store.move_to_trash(&kind.name(number))?;
        self.warn(kind);
        let is_gone = empty_trash(series_store, cause)?;
        let mut state = self.state();
        state.deleted_bytes += gain.bytes;
        if is_gone && before.has_size() {
            let free = [before, series_store.space()].map(|space| space.free.bytes);
            state.backoff.note_deletion(gain.bytes, free, Instant::now());
        }
        Ok(())
    }

    fn warn(&self, kind: SeriesMember) {
        if !std::mem::replace(&mut self.state().has_warned[kind as usize], true) {
            let what = match kind {
                SeriesMember::Part => "parts are deleted sooner than --retain says",
                SeriesMember::Incident => "incidents are deleted sooner than --max-incidents says",
            };
            self.events.tell(Notice::LeftOut(format!("the disk is short of room, so old {what}")));
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Empties the trash, and returns whether that removed anything.
fn empty_trash(series_store: &SeriesStore, cause: EvictionCause) -> Result<bool> {
    series_store.empty_trash_after(if cause == EvictionCause::WriteFailed {
        Duration::ZERO
    } else {
        Duration::MAX
    })
}
