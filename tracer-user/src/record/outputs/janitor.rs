//! The thread that compacts finished parts, and removes those that `--retain` has no room for.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread::JoinHandle;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};

use super::parts::PARTS_IN_LIMIT;
use crate::record::threads::spawn;
use crate::record::{Events, Notice, Retain};
use crate::store::{Member, Shelf, Stored};

/// How often it looks whether readers have let go of what is to be removed.
const RETRY: Duration = Duration::from_secs(1);

pub struct Janitor {
    work: Option<(Sender<u64>, JoinHandle<()>)>,
    bytes: Arc<AtomicU64>,
}

/// A finished part.
#[derive(Clone, Copy)]
struct Kept {
    bytes: u64,
    ended: SystemTime,
    /// It is compact, or cannot be made so.
    settled: bool,
}

struct Work {
    shelf: Arc<Shelf>,
    retain: Option<Retain>,
    events: Events,
    bytes: Arc<AtomicU64>,
    parts: BTreeMap<u64, Kept>,
}

/// For a recorder that starts on a disk that an earlier one has filled.
pub fn make_room(shelf: Arc<Shelf>, retain: Option<Retain>, events: Events) {
    let mut work = Work { shelf, retain, events, bytes: Arc::default(), parts: BTreeMap::new() };
    // The janitor will meet the same failure, and tell.
    let _ = work.remove_surplus(u64::MAX);
}

impl Janitor {
    pub fn start(shelf: Arc<Shelf>, retain: Option<Retain>, events: Events) -> Result<Self> {
        let ((orders, given), bytes) =
            (crossbeam_channel::unbounded(), Arc::<AtomicU64>::default());
        let work = Work { shelf, retain, events, bytes: bytes.clone(), parts: BTreeMap::new() };
        // The thread that starts it has the usual priority.
        let thread = spawn("tracer-janitor", 0, move || work.run(&given))?;
        Ok(Self { work: Some((orders, thread)), bytes })
    }

    /// The parts with lower numbers are finished.
    pub fn tidy_before(&self, number: u64) {
        let _ = self.work.as_ref().map(|(orders, _)| orders.send(number));
    }

    /// Waits until all that it was asked to is done.
    pub fn finish(&mut self) {
        if let Some((orders, thread)) = self.work.take() {
            drop(orders);
            let _ = thread.join();
        }
    }

    /// Of the finished parts.
    pub fn bytes(&self) -> u64 {
        self.bytes.load(Relaxed)
    }
}

impl Work {
    fn run(mut self, orders: &Receiver<u64>) {
        let (mut before, mut patience) = (0, Duration::MAX);
        loop {
            match orders.recv_timeout(patience) {
                Ok(number) => before = orders.try_iter().last().unwrap_or(number),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) if patience.is_zero() => {}
                Err(RecvTimeoutError::Disconnected) => return,
            }
            patience = self.step(before).unwrap_or_else(|error| {
                self.events.tell(Notice::LeftOut(format!("cannot tidy the parts: {error:#}")));
                Duration::MAX
            });
        }
    }

    /// Says whether readers are holding on to some that are to go.
    fn remove_surplus(&mut self, before: u64) -> Result<bool> {
        // Their owner may have moved some elsewhere.
        let mut present = self.shelf.numbers(Member::Part)?;
        present.retain(|&number| number < before);
        self.parts.retain(|number, _| present.binary_search(number).is_ok());
        for number in present {
            if !self.parts.contains_key(&number) {
                self.inspect(number);
            }
        }
        let sizes = Vec::from_iter(self.parts.values().copied());
        for _ in 0..self.retain.map_or(0, |retain| surplus(&sizes, retain, SystemTime::now())) {
            let Some((number, _)) = self.parts.pop_first() else { break };
            self.shelf.retire(&Member::Part.name(number))?;
        }
        self.bytes.store(self.parts.values().map(|part| part.bytes).sum(), Relaxed);
        self.shelf.empty_trash()
    }

    /// Removing comes first, so that the limit holds even if compacting falls behind. Returns how
    /// soon there is more to do.
    fn step(&mut self, before: u64) -> Result<Duration> {
        let is_held = self.remove_surplus(before)?;
        let Some((&number, _)) = self.parts.iter().rfind(|(_, part)| !part.settled) else {
            return Ok(if is_held { RETRY } else { Duration::MAX });
        };
        let name = Member::Part.name(number);
        if let Err(error) = self.shelf.compact(&name) {
            self.events
                .tell(Notice::LeftOut(format!("{name} stays as it is, uncompacted: {error:#}")));
        }
        self.inspect(number);
        self.parts.entry(number).and_modify(|part| part.settled = true);
        Ok(Duration::ZERO)
    }

    fn inspect(&mut self, number: u64) {
        let Ok(Stored { bytes, manifest, modified }) =
            self.shelf.inspect(&Member::Part.name(number))
        else {
            return;
        };
        let ended = manifest.as_ref().and_then(|manifest| {
            let nanos = manifest
                .complete_until
                .checked_add(manifest.role.part.as_ref()?.realtime_offset)?;
            Some(SystemTime::UNIX_EPOCH + Duration::from_nanos(nanos.try_into().ok()?))
        });
        let settled = manifest.is_some_and(|manifest| manifest.compact);
        self.parts.insert(number, Kept { bytes, ended: ended.unwrap_or(modified), settled });
    }
}

/// How many of the oldest parts have to go. The newest never does.
fn surplus(parts: &[Kept], retain: Retain, now: SystemTime) -> usize {
    let count = match retain {
        Retain::For(dur) => {
            let is_old = |part: &&Kept| now.duration_since(part.ended).is_ok_and(|age| age > dur);
            // The wall clock may have been ahead for some that are older still.
            parts.iter().rposition(|part| is_old(&part)).map_or(0, |at| at + 1)
        }
        Retain::Bytes(limit) => {
            // For the part that is being written, and for the copy of one that is being compacted.
            let largest = parts.iter().rev().take(2).map(|part| part.bytes).max().unwrap_or(0);
            let mut room = limit.saturating_sub(2 * largest.max(limit / PARTS_IN_LIMIT));
            let fits =
                |part: &&Kept| room.checked_sub(part.bytes).map(|left| room = left).is_some();
            parts.len() - parts.iter().rev().take_while(fits).count()
        }
    };
    count.min(parts.len().saturating_sub(1))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_oldest_go_until_the_rest_and_the_next_fit() {
        let at = |seconds| SystemTime::UNIX_EPOCH + Duration::from_secs(seconds);
        let parts =
            Vec::from_iter((1..=10).map(|n| Kept { bytes: 100, ended: at(10 * n), settled: true }));
        let gone = |retain| surplus(&parts, retain, at(100));
        assert_eq!([800, 1400, 1].map(Retain::Bytes).map(gone), [4, 0, 9]);
        assert_eq!([35, 30, 1000].map(Duration::from_secs).map(Retain::For).map(gone), [6, 6, 0]);

        let mut odd = parts.clone();
        (odd[0].ended, odd[0].bytes) = (at(1_000_000), 1000);
        let rules = [Retain::For(Duration::from_secs(35)), Retain::Bytes(1400)];
        assert_eq!(rules.map(|retain| surplus(&odd, retain, at(100))), [6, 1]);
    }
}
