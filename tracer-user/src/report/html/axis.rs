//! Formats times of day, and chooses round ones for the ticks of an axis.

use std::ops::Range;

use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};

const MS: i128 = 1_000_000;
const SECOND: i128 = 1000 * MS;
const MINUTE: i128 = 60 * SECOND;
const HOUR: i128 = 60 * MINUTE;
const DAY: i128 = 24 * HOUR;

/// Each entry has a unit, the multiples of it that may separate ticks, and the format of their
/// labels.
const UNITS: [(i128, &[i128], &str); 5] = [
    (MS, &[1, 2, 5, 10, 20, 50, 100, 200, 500], "%H:%M:%S%.3f"),
    (SECOND, &[1, 2, 5, 10, 15, 30], "%H:%M:%S"),
    (MINUTE, &[1, 2, 5, 10, 15, 30], "%H:%M"),
    (HOUR, &[1, 2, 3, 6, 12], "%H:%M"),
    (DAY, &[1, 2, 7, 14, 28, 91, 364], "%b %-d"),
];

/// Formats a time of day in a form that `--at` accepts.
pub fn time_of_day(time: Timestamp, zone: &TimeZone) -> String {
    zone.to_datetime(time).strftime("%H:%M:%S").to_string()
}

/// Returns up to `max` round times of day within `time`, with their labels.
pub fn ticks(time: Range<Timestamp>, max: usize, zone: &TimeZone) -> Vec<(Timestamp, String)> {
    let [start, end] = [time.start, time.end].map(Timestamp::as_nanosecond);
    let mut steps = UNITS.iter().flat_map(|&(unit, multiples, format)| {
        multiples.iter().map(move |multiple| (unit * multiple, format))
    });
    let Some((step, format)) = steps.find(|(step, _)| (end - start) / step < max as i128) else {
        return Vec::new();
    };
    // Ticks are round in local time, so the offset from UTC shifts the first one.
    let offset = SignedDuration::from_secs(zone.to_offset(time.start).seconds().into()).as_nanos();
    let first = start + (-start - offset).rem_euclid(step);
    let times = (0..).map(|index| first + index * step).take_while(|&time| time <= end);
    let tick = |time: Timestamp| {
        let local = zone.to_datetime(time);
        let begins_a_day = step >= MINUTE && (local.hour(), local.minute()) == (0, 0);
        (time, local.strftime(if begins_a_day { "%b %-d" } else { format }).to_string())
    };
    times.filter_map(|time| Timestamp::from_nanosecond(time).ok()).map(tick).collect()
}

#[test]
fn ticks_are_round_in_the_readers_time_zone() {
    let zone = TimeZone::fixed(jiff::tz::Offset::from_seconds(5 * 3600 + 1800).unwrap());
    let labels = |from: &str, to: &str| {
        let [from, to] = [from, to].map(|time| format!("2026-03-{time}+05:30").parse().unwrap());
        Vec::from_iter(ticks(from..to, 5, &zone).into_iter().map(|(_, label)| label))
    };
    assert_eq!(labels("01T21:40:00", "02T06:10:00"), ["22:00", "Mar 2", "02:00", "04:00", "06:00"]);
    assert_eq!(labels("01T14:03:05.5", "01T14:03:08"), ["14:03:06", "14:03:07", "14:03:08"]);
    assert_eq!(labels("01T14:03:05.01", "01T14:03:05.26"), ["14:03:05.100", "14:03:05.200"]);
}
