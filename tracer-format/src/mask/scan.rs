//! Functions that step through bytes, which all the finders share.

use std::ops::Range;

/// A range of bytes in a text.
pub(crate) type Span = Range<usize>;

/// Returns the first offset from `at` on whose byte fails `test`, or the end of the text.
pub(crate) fn skip(text: &[u8], mut at: usize, test: impl Fn(u8) -> bool) -> usize {
    while at < text.len() && test(text[at]) {
        at += 1;
    }
    at
}

/// Returns the start of the run of bytes just before `at` that pass `test`.
pub(crate) fn skip_back(text: &[u8], at: usize, test: impl Fn(u8) -> bool) -> usize {
    text[..at].iter().rposition(|&byte| !test(byte)).map_or(0, |other| other + 1)
}

/// Returns the next run of bytes that pass `test`.
pub(crate) fn next_run(text: &[u8], at: usize, test: impl Fn(u8) -> bool) -> Option<Span> {
    let start = skip(text, at, |byte| !test(byte));
    (start < text.len()).then(|| start..skip(text, start, test))
}

pub(crate) fn runs(text: &[u8], test: impl Fn(u8) -> bool + Copy) -> impl Iterator<Item = Span> {
    std::iter::successors(next_run(text, 0, test), move |last| next_run(text, last.end, test))
}

/// Returns where `needle` next begins, or the end of the text.
pub(crate) fn until(text: &[u8], at: usize, needle: &[u8]) -> usize {
    memchr::memmem::find(&text[at..], needle).map_or(text.len(), |found| at + found)
}

pub(crate) fn is_blank(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t')
}

pub(crate) fn is_space(byte: u8) -> bool {
    byte.is_ascii_whitespace()
}

pub(crate) fn is_quote(byte: u8) -> bool {
    matches!(byte, b'"' | b'\'')
}

/// Returns the offset after the quote at `at`, which may be escaped any number of times.
pub(crate) fn after_quote(text: &[u8], at: usize) -> Option<usize> {
    let quote = skip(text, at, |byte| byte == b'\\');
    is_quote(*text.get(quote)?).then_some(quote + 1)
}

/// Returns the inside of the string that opens at `at`, as JSON, SQL, Python or a shell writes one.
/// A string that is never closed runs to the end.
pub(crate) fn string(text: &[u8], at: usize) -> Option<Span> {
    let at = match text.get(at..)? {
        [b'$', b'$', ..] => return Some(at + 2..until(text, at + 2, b"$$")),
        [b'E' | b'N' | b'$', b'\'', ..] => at + 1,
        _ => at,
    };
    let start = after_quote(text, at)?;
    let quote = text[start - 1];
    let escapes = start - 1 - at;
    let mut next = start;
    while let Some(end) = memchr::memchr(quote, &text[next..]).map(|found| next + found) {
        let backslashes = end - skip_back(text, end, |byte| byte == b'\\');
        next = end + 1;
        if backslashes % (2 * escapes + 2) != escapes {
            continue;
        }
        // SQL and YAML write a quote twice to mean one.
        if text.get(next) != Some(&quote) {
            return Some(start..(end - escapes).max(start));
        }
        next += 1;
    }
    Some(start..text.len())
}

/// Returns `value` without trailing punctuation, which closes whatever encloses it.
pub(crate) fn trimmed(text: &[u8], value: Span) -> Span {
    let closers =
        skip_back(&text[value.clone()], value.len(), |byte| b"\"'`\\)]};,".contains(&byte));
    value.start..value.start + closers
}
