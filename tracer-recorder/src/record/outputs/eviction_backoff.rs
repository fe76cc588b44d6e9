//! Pauses deleting while it frees no space, as when a file system snapshot holds the files. It has
//! no clock and does no I/O.

use std::time::{Duration, Instant};

/// Deleting is tried again after a pause, since another writer may merely have taken the space
/// first.
const MIN_PAUSE: Duration = Duration::from_secs(60);
const MAX_PAUSE: Duration = Duration::from_secs(3600);
/// A deletion must free its size divided by this, which leaves a margin for other writers.
const EXPECTED_SHARE: u64 = 4;

#[derive(Default)]
pub struct EvictionBackoff(Option<Pause>);

struct Pause {
    /// The free bytes that would show the last deletion to have worked.
    expected: u64,
    since: Instant,
    length: Duration,
}

impl EvictionBackoff {
    pub fn note_deletion(&mut self, size: u64, [before, after]: [u64; 2], now: Instant) {
        let expected = before + size / EXPECTED_SHARE;
        let length = self.0.as_ref().map_or(MIN_PAUSE, |last| MAX_PAUSE.min(2 * last.length));
        self.0 = (after < expected).then_some(Pause { expected, since: now, length });
    }

    /// Returns whether deleting is paused for now.
    pub fn is_paused(&mut self, free: u64, now: Instant) -> bool {
        // Some file systems free blocks a while later.
        self.0.take_if(|pause| free >= pause.expected);
        self.0.as_ref().is_some_and(|pause| now - pause.since < pause.length)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn deletions_that_free_nothing_become_rare_until_room_appears() {
        let (mut backoff, start) = (EvictionBackoff::default(), Instant::now());
        let at = |minute: u64| start + Duration::from_secs(60 * minute);
        backoff.note_deletion(1000, [0, 900], at(0));
        let deleted = (0..200).filter(|&minute| {
            let deletes = !backoff.is_paused(50, at(minute));
            if deletes {
                backoff.note_deletion(1000, [50, 60], at(minute));
            }
            deletes
        });
        assert_eq!(Vec::from_iter(deleted), [0, 1, 3, 7, 15, 31, 63, 123, 183]);
        assert!(backoff.is_paused(299, at(200)) && !backoff.is_paused(300, at(200)));
    }
}
