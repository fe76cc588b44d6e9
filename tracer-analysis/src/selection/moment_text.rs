//! Parses a point in time, as a person types it or a log writes it.

use std::fmt;

use jiff::fmt::strtime;
use jiff::tz::{Offset, TimeZone};
use jiff::{Timestamp, civil};

use super::moment::Moment;
use tracer_format::schema::Nanos;
use tracer_format::text::units::parse_duration;

#[derive(Debug, PartialEq)]
pub enum InvalidMoment {
    Unrecognized,
    /// The text names a time zone by an abbreviation that is not the reader's own.
    AmbiguousZone(String),
}

impl fmt::Display for InvalidMoment {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Unrecognized => out.write_str(
                "expected 1.5s (from the start), -5m (from the end), 14:03:05, seconds since 1970, \
                 or a date and time as a log writes it, such as 2026-03-01T14:03:05Z",
            ),
            Self::AmbiguousZone(name) => write!(
                out,
                "{name} is not this machine's time zone, and several may have that name; \
                 write its offset instead, such as +02:00"
            ),
        }
    }
}

impl std::error::Error for InvalidMoment {}

/// The date formats of ISO 8601, Go and nginx's error log, access logs, Redis and e-mail, syslog
/// and `date`, Java, and klog.
const DATE_FORMATS: [&str; 9] = [
    "%Y-%m-%d", "%Y/%m/%d", "%d/%b/%Y", "%d %b %Y", "%d-%b-%Y", "%b %d %Y", "%B %d %Y", "%Y%m%d",
    "%m%d %Y",
];
const WEEKDAYS: [&str; 7] = ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"];

/// `zone` and `today` are the reader's. They complete a time that lacks a year or an offset.
pub fn parse_moment(
    text: &str,
    zone: &TimeZone,
    today: civil::Date,
) -> Result<Moment, InvalidMoment> {
    if let Ok(time) = text.parse() {
        return Ok(Moment::Absolute(time));
    }
    let text = text.trim().trim_matches(['[', ']', '"', '\'']);
    let offset = |text| Nanos::try_from(parse_duration(text).ok()?.as_nanos()).ok();
    let moment = if let Some(before_end) = text.strip_prefix('-') {
        offset(before_end).map(Moment::BeforeEnd)
    } else if text.contains(':') {
        return parse_log_time(text, zone, today);
    } else {
        let after_start = || offset(text.strip_prefix('+').unwrap_or(text)).map(Moment::AfterStart);
        parse_unix_time(text.strip_prefix('@').unwrap_or(text))
            .map(Moment::Absolute)
            .or_else(after_start)
    };
    moment.ok_or(InvalidMoment::Unrecognized)
}

/// Parses seconds, milliseconds, microseconds or nanoseconds since 1970. In this century they have
/// 10, 13, 16 and 19 digits, which tells them apart.
fn parse_unix_time(text: &str) -> Option<Timestamp> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let digits = format!("{whole}{fraction:0<9}");
    if ![10, 13, 16, 19].contains(&whole.len()) || !digits.bytes().all(|it| it.is_ascii_digit()) {
        return None;
    }
    Timestamp::from_nanosecond(digits[..19].parse().ok()?).ok()
}

/// Extracts the time of day and the zone, wherever they are in the text, and parses the rest as the
/// date.
fn parse_log_time(
    text: &str,
    zone: &TimeZone,
    today: civil::Date,
) -> Result<Moment, InvalidMoment> {
    let expected = || InvalidMoment::Unrecognized;
    let (before, clock, after) = split_at_clock(text).ok_or_else(expected)?;
    let mut time = parse_clock(clock).ok_or_else(expected)?;
    let mut date = Vec::from_iter(before.split([' ', ',']).filter(|it| !it.is_empty()));
    date.retain(|word| !WEEKDAYS.contains(word));
    let mut offset = None;
    let mut zone_name = None;
    for word in after.split([' ', ',']).filter(|it| !it.is_empty()) {
        match word.to_ascii_uppercase().as_str() {
            half @ ("AM" | "PM") if (1..=12).contains(&time.hour()) => {
                let hour = time.hour() % 12 + if half == "PM" { 12 } else { 0 };
                time = time.with().hour(hour).build().map_err(|_| expected())?;
            }
            "Z" | "UTC" | "GMT" => offset = offset.or(Some(Offset::UTC)),
            _ if word.starts_with(['+', '-']) => {
                offset = Some(parse_offset(word).ok_or_else(expected)?)
            }
            _ if word.bytes().all(|it| it.is_ascii_alphabetic()) => zone_name = Some(word),
            _ => date.push(word),
        }
    }
    let day = match date.join(" ").as_str() {
        "" => None,
        date => Some(parse_date(date, today).ok_or_else(expected)?),
    };
    if let Some(name) = zone_name
        && offset.is_none()
    {
        let when = day.unwrap_or(today).to_datetime(time);
        let found = local_offset(name, when, zone);
        offset = Some(found.ok_or_else(|| InvalidMoment::AmbiguousZone(name.into()))?);
    }
    Ok(match (day.map(|day| day.to_datetime(time)), offset) {
        (None, offset) => Moment::TimeOfDay(time, offset),
        (Some(when), None) => Moment::Local(when),
        (Some(when), Some(offset)) => {
            Moment::Absolute(offset.to_timestamp(when).map_err(|_| expected())?)
        }
    })
}

