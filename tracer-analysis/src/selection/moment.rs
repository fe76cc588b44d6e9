//! Resolves a time as a person gives it, such as the value of `--from`, to a timestamp of the trace.

use std::ops::Range;

use anyhow::{Context, Result};
use jiff::tz::{Offset, TimeZone};
use jiff::{Timestamp, civil};

use super::clock::WallClock;
use tracer_format::schema::Nanos;
use tracer_format::store::Trace;

/// A point in a trace, as a person gives it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Moment {
    AfterStart(Nanos),
    BeforeEnd(Nanos),
    /// The last occurrence of this time of day in the trace, or else the nearest one. Without an
    /// offset, it is in the reader's time zone.
    TimeOfDay(civil::Time, Option<Offset>),
    /// A date and time in the reader's time zone.
    Local(civil::DateTime),
    Absolute(Timestamp),
}

/// Returns the time range that the whole trace covers.
pub(super) fn extent(trace: &Trace) -> Range<Nanos> {
    let start = trace.header().ts;
    start..trace.manifest().complete_until.max(start)
}

impl Moment {
    pub fn in_trace(self, trace: &Trace) -> Result<Nanos> {
        let is_relative = matches!(self, Self::AfterStart(_) | Self::BeforeEnd(_));
        let clock = if is_relative { WallClock::new(Vec::new()) } else { WallClock::read(trace)? };
        self.resolve(&extent(trace), &clock, &TimeZone::system())
            .context("the trace has no clock readings; give a time from its start, such as 1.5s")
    }

    /// Returns whether the moment is a wall-clock time with no fraction of a second.
    pub fn is_whole_second(self) -> bool {
        match self {
            Self::AfterStart(_) | Self::BeforeEnd(_) => false,
            Self::TimeOfDay(time, _) => time.subsec_nanosecond() == 0,
            Self::Local(time) => time.subsec_nanosecond() == 0,
            Self::Absolute(time) => time.subsec_nanosecond() == 0,
        }
    }

    /// Reads a moment that has no time zone as UTC. Returns `None` for any other moment.
    pub fn as_utc(self) -> Option<Self> {
        match self {
            Self::TimeOfDay(time, None) => Some(Self::TimeOfDay(time, Some(Offset::UTC))),
            Self::Local(time) => Offset::UTC.to_timestamp(time).ok().map(Self::Absolute),
            _ => None,
        }
    }

    fn resolve(self, trace: &Range<Nanos>, clock: &WallClock, zone: &TimeZone) -> Option<Nanos> {
        match self {
            Self::AfterStart(dur) => Some(trace.start.saturating_add(dur)),
            Self::BeforeEnd(dur) => Some(trace.end.saturating_sub(dur)),
            Self::Absolute(time) => clock.ts(time),
            Self::Local(time) => clock.ts(zone.to_timestamp(time).ok()?),
            Self::TimeOfDay(time, offset) => {
                let zone = offset.map_or_else(|| zone.clone(), TimeZone::fixed);
                let last_day = zone.to_datetime(clock.time(trace.end)?).date();
                [last_day.tomorrow().ok()?, last_day, last_day.yesterday().ok()?]
                    .into_iter()
                    .filter_map(|day| clock.ts(zone.to_timestamp(day.to_datetime(time)).ok()?))
                    .min_by_key(|&ts| ts.abs_diff(ts.max(trace.start).min(trace.end)))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use tracer_format::schema::Clock;

    const SECOND: Nanos = 1_000_000_000;

    #[test]
    fn a_time_of_day_is_found_across_midnight_and_a_step_of_the_clock() {
        let reading = |seconds, time: &str| Clock {
            ts: seconds * SECOND,
            realtime: time.parse::<Timestamp>().unwrap().as_nanosecond() as Nanos,
            boottime: 0,
        };
        let clock = WallClock::new(vec![
            reading(100, "2026-03-01T23:59:00+02:00"),
            reading(200, "2026-03-02T00:00:45+02:00"),
        ]);
        let zone = TimeZone::fixed(jiff::tz::offset(2));
        let seconds = |time: &str| {
            let moment = Moment::TimeOfDay(time.parse().unwrap(), None);
            moment.resolve(&(100 * SECOND..220 * SECOND), &clock, &zone).unwrap() / SECOND
        };
        let times = ["23:58:00", "23:59:30", "00:00:10", "00:00:50", "00:02:45"];
        assert_eq!(times.map(seconds), [40, 130, 170, 205, 320]);
    }
}
