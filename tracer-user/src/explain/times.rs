//! Puts the times of a trace into words, in the reader's time zone.

use anyhow::Result;
use jiff::Timestamp;
use jiff::tz::TimeZone;

use crate::units::duration;
use tracer_analysis::{Selection, WallClock};
use tracer_format::schema::Nanos;

pub fn time_of_day(time: Timestamp) -> String {
    TimeZone::system().to_datetime(time).strftime("%H:%M:%S%.3f").to_string()
}

/// Returns ` from 12:40:17.381`, or nothing if the trace has no clock readings.
pub fn from(selection: &Selection, ts: Nanos) -> Result<String> {
    let time = WallClock::read(&selection.trace)?.time(ts);
    Ok(time.map(|time| format!(" from {}", time_of_day(time))).unwrap_or_default())
}

/// Returns ` from 12:40:17.381 (3.11s into the trace)`.
pub fn from_with_offset(selection: &Selection, ts: Nanos) -> Result<String> {
    let offset = duration(ts.saturating_sub(selection.window.trace.start));
    Ok(format!("{} ({offset} into the trace)", from(selection, ts)?))
}
