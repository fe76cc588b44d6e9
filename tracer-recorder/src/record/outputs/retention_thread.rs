//! The thread that compacts and syncs finished parts, and deletes those that pass `--retain` or no
//! longer fit on the disk.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;
use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};
use tokio::sync::watch;
use tracer_format::store::{SeriesMember, SeriesStore, StoredMember, Usage, is_disk_full};

use super::eviction::{Eviction, EvictionCause};
use super::retention::{Inventory, RetainedPart};
use crate::record::notice::{Events, Notice};
use crate::record::options::Retain;
use crate::record::threads::{join, spawn};

/// How often the thread checks whether readers have released the parts that are to be deleted.
const RETRY: Duration = Duration::from_secs(1);
/// No compaction begins later than this after the end of the recording. The next recorder does the
/// rest.
const FINAL_COMPACTION_TIMEOUT: Duration = Duration::from_secs(2);
/// The directory is listed again once the number of parts has grown by one in this many.
const PARTS_PER_LISTING: usize = 64;

pub struct RetentionThread {
    work: Option<(Sender<RetentionRequest>, JoinHandle<Result<()>>)>,
    total: watch::Receiver<Usage>,
}

/// The state of the recording, as sent to the thread. Only the latest one matters.
#[derive(Clone, Copy, Default)]
struct RetentionRequest {
    /// The parts with lower numbers are finished.
    before: u64,
    /// The disk usage of the part that is being written.
    open: Usage,
    /// When the recording ended, if it has.
    ended: Option<Instant>,
}

/// The state of the retention thread.
struct Worker {
    series_store: Arc<SeriesStore>,
    retain: Option<Retain>,
    eviction: Eviction,
    events: Events,
    total: watch::Sender<Usage>,
    parts: Inventory,
    /// The inventory has the parts with numbers below this.
    known_before: u64,
    /// The value of `known_before` when the directory was last listed.
    listed_before: u64,
    uncompacted: BTreeSet<u64>,
    /// After a compaction has found the disk full, none is tried until the parts below this are
    /// finished.
    postponed_until: u64,
    /// The first part of this recording. Only this part and later ones need to be synced.
    first_own: u64,
    /// The first failure to sync, which becomes the recording's error.
    synced: Result<()>,
}

impl RetentionThread {
    pub fn start(
        series_store: Arc<SeriesStore>,
        retain: Option<Retain>,
        eviction: Eviction,
        events: Events,
    ) -> Result<Self> {
        let (requests, received) = crossbeam_channel::unbounded();
        let (total, watched) = watch::channel(Usage::default());
        let (parts, known_before, listed_before, uncompacted, postponed_until) = Default::default();
        let work = Worker {
            first_own: series_store.last(SeriesMember::Part) + 1,
            series_store,
            retain,
            eviction,
            events,
            total,
            parts,
            known_before,
            listed_before,
            uncompacted,
            postponed_until,
            synced: Ok(()),
        };
        // The thread inherits the usual priority from the main thread.
        let thread = spawn("tracer-retain", 0, move || work.run(&received))?;
        Ok(Self { work: Some((requests, thread)), total: watched })
    }

    /// Asks the thread to compact and delete. The parts below `before` are finished, and the next
    /// one takes `open` on disk.
    pub fn apply(&self, before: u64, open: Usage) {
        let request = RetentionRequest { before, open, ended: None };
        let _ = self.work.as_ref().map(|(requests, _)| requests.send(request));
    }

    /// Waits until the parts below `before` would survive a power failure.
    pub fn finish(&mut self, before: u64) -> Result<()> {
        let Some((requests, thread)) = self.work.take() else { return Ok(()) };
        let _ = requests.send(RetentionRequest {
            before,
            open: Usage::default(),
            ended: Some(Instant::now()),
        });
        join(thread).flatten()
    }

    /// Returns the disk usage of the finished parts.
    pub fn usage(&self) -> Usage {
        *self.total.borrow()
    }
}

impl Worker {
    fn run(mut self, requests: &Receiver<RetentionRequest>) -> Result<()> {
        let mut request = RetentionRequest::default();
        let mut timeout = Duration::MAX;
        while request.ended.is_none() || timeout.is_zero() {
            match requests.recv_timeout(timeout) {
                Ok(next) => request = requests.try_iter().last().unwrap_or(next),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return Ok(()),
            }
            // Deleting comes first, so that the limit holds even if compacting falls behind.
            let is_held = self.remove_surplus(request).unwrap_or_else(|error| {
                self.events.tell(Notice::LeftOut(format!("cannot delete old parts: {error:#}")));
                false
            });
            timeout = match self.next_to_compact(request) {
                Some(number) => {
                    self.compact(number);
                    Duration::ZERO
                }
                None if is_held => RETRY,
                None => Duration::MAX,
            };
        }
        self.synced?;
        self.series_store.sync(self.uncompacted.range(self.first_own..).copied())
    }

