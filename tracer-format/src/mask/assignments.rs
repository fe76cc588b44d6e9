//! Finds the values that follow a secret-like name inside one word: variables, flags with `=`,
//! query strings, connection strings, headers, JSON, YAML, XML and code.

use super::names::{Secrecy, is_harmless, is_name_byte, secrecy};
use super::scan::{
    self, Span, after_quote, is_blank, is_quote, is_space, skip, skip_back, trimmed,
};
use super::sql;

/// The maximum distance from the name to `"value"` in `{"name": "DB_PASSWORD", "value": "x"}`.
const MAX_PAIR_GAP: usize = 32;

/// The syntax that links a name to its value.
#[derive(Clone, Copy, PartialEq)]
enum Link {
    Equals,
    Colon,
    /// The name is an XML tag, as in `<name>`.
    Element,
    /// A string follows, as in `PASSWORD 'x'` and `setPassword("x")`.
    String,
}

struct Assignment {
    name: Span,
    /// Whether the name has quotes of its own.
    is_quoted: bool,
    link: Link,
    /// The offset just after the link.
    rest: usize,
}

struct Scanner<'a> {
    text: &'a [u8],
    /// The offset of the first space. A value whose name begins before it may hold spaces, since it
    /// is the rest of one argument.
    first_space: usize,
    is_script: bool,
}

pub(crate) fn find(text: &[u8], is_script: bool, found: &mut Vec<Span>) {
    let first_space = if is_script { 0 } else { skip(text, 0, |byte| !is_space(byte)) };
    let scanner = Scanner { text, first_space, is_script };
    let mut at = 0;
    let mut earlier = [0..0, 0..0];
    while let Some(name) = scan::next_run(text, at, is_name_byte) {
        at = name.end;
        if let Some(value) = sql::secret_after(text, &name).or_else(|| bearer(text, &name)) {
            at = value.end;
            found.extend((!is_harmless(&text[value.clone()], Secrecy::Sure)).then_some(value));
        } else if let Some(assignment) = scanner.assignment(name.clone())
            && let Some(secrecy) = scanner.secrecy(&assignment, &earlier)
        {
            // No byte of a value is read again, which keeps the time linear.
            let value = scanner.value(&assignment);
            at = at.max(value.end);
            found.extend((!is_harmless(&text[value.clone()], secrecy)).then_some(value));
        }
        earlier = [name, earlier[0].clone()];
    }
}

/// Returns the token after `name`, if that is the word `Bearer`.
fn bearer(text: &[u8], name: &Span) -> Option<Span> {
    text[name.clone()].eq_ignore_ascii_case(b"bearer").then_some(())?;
    let start = skip(text, name.end, is_blank);
    let end = skip(text, start, |byte| !is_space(byte) && !is_quote(byte));
    (start > name.end && !matches!(text.get(start), Some(b'=' | b':')))
        .then(|| trimmed(text, start..end))
}

