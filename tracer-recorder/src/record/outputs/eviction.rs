//! Makes room on a full disk, by deleting the oldest of what the user has allowed to be deleted.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::Result;

use super::futility::Futility;
use crate::record::{Events, Notice, Options};
use tracer_format::store::{SeriesMember, SeriesStore, Usage};

/// A start needs far less. If it still fails, deleting more will not help.
const MAX_BYTES_TO_START: u64 = 8 << 20;

#[derive(Clone)]
pub struct Eviction {
    /// Parts go before incidents, which were chosen for what they show.
    kinds: Vec<SeriesMember>,
    events: Events,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    futility: Futility,
    /// Whether the oldest part was kept when it was last to go.
    keeps_parts: bool,
    deleted_bytes: u64,
    /// By [`SeriesMember`]: whether the user knows that such are deleted.
    has_warned: [bool; 2],
    has_warned_of_keeping: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum EvictionCause {
    /// The newest of each kind stays, and so does what is being read.
    Foreseen,
    /// The recording now matters more than a report, which can be run again.
    WriteFailed,
}

impl Eviction {
    pub fn new(options: &Options, events: Events) -> Self {
        let parts = options.parts.and_then(|parts| parts.retain).map(|_| SeriesMember::Part);
        let incidents = options.flight.as_ref().map(|_| SeriesMember::Incident);
        let kinds = parts.into_iter().chain(incidents).collect();
        Self { kinds, events, state: Arc::default() }
    }

    /// No incident is deleted to make room for a part.
    pub fn of_parts(&self) -> Self {
        let mut this = self.clone();
        this.kinds.retain(|&kind| kind == SeriesMember::Part);
        this
    }

    /// Whether deleting parts has been found to free nothing.
    pub fn keeps_parts(&self) -> bool {
        self.state().keeps_parts
    }

    /// Whether there would be room for `size`, were all deleted that may be.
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

    /// Deletes one, or as many as take `bytes`. Says whether it has deleted any.
    pub fn make_room(&self, series_store: &SeriesStore, bytes: u64, need: EvictionCause) -> bool {
        let complain = |error| {
            self.events.tell(Notice::LeftOut(format!("cannot make room: {error:#}")));
        };
        let before = series_store.space().free;
        let mut has_deleted = empty_trash(series_store, need).map_err(complain).unwrap_or(true);
        let mut freed = (series_store.space().free - before).bytes;
        let mut candidates = self.candidates(series_store, need);
        while !has_deleted || freed < bytes {
            let Some((kind, number, usage)) = candidates.next() else { break };
            let _ = self.delete(series_store, kind, number, usage, need).map_err(complain);
            if series_store.holds(&kind.name(number)) {
                break;
            }
            (has_deleted, freed) = (true, freed + usage.bytes);
        }
        has_deleted
    }

    /// The oldest first. One that stays keeps the later ones too, or a part would read as missing.
    fn candidates(
        &self,
        series_store: &SeriesStore,
        need: EvictionCause,
    ) -> impl Iterator<Item = (SeriesMember, u64, Usage)> {
        self.kinds.iter().flat_map(move |&kind| {
            let mut numbers = series_store.numbers(kind).unwrap_or_default();
            numbers.pop_if(|&mut number| series_store.is_open(&kind.name(number)));
            numbers.pop_if(|_| need == EvictionCause::Foreseen);
            let is_idle = move |&number: &u64| {
                let name = kind.name(number);
                !series_store.is_open(&name)
                    && (need == EvictionCause::WriteFailed || !series_store.is_pinned(&name))
            };
            let present = numbers.into_iter().filter(move |&it| series_store.holds(&kind.name(it)));
            (present.take_while(is_idle))
                .map_while(move |it| Some((kind, it, self.gain(series_store, kind, it)?)))
        })
    }

    /// What deleting it should free. `None` if that would be in vain.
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
        } else if state.futility.holds(series_store.space().free.bytes, Instant::now()) {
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

    /// Measures what that has freed, unless a reader holds on to it.
    pub fn delete(
        &self,
        series_store: &SeriesStore,
        kind: SeriesMember,
        number: u64,
        gain: Usage,
        need: EvictionCause,
    ) -> Result<()> {
        let before = series_store.space();
        series_store.move_to_trash(&kind.name(number))?;
        self.warn(kind);
        let is_gone = empty_trash(series_store, need)?;
        let mut state = self.state();
        state.deleted_bytes += gain.bytes;
        if is_gone && before.has_size() {
            let free = [before, series_store.space()].map(|space| space.free.bytes);
            state.futility.note_deletion(gain.bytes, free, Instant::now());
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

/// Says whether it has removed anything.
fn empty_trash(series_store: &SeriesStore, need: EvictionCause) -> Result<bool> {
    series_store.empty_trash_after(if need == EvictionCause::WriteFailed {
        Duration::ZERO
    } else {
        Duration::MAX
    })
}
