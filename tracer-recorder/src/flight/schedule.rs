//! Decides when an incident is written, and which triggers share it.
//!
//! Triggers that keep firing are a *storm*. Its incidents become longer and rarer, so that they
//! neither fill the disk nor leave a trigger out.

use tracer_format::schema::{Incident, Nanos, Trigger};

const SECOND: Nanos = 1_000_000_000;
/// An incident continues for this long after its first trigger.
const POST_TRIGGER: Nanos = SECOND / 2;
/// A trigger this soon after an incident is part of a storm, and the next incident waits twice as
/// long.
const STORM_WINDOW: Nanos = SECOND;
/// After this many incidents in quick succession, there is only one in each period.
const BURST: Nanos = 8;
/// The period is the window, clamped to these bounds.
const PERIOD: (Nanos, Nanos) = (10 * SECOND, 60 * SECOND);
/// An incident lists this many triggers, the first and the longest. It only counts the rest.
const MAX_LISTED: usize = 16;

/// An incident that has been triggered, and has not ended yet.
pub struct PendingIncident {
    pub due: Nanos,
    /// The time one window before the first trigger.
    pub window_start: Nanos,
    /// Where the incident begins: at `window_start`, or earlier if a trigger's row began earlier.
    pub start: Nanos,
    /// When the earliest row that fired a trigger began.
    pub cause: Nanos,
    /// When a snapshot was last asked for.
    pub snapshot: Option<Nanos>,
    pub summary: Incident,
}

pub struct Schedule {
    window: Nanos,
    pub pending: Option<PendingIncident>,
    latest: Option<EndedIncident>,
    delay: Nanos,
    /// The state of the rate limit: each incident moves this time forward by one period.
    limited_until: Nanos,
}

#[derive(Clone, Copy)]
struct EndedIncident {
    end: Nanos,
    /// How long after its first trigger the incident was due.
    delay: Nanos,
}

impl Schedule {
    pub fn new(window: Nanos) -> Self {
        Self { window, pending: None, latest: None, delay: POST_TRIGGER, limited_until: 0 }
    }

    fn period(&self) -> Nanos {
        self.window.clamp(PERIOD.0, PERIOD.1)
    }

    /// Adds a trigger to the pending incident, or begins one.
    pub fn fire(&mut self, trigger: Trigger) {
        let now = trigger.fired_at;
        let period = self.period();
        let pending = self.pending.get_or_insert_with(|| {
            let storm = self.latest.filter(|latest| now - latest.end < STORM_WINDOW);
            self.delay = storm.map_or(POST_TRIGGER, |latest| period.min(2 * latest.delay));
            let due = (now + self.delay).max(self.limited_until - (BURST - 1) * period);
            let storm = due > now + POST_TRIGGER;
            let summary = Incident { window: self.window, storm, ..Incident::default() };
            let start = now.saturating_sub(self.window);
            PendingIncident { due, window_start: start, start, cause: now, snapshot: None, summary }
        });
        (pending.start, pending.cause) =
            (pending.start.min(trigger.ts), pending.cause.min(trigger.ts));
        pending.summary.fired += 1;
        let listed = &mut pending.summary.triggers;
        // Threads that may be merely idle come last, and are the first to be dropped from the list.
        let place = listed.partition_point(|it| trigger.preexisting || !it.preexisting);
        listed.insert(place, trigger);
        // A snapshot or a crash has no duration, and counts as the longest.
        let length =
            |&index: &usize| (!listed[index].preexisting, listed[index].dur.unwrap_or(Nanos::MAX));
        if listed.len() > MAX_LISTED
            && let Some(shortest) = (1..listed.len()).min_by_key(length)
        {
            listed.remove(shortest);
        }
    }

    /// Asks for an incident that ends at once. It is never part of a storm, so a storm cannot
    /// displace it.
    pub fn snapshot(&mut self, now: Nanos) {
        self.fire(Trigger {
            rule: "snapshot".into(),
            fired_at: now,
            ts: now,
            ..Trigger::default()
        });
        if let Some(pending) = &mut self.pending {
            (pending.due, pending.snapshot, pending.summary.storm) = (now, Some(now), false);
        }
    }

