//! Parses the value of a flag that names a point in time.

use jiff::Timestamp;
use jiff::tz::{Offset, TimeZone};

use crate::output;
use tracer_analysis::Moment;
pub use tracer_analysis::is_whole_minute;

/// Warns if a date and time has no zone, since it may have been copied from output that is in UTC.
pub fn parse_moment(text: &str) -> Result<Moment, String> {
    let zone = TimeZone::system();
    let now = Timestamp::now();
    let moment = tracer_analysis::parse_moment(text, &zone, zone.to_datetime(now).date())
        .map_err(|error| error.to_string())?;
    if matches!(moment, Moment::Local(_)) && zone.to_offset(now) != Offset::UTC {
        output::warn(&format!(
            "{text} is taken as local time; add Z to a time from `tracer query`, which is UTC"
        ));
    }
    Ok(moment)
}
