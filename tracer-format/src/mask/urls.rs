//! Finds the credentials before an `@`, in URLs and in connection strings without a scheme.

use memchr::{memchr, memmem, memrchr};

use super::scan::{Span, is_space, runs, skip, skip_back};

/// A user name of at least this length is treated as a token.
const MAX_USER: usize = 20;

pub(crate) fn find(text: &[u8], found: &mut Vec<Span>) {
    if memchr(b'@', text).is_none() {
        return;
    }
    for run in runs(text, |byte| !is_space(byte)) {
        let text = &text[..run.end];
        let mut schemes = memmem::find_iter(&text[run.start..], b"://").map(|at| run.start + at);
        let mut next = schemes.next();
        found.extend(without_scheme(&text[..next.unwrap_or(run.end)], run.start));
        while let Some(colon) = next {
            next = schemes.next();
            let is_web = text[..colon].ends_with(b"http") || text[..colon].ends_with(b"https");
            found.extend(in_url(&text[..next.unwrap_or(run.end)], colon + 3, is_web));
        }
    }
    // One argument can hold a password with spaces in it.
    if let Some(colon) = memmem::find(text, b"://")
        && !text[..colon].iter().copied().any(is_space)
    {
        found.extend(in_url(&text[..skip(text, colon + 3, |byte| byte != b'/')], colon + 3, false));
    }
}

/// Finds the credentials in a URL whose authority begins at `start`. People leave `@`, `/` and `#`
/// unescaped in passwords, so a password runs to the last `@`.
fn in_url(text: &[u8], start: usize, is_web: bool) -> Option<Span> {
    let last_at = start + memrchr(b'@', &text[start..])?;
    let colon = skip(text, start, |byte| !b":/[".contains(&byte));
    let port_end = skip(text, colon + 1, |byte| byte.is_ascii_digit());
    let is_port = port_end > colon + 1 && text.get(port_end) == Some(&b'/');
    if colon < last_at && text[colon] == b':' && !is_port {
        let is_token = colon - start >= MAX_USER || colon + 1 == last_at;
        return Some(if is_token { start } else { colon + 1 }..last_at);
    }
    // In an HTTP URL, a user name without a password is a token.
    let user = start..start + memrchr(b'@', &text[start..colon])?;
    (is_web || user.len() >= MAX_USER).then_some(user)
}

/// Finds the password in `user:password@host`, and in Oracle's `thin:user/password@host`.
fn without_scheme(text: &[u8], start: usize) -> Option<Span> {
    let at = start + memrchr(b'@', &text[start..])?;
    let before = &text[start..at];
    let host = &text[at + 1..];
    if let Some(driver) = memmem::find(before, b"jdbc:oracle:") {
        return Some(start + driver + memchr(b'/', &before[driver..])? + 1..at);
    }
    let colon = memchr(b':', before)?;
    let user = &before[skip_back(before, colon, |byte| !b"=\"'(,".contains(&byte))..colon];
    let password = &before[colon + 1..];
    let is_go_dsn = host.starts_with(b"tcp(") || host.starts_with(b"unix(");
    // Images, packages, paths, C++ names and JSON also contain a `:` and an `@`.
    let is_other = host.starts_with(b"sha256:")
        || matches!(user, b"" | b"mailto")
        || user.ends_with(b"npm")
        || user.contains(&b'/')
        || matches!(password.first(), Some(b':' | b'/' | b'"'))
        || !host
            .first()
            .is_some_and(|&byte| byte.is_ascii_alphanumeric() || b"/[(".contains(&byte));
    (is_go_dsn || !is_other).then_some(start + colon + 1..at)
}