    /// Takes the incident that ends at `ts`. Triggers that have fired since then begin the next.
    pub fn end(&mut self, ts: Nanos) -> Option<PendingIncident> {
        let mut pending = self.pending.take()?;
        let later = Vec::from_iter(pending.summary.triggers.extract_if(.., |it| it.fired_at > ts));
        pending.summary.fired -= later.len() as u64;
        // Threads that were already waiting at the start do not begin a storm.
        let can_start_storm = pending.summary.triggers.first().is_none_or(|it| !it.preexisting);
        if pending.snapshot.is_none() && can_start_storm {
            self.latest = Some(EndedIncident { end: ts, delay: self.delay });
            // A full pool forces incidents sooner. The cap keeps those from delaying later ones
            // without bound.
            self.limited_until =
                (self.limited_until.max(ts) + self.period()).min(ts + BURST * self.period());
        }
        later.into_iter().for_each(|trigger| self.fire(trigger));
        Some(pending)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: Nanos = SECOND / 1000;

    /// Returns the incidents that triggers at these times lead to, each with its end.
    fn incidents(
        window: Nanos,
        times: impl IntoIterator<Item = Nanos>,
    ) -> Vec<(Nanos, PendingIncident)> {
        let (mut schedule, mut all) = (Schedule::new(window), Vec::new());
        for ts in times.into_iter().map(|ts| 1000 * SECOND + ts).chain([Nanos::MAX / 2]) {
            if let Some(due) = schedule.pending.as_ref().map(|it| it.due).filter(|&due| due < ts) {
                all.extend(schedule.end(due).map(|pending| (due, pending)));
            }
            let dur = Some(ts / MS % 97);
            schedule.fire(Trigger { fired_at: ts, ts: ts - MS, dur, ..Trigger::default() });
        }
        all
    }

    #[test]
    fn triggers_seconds_apart_get_an_incident_each() {
        let all = incidents(30 * SECOND, [0, 100 * MS, 2 * SECOND, 4 * SECOND]);
        let facts = all.iter().map(|(_, it)| (it.summary.fired, it.summary.storm));
        assert_eq!(Vec::from_iter(facts), [(2, false), (1, false), (1, false)]);
    }

    #[test]
    fn threads_that_were_waiting_at_the_start_displace_no_other_trigger() {
        let mut schedule = Schedule::new(30 * SECOND);
        let at = |ts, dur| Trigger { fired_at: ts, ts, dur: Some(dur), ..Trigger::default() };
        let idle = || Trigger { preexisting: true, ..at(0, SECOND) };
        (0..100).for_each(|_| schedule.fire(idle()));
        [2 * MS, MS].into_iter().for_each(|dur| schedule.fire(at(MS, dur)));
        schedule.fire(idle());
        let listed = schedule.end(POST_TRIGGER).unwrap().summary.triggers;
        let durs = Vec::from_iter(listed.iter().map(|it| it.dur.unwrap()));
        assert_eq!((&durs[..3], durs.len()), (&[2 * MS, MS, SECOND][..], MAX_LISTED));
    }

    #[test]
    fn incidents_that_were_forced_do_not_delay_one_that_comes_much_later() {
        let (mut schedule, later) = (Schedule::new(30 * SECOND), 4000 * SECOND);
        let at = |ts| Trigger { fired_at: ts, ts, ..Trigger::default() };
        for ts in (0..3600).map(|second| second * SECOND) {
            schedule.fire(at(ts));
            schedule.end(ts);
        }
        schedule.fire(at(later));
        assert_eq!(schedule.pending.map(|it| it.due), Some(later + POST_TRIGGER));
    }

    #[test]
    fn any_storm_is_merged_and_every_trigger_is_in_an_incident() {
        for step in [MS, 300 * MS, 1600 * MS, 5 * SECOND] {
            let times = (0..3600 * SECOND).step_by(step as usize);
            let all = incidents(30 * SECOND, times.clone());
            assert!(all.len() <= 120 + BURST as usize + 1, "{} at {step}", all.len());
            let fired: u64 = all.iter().map(|(_, pending)| pending.summary.fired).sum();
            assert_eq!(fired, times.count() as u64);
            assert!(!all[0].1.summary.storm && all[all.len() - 1].1.summary.storm);
            for (end, PendingIncident { start, summary, .. }) in &all {
                assert!(summary.triggers.len() <= MAX_LISTED && end - start <= 60 * SECOND);
                assert!(summary.triggers.iter().all(|it| it.ts >= *start && it.fired_at <= *end));
            }
        }
    }
}
