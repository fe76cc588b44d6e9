//! Decides which names of flags, variables and keys announce a secret, and which values are
//! harmless despite their name.

use super::scan::is_quote;

/// How surely a name announces a secret.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Secrecy {
    /// The name has other uses, as `key` and `PWD` do.
    Likely,
    Sure,
}

/// Only the end of a longer name is read.
const MAX_NAME: usize = 64;

const SURE_ENDINGS: &[&str] = &[
    "passphrase",
    "passcode",
    "secret",
    "token",
    "apikey",
    "secretkey",
    "accesskey",
    "credential",
    "authorization",
];
const LIKELY_ENDINGS: &[&str] = &[
    "pass",
    "pwd",
    "key",
    "auth",
    "cookie",
    "cookies",
    "secrets",
    "tokens",
    "credentials",
    "sessid",
    "sessionid",
];

pub(crate) fn is_name_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-' | b'.')
}

/// Returns how surely the name announces a secret, or `None` if it does not.
pub(crate) fn secrecy(name: &[u8]) -> Option<Secrecy> {
    let name = name.strip_prefix(b"-D").unwrap_or(name);
    let name = &name[name.len().saturating_sub(MAX_NAME)..];
    let mut buffer = [0; 2 * MAX_NAME];
    let mut parts = spelled_out(name, &mut buffer).rsplit(' ').filter(|part| !part.is_empty());
    let last = parts.next().filter(|last| !describes(last))?;
    let before = parts.clone().next().unwrap_or_default();
    match (before, last) {
        ("pass", "word" | "phrase") | ("api" | "secret" | "access", "key") => Some(Secrecy::Sure),
        ("public" | "pub" | "sort" | "cache" | "foreign" | "partition" | "routing", "key")
        | ("jobserver", "auth")
        | ("proxy", "pass")
        | ("max" | "min" | "num" | "new", "tokens") => None,
        (_, "session" | "sig" | "signature" | "pin" | "salt" | "hmac" | "community" | "keys") => {
            Some(Secrecy::Likely)
        }
        _ => of_part(last).or_else(|| {
            // A variable is often qualified at its end, as in `API_KEY_STAGING`.
            let is_variable = !name.iter().any(u8::is_ascii_lowercase);
            let mut earlier = parts.filter_map(of_part);
            earlier.any(|it| it == Secrecy::Sure || is_variable).then_some(Secrecy::Likely)
        }),
    }
}

/// Returns the name in lower case, with a space between its parts: `dbPassword_2` becomes
/// `db password`.
fn spelled_out<'a>(name: &[u8], buffer: &'a mut [u8; 2 * MAX_NAME]) -> &'a str {
    let mut length = 0;
    let mut previous = 0_u8;
    for &byte in name {
        if previous.is_ascii_lowercase() && byte.is_ascii_uppercase() {
            buffer[length] = b' ';
            length += 1;
        }
        buffer[length] = if byte.is_ascii_alphabetic() { byte.to_ascii_lowercase() } else { b' ' };
        (length, previous) = (length + 1, byte);
    }
    str::from_utf8(&buffer[..length]).unwrap_or_default()
}

fn of_part(part: &str) -> Option<Secrecy> {
    let ends = |endings: &[&str]| endings.iter().any(|ending| part.ends_with(ending));
    match part {
        "bypass" | "compass" | "askpass" | "getpass" | "multipass" | "lowpass" | "highpass"
        | "rpass" | "monkey" | "hotkey" | "pubkey" | "oldpwd" | "passwordless" => None,
        "pw" | "psk" | "otp" | "totp" | "jwt" | "bearer" | "cred" | "creds" | "passin"
        | "passout" | "pswd" | "bindpw" | "rootpw" | "pat" => Some(Secrecy::Likely),
        _ if ends(&["file", "path", "dir"]) => None,
        _ if ends(SURE_ENDINGS) || part.contains("passw") => Some(Secrecy::Sure),
        _ => ends(LIKELY_ENDINGS).then_some(Secrecy::Likely),
    }
}

/// Returns whether a name that ends in this part describes a secret and does not hold one, as
/// `password_file` does.
fn describes(part: &str) -> bool {
    const ABOUT: &str = " file files filename path dir directory stdin fd env name names type kind \
        url uri endpoint host port user username length len size bits count max min limit ttl \
        timeout expiry lifetime policy mode method format algorithm provider helper plugin prompt \
        command cmd sock socket store enabled required version library libraries libs cflags ";
    is_listed(ABOUT, part) || is_listed(SOURCES, part)
}

/// The extensions of the files that a build reads and writes.
const SOURCES: &str =
    " c h cc cpp cxx hpp s o a d lo la so rs rlib rmeta go java class jar py js ts ";
const OTHER_FILES: &str = " pem key crt cer der pub gpg jks json yaml yml toml conf cfg txt ";

/// Returns whether `word` is in `list`, which must have a space on both sides of each word.
fn is_listed(list: &str, word: &str) -> bool {
    let is_whole =
        |at: usize| list[..at].ends_with(' ') && list[at + word.len()..].starts_with(' ');
    !word.is_empty() && list.match_indices(word).any(|(at, _)| is_whole(at))
}

/// Returns whether a flag of this name takes no value, like `--no-password`.
pub(crate) fn is_boolean_flag(flag: &[u8]) -> bool {
    let mut parts = flag.split(|&byte| byte == b'-').filter(|part| !part.is_empty());
    let first = str::from_utf8(parts.next().unwrap_or_default()).unwrap_or_default();
    is_listed(" no ask skip prompt enable disable without show ", first)
}

fn is_path(value: &[u8]) -> bool {
    value.iter().all(|&byte| is_name_byte(byte) || b"/+~@".contains(&byte))
}

fn has_extension(value: &[u8], list: &str) -> bool {
    let extension = memchr::memrchr(b'.', value).map(|dot| str::from_utf8(&value[dot + 1..]));
    matches!(extension, Some(Ok(extension)) if is_listed(list, extension)) && is_path(value)
}

pub(crate) fn is_source_file(value: &[u8]) -> bool {
    has_extension(value, SOURCES)
}

/// Returns whether the value is plainly not a secret, whatever its name suggests.
pub(crate) fn is_harmless(value: &[u8], secrecy: Secrecy) -> bool {
    const BOOLEAN_VALUES: [&str; 10] =
        ["0", "1", "true", "false", "yes", "no", "on", "off", "null", "none"];
    let is_file = || is_source_file(value) || has_extension(value, OTHER_FILES);
    let is_rooted = ["/", "./", "../", "~/"].iter().any(|root| value.starts_with(root.as_bytes()));
    // One in 64 passwords in Base64 begins with a slash, so a single slash does not make a path.
    let is_one_name =
        matches!(value, [b'/', name @ ..] if !name.is_empty() && !name.contains(&b'/'));
    // A value of only quotes is a shell's quoting. The string inside is found after the script has
    // been split.
    value.iter().all(|&byte| is_quote(byte) || byte == b'\\')
        || BOOLEAN_VALUES.iter().any(|boolean| value.eq_ignore_ascii_case(boolean.as_bytes()))
        || match secrecy {
            Secrecy::Sure => is_rooted && is_file(),
            Secrecy::Likely => {
                (is_rooted && is_path(value) && !is_one_name)
                    || is_file()
                    || (value.len() <= 2 && value.iter().all(u8::is_ascii_digit))
            }
        }
}
