//! Finds the secrets of one command, where an argument can be secret because of those before it.
//!
//! A client's flags apply from wherever its name appears. So no list of wrappers is needed to see
//! through `sudo`, `ssh`, `docker exec` or an interpreter.

use super::clients::{self, Client, Operands, Part};
use super::names::{Secrecy, is_boolean_flag, is_harmless, is_name_byte, is_source_file, secrecy};
use super::scan::{Span, skip, skip_back};
use super::tokens::names_build_id;

/// The secrets of a command, each as the index of a word and a span in that word.
pub(crate) type Found = Vec<(usize, Span)>;

/// A client whose name has appeared in the command, so that later words may be its arguments.
struct NamedClient {
    client: &'static Client,
    /// The number of operands before the first secret one. It is `None` while no operand is
    /// expected to be secret.
    operands_to_skip: Option<usize>,
}

/// Finds the secrets in `words`. `find_in_word` adds those inside one word, and is told whether a
/// shell runs that word as a script.
pub(crate) fn find(words: &[&[u8]], find_in_word: impl Fn(&[u8], bool, &mut Vec<Span>)) -> Found {
    let mut found = Found::new();
    let mut inside = Vec::new();
    let mut named_clients = Vec::<NamedClient>::new();
    let mut in_shell = false;
    let mut in_compiler = false;
    for (index, &word) in words.iter().enumerate() {
        let previous = index.checked_sub(1).map_or(&b""[..], |before| words[before]);
        if !(names_build_id(previous) && word.iter().all(|&it| is_name_byte(it) || it == b'/')) {
            let is_script = in_shell && previous.starts_with(b"-") && previous.ends_with(b"c");
            find_in_word(word, is_script, &mut inside);
            found.extend(inside.drain(..).map(|span| (index, span)));
        }
        if is_named_by(previous, word) {
            found.push((index, 0..word.len()));
        }
        found.extend(password_of_user(previous, word).map(|span| (index, span)));
        named_clients.retain_mut(|named| named.scan_argument(words, index, &mut found));

        let Some(program) = program(word, index == 0) else { continue };
        // A compiler's `-o mysql` and `-I include/mysql` run no client.
        if !(in_compiler && previous.starts_with(b"-"))
            && let Some(client) = clients::named(program, index == 0)
            && !named_clients.iter().any(|named| std::ptr::eq(named.client, client))
        {
            let skip = if let Operands::From(skip) = client.operands { Some(skip) } else { None };
            named_clients.push(NamedClient { client, operands_to_skip: skip });
        }
        in_shell |= clients::is_shell(program);
        in_compiler |= clients::is_compiler(program);
    }
    found
}

/// Returns the name of the program that a word may stand for, without its directory, tag, extension
/// or version.
fn program(word: &[u8], is_first: bool) -> Option<&str> {
    let path = match memchr::memrchr(b'=', word) {
        // A script can be the value of a flag or a variable.
        Some(at) if is_first || word.starts_with(b"--entrypoint=") => &word[at + 1..],
        Some(_) => return None,
        None => word,
    };
    let name = &path[skip_back(path, path.len(), |byte| byte != b'/')..];
    let name = str::from_utf8(&name[..skip(name, 0, |byte| byte != b':')]).ok()?;
    let name = match name.rsplit_once('.') {
        Some((stem, "exe" | "sh" | "py" | "pl" | "rb" | "js" | "real" | "bin")) => stem,
        _ => name,
    };
    let name = name.trim_end_matches(|it: char| it.is_ascii_digit() || it == '.' || it == '-');
    (!path.starts_with(b"-") && !name.contains('.')).then_some(name)
}

