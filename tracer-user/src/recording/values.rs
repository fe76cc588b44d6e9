//! Parsers for the values that several recording commands take.

use std::time::Duration;

use clap::builder::RangedU64ValueParser;

use crate::units;

pub fn positive() -> RangedU64ValueParser {
    RangedU64ValueParser::new().range(1..=i64::MAX as u64)
}

pub fn positive_duration(text: &str) -> Result<Duration, String> {
    let duration = units::parse_duration(text)?;
    if duration.is_zero() { Err("give a duration above zero".into()) } else { Ok(duration) }
}
