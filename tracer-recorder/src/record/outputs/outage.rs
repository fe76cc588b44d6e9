//! Tracks the times when the disk is too full for parts, and when to try again. It has no clock and
//! does no I/O.

use tracer_format::schema::Nanos;

const MIN_PAUSE: Nanos = 100_000_000;
const MAX_PAUSE: Nanos = 3_200_000_000;
/// An outage within this time of another continues its backoff. Each try may delete a part, and a
/// process that is filling the disk must not cause all of them to be deleted at once.
const RECOVERY: Nanos = 10_000_000_000;

#[derive(Default)]
pub struct Outages {
    /// The ongoing outage: since when rows are in no part, and why.
    pub current: Option<(Nanos, String)>,
    pub retry_at: Nanos,
    pause: Nanos,
}

impl Outages {
    /// Notes a failed write. Returns whether it begins a new outage, rather than continuing a
    /// recent one.
    pub fn fail(&mut self, since: Nanos, now: Nanos, cause: String) -> bool {
        let is_new = self.pause == 0 || self.current.is_none() && now - self.retry_at > RECOVERY;
        self.pause = if is_new { MIN_PAUSE } else { MAX_PAUSE.min(2 * self.pause) };
        self.retry_at = now + self.pause;
        self.current.get_or_insert((since, cause));
        is_new
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tries_slow_down_until_a_part_has_lasted() {
        let mut outages = Outages::default();
        let mut fail =
            |now| (outages.fail(7, now, String::new()), (outages.retry_at - now) / MIN_PAUSE);
        let tries = [0; 7].map(&mut fail);
        assert_eq!(tries.map(|(_, pause)| pause), [1, 2, 4, 8, 16, 32, 32]);
        assert_eq!(tries.iter().filter(|(is_new, _)| *is_new).count(), 1);
        outages.current = None;
        assert!(outages.fail(9, 2 * RECOVERY, String::new()));
        assert_eq!((outages.current.unwrap().0, outages.pause), (9, MIN_PAUSE));
    }
}
