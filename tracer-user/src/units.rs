//! Formats durations, sizes and counts for people.

use tracer_format::schema::Nanos;
pub use tracer_format::text::units::{parse_duration, parse_size};

const SECOND: u64 = 1_000_000_000;

/// Formats a duration with three significant digits, as in `1.25ms`, and from 1,000 s on as in
/// `16m40s` and `2h05m`.
pub fn duration(nanos: Nanos) -> String {
    let sign = if nanos < 0 { "-" } else { "" };
    let nanos = nanos.unsigned_abs();
    if nanos == 0 {
        return "0".to_owned();
    }
    if nanos < 1000 {
        return format!("{sign}{nanos}ns");
    }
    for (unit, name) in [(1e3, "us"), (1e6, "ms"), (1e9, "s")] {
        let value = nanos as f64 / unit;
        if value < 999.5 {
            return format!("{sign}{}{name}", three_digits(value));
        }
    }
    match (nanos + SECOND / 2) / SECOND {
        seconds @ ..3600 => format!("{sign}{}m{:02}s", seconds / 60, seconds % 60),
        seconds => format!("{sign}{}h{:02}m", seconds / 3600, seconds / 60 % 60),
    }
}

/// Formats a size with three significant digits, as in `1.50 MiB`.
pub fn size(bytes: u64) -> String {
    if bytes < 1024 {
        return format!("{bytes} B");
    }
    let mut value = bytes as f64 / 1024.0;
    for name in ["KiB", "MiB", "GiB"] {
        if value < 1023.5 {
            return format!("{} {name}", three_digits(value));
        }
        value /= 1024.0;
    }
    format!("{} TiB", three_digits(value))
}

/// Formats a number exactly, as in `1,234,567`.
pub fn count(number: u64) -> String {
    match number {
        ..1000 => number.to_string(),
        _ => format!("{},{:03}", count(number / 1000), number % 1000),
    }
}

/// Formats a share between 0 and 1, as in `0.5%` and `25%`.
pub fn percent(share: f64) -> String {
    format!("{:.*}%", usize::from(share < 0.095), 100.0 * share)
}

/// Formats a number with its noun, as in `1 gap` and `1,200 gaps`.
pub fn quantity(number: u64, one: &str, many: &str) -> String {
    format!("{} {}", count(number), if number == 1 { one } else { many })
}

fn three_digits(value: f64) -> String {
    let decimals = usize::from(value < 99.95) + usize::from(value < 9.995);
    format!("{value:.decimals$}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rounding_carries_into_the_next_unit() {
        for (nanos, text) in [
            (0, "0"),
            (999, "999ns"),
            (9_996, "10.0us"),
            (999_499, "999us"),
            (999_500, "1.00ms"),
            (-1_250_000, "-1.25ms"),
            (999_600_000_000, "16m40s"),
            (7_500_000_000_000, "2h05m"),
            (Nanos::MIN, "-2562047h47m"),
        ] {
            assert_eq!(duration(nanos), text);
        }
        assert_eq!([1023, 1536, (1 << 20) - 1].map(size), ["1023 B", "1.50 KiB", "1.00 MiB"]);
        assert_eq!([0, 1000, 1_002_030].map(count), ["0", "1,000", "1,002,030"]);
    }
}
