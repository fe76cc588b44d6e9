//! Finds the secrets in command lines, and replaces each with `***`. `docs/privacy.md` has the rules.
//!
//! Every finder takes bytes and adds the spans that are secret, in one pass. A word that could be a
//! script is also split as a shell would split it, and its commands are searched in turn.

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
use std::ops::Range;

use serde::{Deserialize, Serialize};

pub const MASK: &str = "***";

/// A mask can change how the text around it reads, so masking is repeated until it settles.
const MAX_PASSES: usize = 6;

/// A shorter value is in too many words by chance to be masked wherever it stands.
const MIN_KNOWN_BYTES: usize = 4;

/// Bytes of a text.
type Span = Range<usize>;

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

/// Masks a command line, and says whether that changed it. `truncated` means that its end is missing.
///
/// Masking the result again changes nothing.
pub fn arguments(argv: &mut [String], truncated: bool) -> bool {
    settle(argv, truncated, &[], &mut |_| {})
}

/// Masks a command line, and returns the values that it held.
pub fn take_secrets(argv: &mut [String], truncated: bool) -> Vec<String> {
    let mut secrets = Vec::new();
    settle(argv, truncated, &[], &mut |secret| {
        if secret.len() >= MIN_KNOWN_BYTES {
            secrets.push(secret.to_owned());
        }
    });
    secrets
}

/// Masks a title, and in it the `known` secrets, whose ends no longer show once arguments are joined.
pub fn title(text: &mut String, truncated: bool, known: &[String]) {
    settle(std::slice::from_mut(text), truncated, known, &mut |_| {});
}

fn settle(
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

/// The text may end within one, and even within a character.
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
    let mut found = command::find(&words, 0);
    if let [title] = words[..] {
        found.extend(word::find_in_title(title).map(|span| (0, span)));
        found.extend(find_known(&argv[0], known).map(|span| (0, span)));
    }
    if let Some(last) = words.last().filter(|_| truncated) {
        found.extend(word::find_in_cut(last).map(|span| (words.len() - 1, span)));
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

/// The spans come in the order of their starts. Those that touch get one mask.
fn replace<'a>(word: &str, spans: impl Iterator<Item = &'a Span>) -> String {
    let (mut masked, mut done) = (String::with_capacity(word.len()), 0);
    for span in spans {
        let start = word.floor_char_boundary(span.start);
        if start > done || masked.is_empty() {
            masked.extend([&word[done..start], MASK]);
        }
        done = done.max(word.ceil_char_boundary(span.end));
    }
    masked + &word[done..]
}

/// Panics unless masking settles. A NUL ends each argument.
#[cfg(any(test, fuzzing))]
pub fn fuzz(bytes: &[u8]) {
    for truncated in [false, true] {
        let mut argv = Vec::from_iter(bytes.split(|&byte| byte == 0).map(crate::text::from_bytes));
        arguments(&mut argv, truncated);
        assert!(!arguments(&mut argv, truncated), "{argv:?}");
    }
}
