//! Finds the passwords in SQL that do not directly follow the word `PASSWORD`.

use super::scan::{Span, is_space, next_run, skip, string, trimmed};

/// The maximum distance from a keyword to the password that it announces.
const MAX_CLAUSE: usize = 128;

/// Returns the password in `IDENTIFIED [WITH plugin] BY [PASSWORD] x` or `PASSWORD FOR user = 'x'`,
/// if `keyword` begins such a clause.
pub(crate) fn secret_after(text: &[u8], keyword: &Span) -> Option<Span> {
    let is = |word: &Span, name: &str| text[word.clone()].eq_ignore_ascii_case(name.as_bytes());
    if !is(keyword, "identified") && !is(keyword, "password") {
        return None;
    }
    let clause = &text[..text.len().min(keyword.end + MAX_CLAUSE)];
    let after = |word: &Span| next_run(clause, word.end, |byte| byte.is_ascii_alphabetic());
    let next = after(keyword).filter(|next| next.start == skip(clause, keyword.end, is_space))?;
    let before_secret = if is(keyword, "password") {
        is(&next, "for").then_some(())?;
        next.end + memchr::memchr(b'=', &clause[next.end..])? + 1
    } else {
        ["by", "with", "via"].iter().any(|name| is(&next, name)).then_some(())?;
        let mut words = std::iter::successors(Some(next), after);
        words.find(|word| ["by", "as", "using"].iter().any(|name| is(word, name)))?.end
    };
    let mut start = skip(text, before_secret, is_space);
    let first = start..skip(text, start, |byte| byte.is_ascii_alphabetic());
    let is_keyword = is(&first, "password") || is(&first, "values");
    if is_keyword && matches!(text.get(first.end), Some(b' ' | b'(')) {
        start = skip(text, first.end, |byte| is_space(byte) || byte == b'(');
    }
    let bare = || trimmed(text, start..skip(text, start, |byte| !is_space(byte)));
    Some(string(text, start).unwrap_or_else(bare))
}
