//! Splits a script into commands and words, and remembers where each byte of a word came from.
//!
//! It accepts any text, and also splits the items of JSON, such as `["mysql", "-pX"]`.

use super::scan::{Span, is_quote, is_space, skip};

#[derive(Default)]
pub(crate) struct Command {
    pub words: Vec<Word>,
    /// Whether the command's output is the next command's input.
    pub is_piped: bool,
}

/// A word of a command, without its quotes and escapes.
#[derive(Default)]
pub(crate) struct Word {
    pub text: Vec<u8>,
    origins: Vec<Origin>,
}

/// Where one byte of a word is in the script, and how it is quoted there.
#[derive(Clone, Copy)]
struct Origin {
    at: usize,
    is_escaped: bool,
    quote: Option<u8>,
}

impl Word {
    /// Returns the part of the script that spells `span` of this word. It holds both quotes of a
    /// pair, or neither.
    pub(crate) fn source(&self, span: &Span, script: &[u8]) -> Option<Span> {
        let origins = self.origins.get(span.clone())?;
        let first = origins.first()?;
        let last = origins.last()?;
        let (mut start, mut end) = (first.at - usize::from(first.is_escaped), last.at + 1);
        if first.quote != last.quote {
            start -= usize::from(first.quote.is_some_and(|quote| script[start - 1] == quote));
            end += usize::from(last.quote.is_some() && script.get(end).copied() == last.quote);
        }
        Some(start..end)
    }
}

#[derive(Default)]
struct Splitter {
    commands: Vec<Command>,
    words: Vec<Word>,
    /// The word that is being read, or `None` between words.
    word: Option<Word>,
    quote: Option<u8>,
    json_depth: usize,
}

impl Splitter {
    fn push(&mut self, script: &[u8], at: usize, is_escaped: bool) {
        let word = self.word.get_or_insert_default();
        word.text.push(script[at]);
        word.origins.push(Origin { at, is_escaped, quote: self.quote });
    }

    fn end_word(&mut self) {
        self.words.extend(self.word.take());
    }

    fn end_command(&mut self, is_piped: bool) {
        self.end_word();
        if !self.words.is_empty() {
            self.commands.push(Command { words: std::mem::take(&mut self.words), is_piped });
        }
    }
}

pub(crate) fn split(script: &[u8]) -> Vec<Command> {
    let mut splitter = Splitter::default();
    let mut at = 0;
    while at < script.len() {
        let next = script.get(at + 1).copied();
        match (splitter.quote, script[at]) {
            (Some(quote), byte) if byte == quote => splitter.quote = None,
            (None | Some(b'"'), b'\\') if next == Some(b'\n') => at += 1,
            (quote @ (None | Some(b'"')), b'\\')
                if next.is_some_and(|next| quote.is_none() || b"\"\\$`".contains(&next)) =>
            {
                at += 1;
                splitter.push(script, at, true);
            }
            (Some(_), _) => splitter.push(script, at, false),
            (None, quote @ (b'"' | b'\'')) => {
                splitter.word.get_or_insert_default();
                splitter.quote = Some(quote);
            }
            // This `&` belongs to a redirection such as `2>&1` or `&>file`.
            (None, b'&') if next == Some(b'>') || script[..at].ends_with(b">") => {
                splitter.push(script, at, false);
            }
            (None, b'|') => splitter.end_command(next != Some(b'|')),
            (None, b'\n' | b';' | b'&' | b'(' | b')' | b'`') => splitter.end_command(false),
            (None, b'<') if next == Some(b'<') => {
                splitter.end_word();
                let end = skip(script, at, |byte| byte == b'<');
                (at..end).for_each(|at| splitter.push(script, at, false));
                splitter.end_word();
                at = end - 1;
            }
            (None, b'[' | b'{') if splitter.json_depth > 0 || next.is_some_and(is_quote) => {
                splitter.end_word();
                splitter.json_depth += 1;
            }
            (None, byte @ (b',' | b']' | b'}')) if splitter.json_depth > 0 => {
                splitter.end_word();
                splitter.json_depth -= usize::from(byte != b',');
            }
            (None, byte) if is_space(byte) => splitter.end_word(),
            (None, _) => splitter.push(script, at, false),
        }
        at += 1;
    }
    splitter.end_command(false);
    splitter.commands
}