    /// Adds the parts below `before` to the inventory.
    fn note_finished(&mut self, before: u64) -> Result<()> {
        let unlisted = before.saturating_sub(self.listed_before) as usize;
        let mut new = Vec::from_iter((self.known_before..before).take(self.parts.len()));
        // The directory is listed now and then, since the user may have moved some parts elsewhere.
        if unlisted > self.parts.len() / PARTS_PER_LISTING {
            new = self.series_store.numbers(SeriesMember::Part)?;
            self.parts.keep_only(&new);
            new.retain(|&number| number < before && self.parts.get(number).is_none());
            self.listed_before = before;
        }
        self.known_before = before;
        for number in new {
            if self.inspect(number) == Some(false) {
                self.uncompacted.insert(number);
            }
        }
        Ok(())
    }

    /// Deletes the parts that are past a limit. Returns whether readers still hold some of them.
    fn remove_surplus(&mut self, request: RetentionRequest) -> Result<bool> {
        self.note_finished(request.before)?;
        let mut is_held = self.series_store.empty_trash()?;
        if let Some(retain) = self.retain {
            let allowance = self.series_store.space().allowance(self.parts.total() + request.open);
            let now = SystemTime::now();
            while let Some(number) = self.parts.oldest() {
                if self.parts.is_past(retain, now) {
                    self.series_store.move_to_trash(&SeriesMember::Part.name(number))?;
                // While readers hold deleted parts, no more go for space: that space is about to be
                // free, and the readers would hold further parts too.
                } else if !is_held
                    && self.parts.lacks_space(request.open, allowance)
                    && let Some(gain) =
                        self.eviction.gain(&self.series_store, SeriesMember::Part, number)
                {
                    self.eviction.delete(
                        &self.series_store,
                        SeriesMember::Part,
                        number,
                        gain,
                        EvictionCause::LowSpace,
                    )?;
                    is_held = self.series_store.empty_trash()?;
                } else {
                    break;
                }
                self.parts.pop();
                self.uncompacted.remove(&number);
            }
        }
        self.total.send_replace(self.parts.total());
        self.series_store.empty_trash()
    }

    /// Returns the newest uncompacted part, if there is time, and space for its copy beside the
    /// open part.
    fn next_to_compact(&self, request: RetentionRequest) -> Option<u64> {
        let &number = self.uncompacted.last()?;
        let size = self.parts.get(number).map(|part| part.usage).unwrap_or_default();
        let is_late = request.ended.is_some_and(|ended| ended.elapsed() > FINAL_COMPACTION_TIMEOUT);
        let lacks_space = (size + request.open).exceeds(self.series_store.space().free);
        (!is_late && !lacks_space && request.before >= self.postponed_until).then_some(number)
    }

    fn compact(&mut self, number: u64) {
        let name = SeriesMember::Part.name(number);
        match self.series_store.compact(&name) {
            Ok(()) => {}
            Err(_) if !self.series_store.holds(&name) => {}
            Err(error) if is_disk_full(&error) => {
                self.postponed_until = self.known_before + 1;
                return;
            }
            Err(error) => {
                let warning = format!("{name} stays as it is, uncompacted: {error:#}");
                self.events.tell(Notice::LeftOut(warning));
                if number >= self.first_own && self.synced.is_ok() {
                    self.synced = self.series_store.sync([number]);
                }
            }
        }
        self.uncompacted.remove(&number);
        self.inspect(number);
    }

    /// Adds a part to the inventory. Returns whether it is compact, or `None` if it is gone. A
    /// damaged part is added too, so that it is deleted in its turn.
    fn inspect(&mut self, number: u64) -> Option<bool> {
        let name =
            Some(SeriesMember::Part.name(number)).filter(|name| self.series_store.holds(name))?;
        let unreadable = |_| StoredMember {
            usage: Usage::default(),
            is_linked: false,
            manifest: None,
            modified: SystemTime::now(),
        };
        let StoredMember { usage, manifest, modified, .. } =
            self.series_store.inspect(&name).unwrap_or_else(unreadable);
        let ended = manifest.as_ref().and_then(|manifest| {
            let nanos = manifest
                .complete_until
                .checked_add(manifest.role.part.as_ref()?.realtime_offset)?;
            Some(SystemTime::UNIX_EPOCH + Duration::from_nanos(nanos.try_into().ok()?))
        });
        self.parts.insert(number, RetainedPart { usage, ended: ended.unwrap_or(modified) });
        Some(manifest.is_some_and(|manifest| manifest.compact))
    }
}