/// Splits the text into what precedes the time of day, the time of day, and what follows it.
fn split_at_clock(text: &str) -> Option<(&str, &str, &str)> {
    let is_digit = |it: char| it.is_ascii_digit();
    let start_of = |colon: usize| text[..colon].trim_end_matches(is_digit).len();
    // An access log has a colon after the year too.
    let mut colons = text.match_indices(':').map(|(colon, _)| colon);
    let start = start_of(colons.find(|&colon| (1..=2).contains(&(colon - start_of(colon))))?);
    let after = text[start..].trim_start_matches(|it| is_digit(it) || ":.,".contains(it));
    let before = text[..start].trim_end_matches([':', 'T', '_']);
    Some((before, text[start..text.len() - after.len()].trim_end_matches([',', ':']), after))
}

/// Returns whether the text has a time of day without seconds.
pub fn is_whole_minute(text: &str) -> bool {
    split_at_clock(text).is_some_and(|(_, clock, _)| clock.matches(':').count() == 1)
}

fn parse_clock(text: &str) -> Option<civil::Time> {
    let pad = if text.find(':') == Some(1) { "0" } else { "" };
    format!("{pad}{text}").parse().ok()
}

fn parse_offset(text: &str) -> Option<Offset> {
    let (sign, digits) = text.split_at_checked(1)?;
    let (hours, minutes) =
        digits.split_once(':').or(digits.split_at_checked(2)).unwrap_or((digits, ""));
    let is_unambiguous = digits.contains(':') || digits.len() != 3;
    strtime::parse("%z", format!("{sign}{hours:0>2}{minutes:0>2}"))
        .ok()?
        .offset()
        .filter(|_| is_unambiguous)
}

/// A date without a year gets the latest year in which it is no later than tomorrow. The extra day
/// allows for another time zone.
fn parse_date(text: &str, today: civil::Date) -> Option<civil::Date> {
    let parse = |text: &str| {
        DATE_FORMATS.iter().find_map(|format| civil::Date::strptime(format, text).ok())
    };
    // klog puts the level before the month.
    let is_klog = text.len() == 5 && text.starts_with(['I', 'W', 'E', 'F']);
    let text = if is_klog { &text[1..] } else { text };
    let in_year = |year| {
        parse(&format!("{text} {year}")).filter(|day| today.tomorrow().is_ok_and(|it| *day <= it))
    };
    (parse(text).filter(|day| day.year() >= 1970))
        .or_else(|| [1, 0, -1].into_iter().find_map(|years| in_year(today.year() + years)))
}

fn local_offset(name: &str, when: civil::DateTime, zone: &TimeZone) -> Option<Offset> {
    // When daylight saving time ends, an hour occurs twice, and the zone's abbreviation tells which
    // one is meant.
    let times = zone.to_ambiguous_timestamp(when);
    let infos = [times.earlier().ok()?, times.later().ok()?].map(|time| zone.to_offset_info(time));
    infos.iter().find(|info| info.abbreviation() == name).map(|info| info.offset())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parsed(text: &str) -> Result<Moment, InvalidMoment> {
        let zone = TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap();
        parse_moment(text, &zone, civil::date(2027, 1, 2))
    }

    #[test]
    fn an_offset_and_a_time_of_day_need_no_date() {
        assert_eq!(parsed("1.5"), Ok(Moment::AfterStart(1_500_000_000)));
        assert_eq!(parsed("-5ms"), Ok(Moment::BeforeEnd(5_000_000)));
        let time = |hour| civil::time(hour, 3, 5, 500_000_000);
        assert_eq!(parsed("9:03:05.5"), Ok(Moment::TimeOfDay(time(9), None)));
        assert_eq!(parsed("9:03:05,500 pm"), Ok(Moment::TimeOfDay(time(21), None)));
        assert_eq!(parsed("09:03:05.5Z"), Ok(Moment::TimeOfDay(time(9), Some(Offset::UTC))));
    }

    #[test]
    fn a_time_is_understood_as_each_log_writes_it() {
        let time = "2026-12-30T09:15:02Z".parse().unwrap();
        for text in [
            "2026-12-30T11:15:02+02:00",
            "2026-12-30T09:15:02,000+0000",
            "2026-12-30 10:15:02+01",
            "2026-12-30 10:15:02 +1:00",
            "2026-12-30T10:15:02+01:00[Europe/Paris]",
            "[2026-12-30T09:15:02Z]",
            "[30/Dec/2026:04:15:02 -0500]",
            "[2026-12-30 09:15:02 +0000]",
            "2026-12-30 09:15:02.000 UTC",
            "2026-12-30 10:15:02 CET",
            "2026-12-30 10:15:02 +0100 CET",
            "Wed, 30 Dec 2026 09:15:02 GMT",
            "Wed Dec 30 09:15:02 UTC 2026",
            "1798622102",
            "@1798622102.000",
            "1798622102000",
            "1798622102000000000",
        ] {
            assert_eq!(parsed(text), Ok(Moment::Absolute(time)), "{text}");
        }
        for text in [
            "2026-12-30 09:15:02,000",
            "2026/12/30 09:15:02",
            "30 Dec 2026 09:15:02.000",
            "30-Dec-2026 09:15:02.000",
            "Dec 30 09:15:02",
            "Dec 30, 2026 9:15:02 AM",
            "[Wed Dec 30 09:15:02.000000 2026]",
            "I1230 09:15:02.000000",
        ] {
            assert_eq!(parsed(text), Ok(Moment::Local(Offset::UTC.to_datetime(time))), "{text}");
        }
    }

    #[test]
    fn invalid_and_ambiguous_times_are_refused() {
        for text in
            ["", "-", "--to", ":", "25:00:00", "yesterday", "03/04/2026 09:15:02", "é:1", "1:2é"]
        {
            assert!(parsed(text).is_err(), "{text}");
        }
        assert!(
            parsed("2026-12-30 09:15:02 IST").unwrap_err().to_string().contains("write its offset")
        );
    }
}