/// Returns whether the previous word announces `value` as a secret, as in `--password x`, or in
/// `password: x` and `Bearer x` as separate words.
fn is_named_by(previous: &[u8], value: &[u8]) -> bool {
    if matches!(previous, b"Bearer" | b"AUTH" | b"requirepass" | b"masterauth") {
        return true;
    }
    if previous.eq_ignore_ascii_case(b"password") {
        return !value.starts_with(b"-") && !is_harmless(value, Secrecy::Likely);
    }
    if let Some(name) = previous.strip_suffix(b":") {
        let is_sure =
            name.iter().copied().all(is_name_byte) && secrecy(name) == Some(Secrecy::Sure);
        return is_sure
            && !matches!(value, b"Bearer" | b"Basic")
            && !is_harmless(value, Secrecy::Sure);
    }
    // The flag may begin the value of another, as in `OPTS=--password x`.
    let start = skip_back(previous, previous.len(), is_name_byte);
    let flag = &previous[start..];
    if !flag.starts_with(b"-") || (start > 0 && previous[start - 1] != b'=') {
        return false;
    }
    let Some(secrecy) = secrecy(flag).filter(|_| !is_boolean_flag(flag)) else { return false };
    // A compiler's `-lsecret` and `-DUSE_TOKEN` take no value.
    let is_long = flag.starts_with(b"--");
    let is_next_flag = match value {
        [b'-', _] | [b'-', b'-', b'a'..=b'z', ..] => true,
        [b'-', ..] => !is_long || secrecy == Secrecy::Likely,
        _ => false,
    };
    !(is_next_flag || is_harmless(value, secrecy) || (!is_long && is_source_file(value)))
}

/// Finds the password in `--user name:password`. That cannot always be told from
/// `--user name:group`, in which case the group is masked.
fn password_of_user(previous: &[u8], word: &[u8]) -> Option<Span> {
    let value =
        word.strip_prefix(b"--user=").or(matches!(previous, b"-u" | b"--user").then_some(word))?;
    let colon = memchr::memchr(b':', value)?;
    let user = &value[..colon];
    let rest = &value[colon + 1..];
    let is_group = user == rest || user.iter().all(u8::is_ascii_digit) || rest.starts_with(b"//");
    (!is_group).then(|| word.len() - rest.len()..word.len())
}

fn is_port_mapping(word: &[u8]) -> bool {
    word.contains(&b':') && word.iter().all(|byte| matches!(byte, b'0'..=b'9' | b':' | b'.'))
}

impl NamedClient {
    /// Scans the word at `index` as an argument of this client. Returns whether more of its
    /// arguments can follow.
    fn scan_argument(&mut self, words: &[&[u8]], index: usize, found: &mut Found) -> bool {
        let client = self.client;
        let word = words[index];
        let next = words.get(index + 1).copied().unwrap_or_default();
        let mut add = |index: usize, start: usize, part: Part| {
            let Some(value) = words.get(index).map(|word| &word[start..]) else { return };
            let secret = match part {
                Part::Optional | Part::All => Some(0),
                Part::After(separator) => memchr::memchr(separator, value).map(|at| at + 1),
            };
            // In `user:` there is no password, so the user's name is itself an API key.
            let secret = secret.map(|at| if at == value.len() { 0 } else { at });
            found.extend(secret.map(|at| (index, start + at..words[index].len())));
        };
        match client.flag(word) {
            Some((part, start)) if start < word.len() => add(index, start, part),
            Some((Part::Optional, _)) if next.starts_with(b"-") => {}
            // In `docker run --name mongo -p 80:80`, the flag is not that of the client.
            Some((part, _)) if word != b"-p" || !is_port_mapping(next) => add(index + 1, 0, part),
            _ => {}
        }
        if word.starts_with(b"-") {
            if client.operands == Operands::LastInBatch
                && !word.starts_with(b"--")
                && word.contains(&b'b')
            {
                add(words.len() - 1, 0, Part::All);
            }
            return true;
        }
        match &mut self.operands_to_skip {
            Some(0) => add(index, 0, Part::All),
            Some(left) => *left -= 1,
            None => self.operands_to_skip = client.operands_after(word),
        }
        match client.operands {
            Operands::Command => return matches!(words[index - 1], b"-p" | b"-P" | b"-f" | b"-d"),
            Operands::Logon if !matches!(word.first(), Some(b'/' | b'@' | b'.')) => {
                let end = memchr::memrchr(b'@', word).unwrap_or(word.len());
                found.extend(memchr::memchr(b'/', &word[..end]).map(|at| (index, at + 1..end)));
            }
            Operands::AfterShare if words[index - 1].starts_with(b"//") => add(index, 0, Part::All),
            Operands::Settings => {
                let name = &word[skip_back(word, word.len(), is_name_byte)..];
                let value = words.get(index + 1).filter(|value| !value.starts_with(b"--"));
                if let Some((secrecy, value)) = secrecy(name).zip(value)
                    && !word.contains(&b'=')
                    && !is_harmless(value, secrecy)
                {
                    add(index + 1, 0, Part::All);
                }
            }
            _ => {}
        }
        true
    }
}
