//! Finds the secrets inside one argument, which may be a whole script.

use super::clients::reads_secret;
use super::scan::{Span, is_quote, is_space, runs, skip_back};
use super::shell::{self, Command};
use super::{assignments, command, tokens, urls};

/// A script inside this many others is masked whole.
pub(crate) const MAX_NESTING: usize = 8;

/// Finds the secrets of a command, both within its arguments and between them. `depth` is the number
/// of scripts that enclose the command.
pub(crate) fn find_in_command(words: &[&[u8]], depth: usize) -> command::Found {
    command::find(words, |word, is_script, found| find(word, is_script, depth, found))
}

/// Finds the secrets inside one argument. `is_script` means that a shell is known to run it, so
/// that a space ends a value.
fn find(text: &[u8], is_script: bool, depth: usize, found: &mut Vec<Span>) {
    assignments::find(text, is_script, found);
    urls::find(text, found);
    tokens::find(text, found);
    if text.iter().any(|&byte| is_space(byte) || is_quote(byte)) {
        if depth < MAX_NESTING {
            find_in_script(text, depth + 1, found);
        } else {
            found.push(0..text.len());
        }
    }
}

fn find_in_script(script: &[u8], depth: usize, found: &mut Vec<Span>) {
    let commands = shell::split(script);
    let mut piped: Option<&Command> = None;
    for command in &commands {
        let words = Vec::from_iter(command.words.iter().map(|word| &word.text[..]));
        let secrets = find_in_command(&words, depth).into_iter();
        found.extend(secrets.filter_map(|(at, span)| command.words[at].source(&span, script)));
        let here = words.iter().position(|word| word.starts_with(b"<<"));
        if (piped.is_some() || here.is_some()) && reads_secret(&words) {
            let whole = |word: &shell::Word| word.source(&(0..word.text.len()), script);
            found.extend(piped.into_iter().flat_map(echoed).filter_map(whole));
            if let Some(at) = here
                && let Some(input) = command.words.get(at + 1).and_then(whole)
            {
                // The end of a here-document is not searched for, so the rest of the script is
                // masked.
                found.push(if words[at] == b"<<<" { input } else { input.start..script.len() });
            }
        }
        piped = command.is_piped.then_some(command);
    }
}

/// Returns the words that the command prints, if it is one like `echo` that prints its arguments.
fn echoed(command: &Command) -> impl Iterator<Item = &shell::Word> {
    let is_echo = |word: &shell::Word| {
        matches!(word.text.rsplit(|&byte| byte == b'/').next(), Some(b"echo" | b"printf" | b"yes"))
    };
    let arguments = command.words.iter().skip_while(move |word| !is_echo(word)).skip(1);
    arguments.filter(|word| !matches!(&word.text[..], b"-n" | b"-e" | b"%s" | b"%s\\n"))
}

/// Finds the secrets in a process's title. A title is arguments joined with spaces, so `;` and
/// quotes have no meaning in it.
pub(crate) fn find_in_title(title: &[u8]) -> impl Iterator<Item = Span> {
    let spans = Vec::from_iter(runs(title, |byte| !is_space(byte)));
    let words = Vec::from_iter(spans.iter().map(|span| &title[span.clone()]));
    let found = if words.len() > 1 { find_in_command(&words, 1) } else { Vec::new() };
    found
        .into_iter()
        .map(move |(at, span)| spans[at].start + span.start..spans[at].start + span.end)
}

/// Finds the text at the end of a truncated argument that the missing part might have shown to be a
/// secret.
pub(crate) fn find_in_truncated(text: &[u8]) -> impl Iterator<Item = Span> {
    let start = skip_back(text, text.len(), |byte| !is_space(byte));
    let scheme = memchr::memmem::rfind(&text[start..], b"://").map(|colon| start + colon + 3);
    let user = scheme.unwrap_or(start);
    // The `@` of `user:password@host` or `https://token@host` may have been next.
    let password = match text[user..].iter().position(|byte| b":/".contains(byte)) {
        Some(colon) if text[user + colon] == b':' => Some(user + colon + 1),
        Some(_) => None,
        None => scheme,
    };
    password.map(|start| start..text.len()).into_iter().chain(tokens::truncated_token(text))
}
