//! Finds the strings that are secrets by their shape alone, such as API tokens and private keys.

use memchr::memmem;

use super::names::is_source_file;
use super::scan::{Span, is_quote, is_space, runs, skip, skip_back, until};

/// The prefixes with which well-known services begin their tokens.
const PREFIXES: &str = "eyJ AKIA ASIA AIza ya29. GOCSPX- ghp_ gho_ ghu_ ghs_ ghr_ github_pat_ glpat- \
    glrt- gldt- xoxa- xoxb- xoxc- xoxe- xoxp- xoxr- xoxs- xapp- sk- sk_live_ sk_test_ rk_live_ whsec_ \
    npm_ pypi-Ag hf_ hvs. hvb. dop_v1_ dckr_pat_ shpat_ glsa_ tskey- SG. AGE-SECRET-KEY-";
/// The rest of a URL after one of these is all that anyone needs to post there.
const WEBHOOKS: [&str; 3] = ["hooks.slack.com/services/", "/api/webhooks/", "api.telegram.org/bot"];
/// The prefixes with which `crypt` begins a password's hash.
const HASHES: [&str; 8] = ["$5$", "$6$", "$y$", "$2a$", "$2b$", "$2y$", "$apr1$", "$argon2"];

/// The minimum length of a token.
const MIN_TOKEN: usize = 20;
/// The minimum length of a token that is harder to recognize: one in a single case, or with slashes
/// that could be a path's.
const MIN_PLAIN_TOKEN: usize = 32;
/// The minimum length of what is left of a truncated token.
const MIN_TRUNCATED_TOKEN: usize = 6;

fn is_token_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-' | b'+' | b'/' | b'.')
}

pub(crate) fn find(text: &[u8], found: &mut Vec<Span>) {
    if text.len() < MIN_TOKEN {
        return;
    }
    private_keys(text, found);
    password_hashes(text, found);
    for run in runs(text, is_token_byte).filter(|run| run.len() >= MIN_TOKEN) {
        let start = after_escape(text, run.start);
        if names_build_id(&text[..start]) {
            continue;
        }
        let mut inside = Vec::new();
        in_run(&text[start..run.end], &mut inside);
        for span in inside {
            // Base64 ends with padding.
            let end = skip(text, start + span.end, |byte| byte == b'=');
            found.push(start + span.start..end);
        }
    }
}

/// Returns whether the text ends in the flag for one of Go's build ids, which look like tokens but
/// are not secret.
pub(crate) fn names_build_id(before: &[u8]) -> bool {
    before[..skip_back(before, before.len(), |byte| b" ='\"".contains(&byte))]
        .ends_with(b"-buildid")
}

/// Skips the rest of an escape sequence at `start`. The `n` of `\n` and the `xff` of `\xff` are not
/// part of the token after them.
fn after_escape(text: &[u8], start: usize) -> usize {
    match text[start.saturating_sub(1)..] {
        [b'\\', b'n' | b'r' | b't', ..] => start + 1,
        [b'\\', b'x', _, _, ..] => start + 3,
        _ => start,
    }
}

fn private_keys(text: &[u8], found: &mut Vec<Span>) {
    let mut at = 0;
    while let Some(dash) = memchr::memchr(b'-', &text[at..]).map(|dash| at + dash) {
        at = dash + 1;
        if text[dash..].starts_with(b"-----BEGIN ") {
            let label = dash + 11..skip(text, dash + 11, |byte| byte != b'-');
            if memmem::find(&text[label.clone()], b"PRIVATE").is_some() {
                let body = skip(text, label.end, |byte| byte == b'-');
                at = until(text, body, b"-----END ");
                found.push(body..at);
            }
        }
    }
}

fn password_hashes(text: &[u8], found: &mut Vec<Span>) {
    let mut at = 0;
    while let Some(dollar) = memchr::memchr(b'$', &text[at..]).map(|dollar| at + dollar) {
        at = dollar + 1;
        let is_in_name = text[..dollar].last().is_some_and(u8::is_ascii_alphanumeric);
        if !is_in_name && HASHES.iter().any(|hash| text[dollar..].starts_with(hash.as_bytes())) {
            at = skip(text, at, |byte| !is_space(byte) && !is_quote(byte) && byte != b':');
            found.extend((at - dollar >= MIN_TOKEN).then_some(dollar..at));
        }
    }
}

