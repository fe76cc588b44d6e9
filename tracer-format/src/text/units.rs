//! Parses durations and sizes as people type them.

use std::time::Duration;

const SECOND: u64 = 1_000_000_000;

/// Parses a duration such as `10` (seconds), `1.5`, `500ms` or `1m30s`. Its nanoseconds fit in an
/// `i64`.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let expected = || "expected a duration such as 10, 1.5s, 500ms or 1m30s".to_owned();
    let text = text.trim();
    let mut total = 0;
    let mut rest = text;
    loop {
        let (number, tail) = split_while(rest, is_numeric);
        let (unit, tail) = split_while(tail.trim_start(), char::is_alphabetic);
        let unit = match unit {
            // A number needs a unit unless it stands alone: the 30 of `1m30` could be seconds or a
            // fraction of a minute.
            "" if number == text => SECOND,
            "ns" => 1,
            "us" | "µs" | "μs" => 1_000,
            "ms" => 1_000_000,
            "s" | "sec" => SECOND,
            "m" | "min" => 60 * SECOND,
            "h" => 3600 * SECOND,
            "d" => 86_400 * SECOND,
            _ => return Err(expected()),
        };
        total = scale(number, unit).ok_or_else(expected)?.saturating_add(total);
        rest = tail.trim_start();
        if rest.is_empty() {
            break;
        }
    }
    let nanos = i64::try_from(total).map_err(|_| "a duration must be under 292 years")?;
    Ok(Duration::from_nanos(nanos.unsigned_abs()))
}

/// Parses a size such as `4096`, `64K`, `64MiB` or `1.5GB`. Every prefix is a power of 1024.
pub fn parse_size(text: &str) -> Result<u64, String> {
    let expected = || "expected a size such as 4096, 64K, 64M or 1GiB".to_owned();
    let (number, unit) = split_while(text.trim(), is_numeric);
    let shift = match unit.trim_start().to_ascii_lowercase().as_str() {
        "" | "b" => 0,
        "k" | "kb" | "kib" => 10,
        "m" | "mb" | "mib" => 20,
        "g" | "gb" | "gib" => 30,
        "t" | "tb" | "tib" => 40,
        _ => return Err(expected()),
    };
    let bytes = scale(number, 1 << shift).ok_or_else(expected)?;
    u64::try_from(bytes).map_err(|_| "a size must be under 16 EiB".to_owned())
}

fn is_numeric(character: char) -> bool {
    character.is_ascii_digit() || character == '.'
}

fn split_while(text: &str, keep: fn(char) -> bool) -> (&str, &str) {
    text.split_at(text.find(|character| !keep(character)).unwrap_or(text.len()))
}

/// Multiplies a decimal number by `unit`, and rounds down. A float would turn `0.3s` into
/// 299,999,999 ns.
fn scale(number: &str, unit: u64) -> Option<u128> {
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    if fraction.contains('.') || (whole.is_empty() && fraction.is_empty()) {
        return None;
    }
    let unit = u128::from(unit);
    let digit = |byte: u8| u128::from(byte - b'0');
    let whole =
        whole.bytes().fold(0u128, |sum, byte| sum.saturating_mul(10).saturating_add(digit(byte)));
    let fraction = fraction.bytes().rev().fold(0, |sum, byte| (sum + digit(byte) * unit) / 10);
    Some(whole.saturating_mul(unit).saturating_add(fraction))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_are_read_exactly() {
        for (text, nanos) in [
            ("0", 0),
            ("10", 10_000_000_000),
            ("1.5", 1_500_000_000),
            (".3s", 300_000_000),
            ("500ms", 500_000_000),
            ("20µs", 20_000),
            ("1m30s", 90_000_000_000),
            ("1h 1 ns", 3_600_000_000_001),
            ("1.000000001s", 1_000_000_001),
        ] {
            assert_eq!(parse_duration(text), Ok(Duration::from_nanos(nanos)), "{text}");
        }
        let huge = "9".repeat(60);
        for text in ["", ".", "s", "-1", "1m30", "1.2.3", "1e3", "5M", "inf", "1s,", &huge] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }

    #[test]
    fn sizes_are_binary() {
        assert_eq!(parse_size("4096"), Ok(4096));
        assert_eq!(parse_size("1.5k"), Ok(1536));
        for text in ["64M", "64MiB", "64MB", "64 mb"] {
            assert_eq!(parse_size(text), Ok(64 << 20), "{text}");
        }
        for text in ["", "M", "-1", "64X", "64ms", "99999999999T"] {
            assert!(parse_size(text).is_err(), "{text}");
        }
    }
}
