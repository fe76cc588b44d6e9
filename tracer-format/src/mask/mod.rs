//! Finds the secrets in command lines, and replaces each with `***`. `docs/privacy.md` has the
//! rules.
//!
//! Each *finder* takes bytes and adds the spans that are secret, in one pass. `command` finds the
//! arguments that are secret because of those before them. `word` searches inside one argument with
//! `assignments`, `urls` and `tokens`. An argument that could be a script is also split as a
//! `shell` would split it, and its commands are searched in turn. This folder knows nothing of
//! traces or processes.

mod assignments;
mod clients;
mod command;
mod names;
mod scan;
mod shell;
mod sql;
#[cfg(test)]
mod tests;
mod tokens;
mod urls;
mod word;

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

use self::scan::Span;

pub(crate) const MASK: &str = "***";

/// A mask can change how the text around it is parsed, so masking is repeated until nothing
/// changes. If this many passes are not enough, every argument is masked whole.
const MAX_PASSES: usize = 6;

/// A known secret is masked wherever it occurs only if it is this long. A shorter one occurs in too
/// many words by chance.
const MIN_KNOWN_BYTES: usize = 4;

/// How much of programs' arguments a trace holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Argv {
    /// With *** for passwords, tokens and keys
    #[default]
    Masked,
    /// As they are, secrets included
    Full,
    /// Leave them out
    None,
}

/// Masks a command line, and returns whether that changed it. `truncated` means that its end is
/// missing.
///
/// Masking the result again changes nothing.
pub fn arguments(argv: &mut [String], truncated: bool) -> bool {
    mask_until_stable(argv, truncated, &[], &mut |_| {})
}

/// Masks a command line, and returns the secrets that it held.
pub fn take_secrets(argv: &mut [String], truncated: bool) -> Vec<String> {
    let mut secrets = Vec::new();
    mask_until_stable(argv, truncated, &[], &mut |secret| {
        if secret.len() >= MIN_KNOWN_BYTES {
            secrets.push(secret.to_owned());
        }
    });
    secrets
}

/// Masks a process's title, including any of the `known` secrets. Those cannot be found otherwise,
/// since joining arguments with spaces hides where a secret ends.
pub fn title(text: &mut String, truncated: bool, known: &[String]) {
    mask_until_stable(std::slice::from_mut(text), truncated, known, &mut |_| {});
}

/// Masks `argv` until a pass changes nothing, and calls `note` with each secret. Returns whether
/// `argv` changed.
fn mask_until_stable(
    argv: &mut [String],
    truncated: bool,
    known: &[String],
    note: &mut dyn FnMut(&str),
) -> bool {
    for pass in 0..MAX_PASSES {
        if !mask_once(argv, truncated, known, note) {
            return pass > 0;
        }
    }
    argv.fill(MASK.into());
    true
}

/// Masks a command line that is one string, such as a process's title.
pub fn text(text: &str) -> Cow<'_, str> {
    let mut argv = [text.to_owned()];
    if arguments(&mut argv, false) { std::mem::take(&mut argv[0]).into() } else { text.into() }
}

/// Finds the known secrets in `text`. The text may end in the middle of a secret, and even of a
/// character.
fn find_known<'a>(text: &'a str, known: &'a [String]) -> impl Iterator<Item = Span> + 'a {
    let text = text.trim_end_matches(char::REPLACEMENT_CHARACTER).as_bytes();
    known.iter().flat_map(move |secret| {
        (0..text.len()).filter_map(move |start| {
            let span = start..text.len().min(start + secret.len());
            let is_it = secret.as_bytes().starts_with(&text[span.clone()]);
            (is_it && span.len() >= MIN_KNOWN_BYTES).then_some(span)
        })
    })
}

fn mask_once(
    argv: &mut [String],
    truncated: bool,
    known: &[String],
    note: &mut dyn FnMut(&str),
) -> bool {
    let words = Vec::from_iter(argv.iter().map(String::as_bytes));
    let mut found = word::find_in_command(&words, 0);
    if let [title] = words[..] {
        found.extend(word::find_in_title(title).map(|span| (0, span)));
        found.extend(find_known(&argv[0], known).map(|span| (0, span)));
    }
    if truncated && let Some(last) = words.last() {
        found.extend(word::find_in_truncated(last).map(|span| (words.len() - 1, span)));
    }
    found.retain(|(_, span)| !span.is_empty());
    found.sort_by_key(|(index, span)| (*index, span.start));
    let mut changed = false;
    for spans in found.chunk_by(|one, other| one.0 == other.0) {
        let word = &mut argv[spans[0].0];
        for (_, span) in spans {
            note(&word[word.floor_char_boundary(span.start)..word.ceil_char_boundary(span.end)]);
        }
        let masked = replace(word, spans.iter().map(|(_, span)| span));
        changed |= masked != *word;
        *word = masked;
    }
    changed
}

/// Replaces each span with a mask. The spans must be sorted by their starts, and those that touch
/// share one mask.
fn replace<'a>(word: &str, spans: impl Iterator<Item = &'a Span>) -> String {
    let mut masked = String::with_capacity(word.len());
    let mut done = 0;
    for span in spans {
        let start = word.floor_char_boundary(span.start);
        if start > done || masked.is_empty() {
            masked.extend([&word[done..start], MASK]);
        }
        done = done.max(word.ceil_char_boundary(span.end));
    }
    masked + &word[done..]
}

/// Panics if masking a second time changes anything. In `bytes`, a NUL ends each argument.
#[cfg(any(test, fuzzing))]
pub fn fuzz(bytes: &[u8]) {
    for truncated in [false, true] {
        let mut argv = Vec::from_iter(bytes.split(|&byte| byte == 0).map(crate::text::from_bytes));
        arguments(&mut argv, truncated);
        assert!(!arguments(&mut argv, truncated), "{argv:?}");
    }
}