/// Finds the tokens in one run of the bytes that tokens consist of.
fn in_run(run: &[u8], found: &mut Vec<Span>) {
    if run.starts_with(b"//") {
        let hook = |hook: &str| Some(memmem::find(run, hook.as_bytes())? + hook.len()..run.len());
        found.extend(WEBHOOKS.into_iter().filter_map(hook));
    }
    for name in runs(run, |byte| byte != b'/').filter(|name| name.len() >= MIN_TOKEN) {
        found.extend(has_issuer_prefix(&run[name.clone()], MIN_TOKEN).then_some(name));
    }
    if is_base32(run) {
        return found.push(0..run.len());
    }
    // Text without capitals is left alone, since that is what hashes, commit ids, container ids and
    // the names in Nix's store look like.
    if !run.iter().any(u8::is_ascii_uppercase) || is_source_file(run) {
        return;
    }
    let slashes = run.iter().filter(|&&byte| byte == b'/').count();
    let is_base64 = run.len() >= MIN_PLAIN_TOKEN
        && slashes * 8 <= run.len()
        && !run.iter().any(|byte| matches!(byte, b'-' | b'_' | b'.'));
    if is_base64 && is_random(run) {
        return found.push(0..run.len());
    }
    found.extend(runs(run, |byte| byte != b'/' && byte != b'.').filter(|name| {
        let name = &run[name.clone()];
        let is_token = |part: &[u8]| part.len() >= MIN_TOKEN && is_random(part);
        let is_mangled = name.starts_with(b"_Z") || name.starts_with(b"_R");
        !is_mangled && (is_token(name) || name.split(|it| b"-_+".contains(it)).any(is_token))
    }));
}

/// Returns whether the run is letters of one case mixed with digits throughout, and is neither a
/// path nor a hexadecimal hash.
fn is_base32(run: &[u8]) -> bool {
    run.len() >= MIN_PLAIN_TOKEN
        && run.iter().all(u8::is_ascii_alphanumeric)
        && !(run.iter().any(u8::is_ascii_uppercase) && run.iter().any(u8::is_ascii_lowercase))
        && !run.strip_prefix(b"0x").unwrap_or(run).iter().all(u8::is_ascii_hexdigit)
        && runs(run, |byte| byte.is_ascii_digit()).count() >= 3
}

/// Returns whether `name` is a token that begins with one of the [`PREFIXES`].
fn has_issuer_prefix(name: &[u8], min_length: usize) -> bool {
    // The list is searched only if the name has the first letter of one of its prefixes.
    if name.len() < min_length || !b"eAGSygxsrwnphdt".contains(&name[0]) {
        return false;
    }
    let mut prefixes = PREFIXES.split(' ').map(str::as_bytes);
    let Some(rest) = prefixes.find_map(|prefix| name.strip_prefix(prefix)) else { return false };
    // A name that is made of words is no token, despite its prefix: `npm_config_registry`,
    // `sk-learn-examples-2024`.
    let is_word = |part: Span| {
        let part = &rest[part];
        part.len() < 8 || (part.len() < 16 && part.iter().all(u8::is_ascii_lowercase))
    };
    min_length < MIN_TOKEN || !runs(rest, |byte| byte.is_ascii_alphanumeric()).all(is_word)
}

/// Returns whether the text has both cases, changes between them often, and is not made of words.
fn is_random(text: &[u8]) -> bool {
    let count = |test: fn(&u8) -> bool| text.iter().filter(|byte| test(byte)).count();
    let upper = count(u8::is_ascii_uppercase);
    let lower = count(u8::is_ascii_lowercase);
    if upper.min(lower) * 12 < text.len() {
        return false;
    }
    let mut changes = 0;
    let mut in_words = 0;
    for run in runs(text, |byte| byte.is_ascii_alphanumeric()) {
        let mut at = run.start;
        while at < run.end {
            let end = syllable_end(text, at);
            changes += usize::from(at > run.start);
            in_words += if is_word(&text[at..end]) { end - at } else { 0 };
            at = end;
        }
    }
    changes * 7 >= text.len() * 2 && in_words * 2 < text.len()
}

/// Returns the end of the digits, the capitals or the word at `at`, splitting the text as a name in
/// camel case is split.
fn syllable_end(text: &[u8], at: usize) -> usize {
    let capitals = skip(text, at, |byte| byte.is_ascii_uppercase());
    let small = skip(text, capitals, |byte| byte.is_ascii_lowercase());
    match capitals - at {
        _ if small == at => skip(text, at, |byte| byte.is_ascii_digit()),
        2.. if small > capitals => capitals - 1,
        _ => small,
    }
}

fn is_word(letters: &[u8]) -> bool {
    let is_vowel = |byte: &u8| b"aeiouy".contains(&byte.to_ascii_lowercase());
    letters.len() >= 3
        && letters[1].is_ascii_lowercase()
        && letters.iter().filter(|byte| is_vowel(byte)).count() * 4 >= letters.len()
}

/// Returns what may be the beginning of a token, at the end of a truncated text.
pub(crate) fn truncated_token(text: &[u8]) -> Option<Span> {
    let name = text.rsplit(|&byte| byte == b'/' || !is_token_byte(byte)).next()?;
    let is_token = has_issuer_prefix(name, MIN_TRUNCATED_TOKEN)
        || (name.len() >= MIN_TRUNCATED_TOKEN && is_random(name));
    is_token.then_some(text.len() - name.len()..text.len())
}
