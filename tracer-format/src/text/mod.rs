//! Makes names safe to store and print, and matches them against what people type.
//!
//! Names from the kernel are arbitrary bytes. This file turns them into UTF-8 for the recorder, and
//! escapes them for terminals, CSV and JSON. The other files match and shorten the names of
//! functions and requests. All of it is pure functions on strings, which know nothing of traces.

pub mod functions;
pub mod libraries;
mod pattern;
mod requests;
pub mod runtimes;
pub mod short;
pub mod units;

use std::borrow::Cow;
use std::fmt::Write;

pub use functions::Function;
pub use pattern::{Pattern, is_glob};
pub use requests::{Fit, WantedName};

/// Returns valid UTF-8 as it is, and writes any other byte as `\xNN`.
pub fn from_bytes(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        text.push_str(chunk.valid());
        for byte in chunk.invalid() {
            let _ = write!(text, "\\x{byte:02x}");
        }
    }
    text
}

/// Returns the bytes before the first NUL, or all of them if there is none.
pub fn until_nul(bytes: &[u8]) -> &[u8] {
    bytes.split(|&byte| byte == 0).next().unwrap_or(bytes)
}

/// Splits `ADDRESS:PORT`. Returns `None` for the path or the abstract name of a Unix socket.
pub fn split_port(socket: &str) -> Option<(&str, &str)> {
    socket.rsplit_once(':').filter(|_| !socket.contains(['/', '@']))
}

/// Returns text that a terminal only displays. Any character that would move the cursor, start an
/// escape sequence, break the line or reorder it is spelled out, as `\n`, `\x1b` or `\u{202e}`.
pub fn escape_controls(text: &str) -> Cow<'_, str> {
    if !text.contains(needs_escaping) {
        return Cow::Borrowed(text);
    }
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        let _ = match character {
            _ if !needs_escaping(character) => escaped.write_char(character),
            '\n' | '\r' | '\t' => write!(escaped, "{}", character.escape_default()),
            '\0'..='\x7f' => write!(escaped, "\\x{:02x}", u32::from(character)),
            _ => write!(escaped, "{}", character.escape_unicode()),
        };
    }
    Cow::Owned(escaped)
}

/// Escapes the control characters except newlines. Quoting makes a newline safe in a CSV cell, but
/// nothing makes an escape sequence safe.
pub fn escape_lines(text: &str) -> String {
    text.split('\n').map(escape_controls).collect::<Vec<_>>().join("\n")
}

/// Escapes like [`escape_lines`], and also keeps a spreadsheet from treating the cell as a formula.
pub fn escape_csv_cell(text: &str) -> String {
    let text = escape_lines(text);
    if text.trim_start().starts_with(['=', '+', '-', '@']) { format!("'{text}") } else { text }
}

/// Returns whether this is a control character, a line or paragraph separator, or in Unicode's
/// `Bidi_Control` set.
pub fn needs_escaping(character: char) -> bool {
    character.is_control()
        || matches!(
            character,
            '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}'
        )
}

/// Makes JSON safe for a terminal. serde escapes only the control characters that JSON forbids.
pub fn escape_json_controls(json: String) -> String {
    if !json.contains(needs_escaping) {
        return json;
    }
    let escape = |c| if needs_escaping(c) { format!("\\u{:04x}", u32::from(c)) } else { c.into() };
    json.chars().map(escape).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bytes_that_are_not_utf8_are_spelled_out() {
        assert_eq!(from_bytes(b"a\xff\xc3\xa9\xc3"), "a\\xffé\\xc3");
    }

    #[test]
    fn a_terminal_is_given_nothing_to_act_on() {
        assert_eq!(escape_controls("naïve \"名\" \\xff"), "naïve \"名\" \\xff");
        assert_eq!(escape_controls("\x1b[2J\r\n\x7f"), r"\x1b[2J\r\n\x7f");
        assert_eq!(escape_controls("\u{9b}a\u{202e}b"), r"\u{9b}a\u{202e}b");
    }
}