impl Scanner<'_> {
    fn byte_before(&self, at: usize) -> Option<u8> {
        at.checked_sub(1).map(|before| self.text[before])
    }

    /// Returns the assignment that begins with `name`, if a link follows it.
    fn assignment(&self, name: Span) -> Option<Assignment> {
        let text = self.text;
        let before = self.byte_before(name.start);
        let closed = after_quote(text, name.end).filter(|_| before.is_some_and(is_quote));
        let end = skip(text, closed.unwrap_or(name.end), |byte| byte == b']');
        let at = skip(text, end, is_space);
        let string_at = |at| {
            let at = skip(text, at, is_space);
            after_quote(text, at).is_some()
                || matches!(text[at..], [b'E' | b'N' | b'$', b'\'', ..] | [b'$', b'$', ..])
        };
        let (link, rest) = match text[at..] {
            [b':', b':', ..] => return None,
            [b'=', b'>', ..] if string_at(at + 2) => (Link::String, at + 2),
            // Go writes `DIRECTORY=>PACKAGE`.
            [b'=', b'>', ..] if before == Some(b'/') => return None,
            [b':' | b'=' | b'?' | b'+', b'=', ..] => (Link::Equals, at + 2),
            [b'=', ..] => (Link::Equals, at + 1),
            [b'%', b'3', b'D' | b'd', ..] => (Link::Equals, at + 3),
            // This ends a path, as in `-v /etc/passwd:/etc/passwd`.
            [b':', ..] if before == Some(b'/') && name.start > 1 => return None,
            [b':', ..] => {
                // CMake writes `-DNAME:TYPE=VALUE`.
                let typed = skip(text, at + 1, |byte| byte.is_ascii_uppercase());
                if text[name.clone()].starts_with(b"-D") && text.get(typed) == Some(&b'=') {
                    (Link::Equals, typed + 1)
                } else {
                    (Link::Colon, at + 1)
                }
            }
            [b'>', ..] if before == Some(b'<') => (Link::Element, at + 1),
            [b'(', ..] if string_at(at + 1) => (Link::String, at + 1),
            _ if at > name.end && closed.is_none() && string_at(at) => (Link::String, at),
            _ => return None,
        };
        Some(Assignment { name, is_quoted: closed.is_some(), link, rest })
    }

    /// Returns how surely the assigned value is a secret. For a name that ends in `value`, the
    /// `earlier` names nearby count too.
    fn secrecy(&self, assignment: &Assignment, earlier: &[Span]) -> Option<Secrecy> {
        let name = &self.text[assignment.name.clone()];
        if name[name.len().saturating_sub(5)..].eq_ignore_ascii_case(b"value") {
            let near = earlier.iter().filter(|it| it.end + MAX_PAIR_GAP > assignment.name.start);
            let paired = near.filter_map(|it| secrecy(&self.text[it.clone()])).max();
            return secrecy(name).or(paired.filter(|&it| it == Secrecy::Sure));
        }
        secrecy(name).filter(|&it| assignment.link != Link::String || it == Secrecy::Sure)
    }

    /// Returns the span of the assigned value, which is empty if there is none.
    fn value(&self, assignment: &Assignment) -> Span {
        let (text, &Assignment { ref name, is_quoted, link, rest }) = (self.text, assignment);
        // In JSON and SQL, a value can be on a later line.
        let spans_lines = is_quoted || link == Link::String;
        let start = skip(text, rest, if spans_lines { is_space } else { is_blank });
        // The byte before the name shows what encloses the assignment, such as a query string or a
        // JSON object.
        let opener = self.byte_before(skip_back(text, name.start, is_blank)).unwrap_or(b' ');
        let in_quotes = self.byte_before(name.start).filter(|&it| is_quote(it) && !is_quoted);
        let is_listed = b"?&;,({[".contains(&opener) || is_quote(opener);
        let is_tight = !is_blank(text[name.end]);
        let is_argument = name.start < self.first_space && !is_listed && is_tight;
        match (link, text.get(start)) {
            (Link::Element, _) => rest..scan::until(text, rest, b"</"),
            (Link::Equals, _) if is_argument => rest..text.len(),
            (Link::Colon, _) if is_argument && start == rest => {
                after_scheme(text, rest)..text.len()
            }
            (_, Some(&first)) if Some(first) == in_quotes => start..start,
            _ if let Some(string) = scan::string(text, start) => string,
            (_, Some(b'{' | b'[')) => start..after_brackets(text, start),
            (Link::Colon, Some(b'|' | b'>' | b'\n')) => start..after_block(text, name.start, start),
            (Link::Colon, _) if is_quoted => {
                start..skip(text, start, |byte| !b",}]\n".contains(&byte))
            }
            (Link::Colon, _) if start > rest || in_quotes.is_some() => {
                let is_flow = matches!(opener, b'{' | b',');
                let ends = |byte| Some(byte) == in_quotes || (is_flow && b",}".contains(&byte));
                let end = skip(text, start, |byte| byte != b'\n' && !ends(byte));
                after_scheme(text, start).min(end)..skip_back(text, end, |byte| byte == b'\\')
            }
            // A shell gives the variable of `NAME= command` no value.
            _ if start > rest && is_tight && !is_quoted => start..start,
            _ => self.bare_value(name, opener, start),
        }
    }

    /// Returns a value without quotes. It ends at a space, or at the next item of the list that
    /// `opener` shows it to be in.
    fn bare_value(&self, name: &Span, opener: u8, start: usize) -> Span {
        let text = self.text;
        let separator = if opener == b'?' { b'&' } else { opener };
        let in_list = b"&;,".contains(&separator);
        let has_spaces =
            in_list && (name.start < self.first_space || (separator == b';' && !self.is_script));
        let begins_item = |at| {
            let key_end = skip(text, at, |byte| is_name_byte(byte) || byte == b' ');
            key_end > at && text.get(key_end) == Some(&b'=')
        };
        for at in start..text.len() {
            if in_list && text[at] == separator && begins_item(at + 1) {
                return start..at;
            }
            if is_space(text[at]) && !has_spaces && text[at - 1] != b'\\' {
                return trimmed(text, start..at);
            }
        }
        trimmed(text, start..text.len())
    }
}

/// Skips the scheme of an `Authorization` header, so that it stays readable.
fn after_scheme(text: &[u8], start: usize) -> usize {
    let end = skip(text, start, |byte| byte.is_ascii_alphabetic());
    let is_scheme = ["bearer", "basic", "token", "digest", "negotiate"]
        .iter()
        .any(|scheme| text[start..end].eq_ignore_ascii_case(scheme.as_bytes()));
    if is_scheme && text.get(end) == Some(&b' ') { end + 1 } else { start }
}

fn after_brackets(text: &[u8], start: usize) -> usize {
    let mut depth = 0_usize;
    let mut at = start;
    while at < text.len() {
        match text[at] {
            b'{' | b'[' => depth += 1,
            // Any text directly after the bracket belongs to a password that merely began with a
            // bracket.
            b'}' | b']' if depth == 1 => {
                return skip(text, at + 1, |byte| !is_space(byte) && !b",;&}]\"'".contains(&byte));
            }
            b'}' | b']' => depth -= 1,
            b'"' => at = scan::string(text, at).map_or(at, |string| string.end),
            _ => {}
        }
        at += 1;
    }
    text.len()
}

/// Returns the end of a YAML block, which consists of the lines that are indented further than its
/// key.
fn after_block(text: &[u8], key: usize, start: usize) -> usize {
    let indent = key - skip_back(text, key, is_blank);
    let mut end = skip(text, start, |byte| byte != b'\n');
    while end < text.len() && skip(text, end + 1, is_blank) - (end + 1) > indent {
        end = skip(text, end + 1, |byte| byte != b'\n');
    }
    end
}
