//! Splits SQL into tokens, and drops its comments.

use memchr::{memchr, memchr_iter, memmem};

use super::Dialect;

#[derive(Clone, Copy, PartialEq)]
pub enum Token<'a> {
    Word(&'a [u8]),
    /// An identifier, and the quote that was around it.
    Quoted(&'a [u8], u8),
    /// A literal or a parameter.
    Value,
    Symbol(u8),
    /// The rest is missing, or cannot be read safely. It is the last token.
    Cut,
}

#[derive(Clone)]
pub struct Lexer<'a> {
    rest: &'a [u8],
    dialect: Dialect,
    is_cut: bool,
    has_token: bool,
    /// It is reading the code in one of MySQL's `/*! */`.
    in_versioned: bool,
    /// Space or a comment came before the latest token.
    pub is_spaced: bool,
    /// There has been a literal or a comment.
    pub has_values: bool,
    /// How much was left after the quote that opened the first string.
    first_string: Option<usize>,
    /// A quote seems to be part of a value, as in `'O'Brien'`.
    is_misquoted: bool,
}

fn is_word_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'$' | 0x80..)
}

impl<'a> Lexer<'a> {
    pub fn new(rest: &'a [u8], dialect: Dialect, is_cut: bool) -> Self {
        let (has_token, in_versioned, is_spaced, has_values) = Default::default();
        let (first_string, is_misquoted) = (None, false);
        Self {
            rest,
            dialect,
            is_cut,
            has_token,
            in_versioned,
            is_spaced,
            has_values,
            first_string,
            is_misquoted,
        }
    }

    /// Reads to the end, and returns how much of the end cannot be trusted. Where a program has not
    /// escaped a quote, any word after the start of the first string may be part of a value.
    pub fn doubtful_end(&mut self) -> Option<usize> {
        self.for_each(drop);
        self.first_string.filter(|_| self.is_misquoted)
    }

    pub fn is_before_digit(&self) -> bool {
        matches!(self.rest, [b'0'..=b'9', ..] | [b'.', b'0'..=b'9', ..])
    }

    fn advance(&mut self, count: usize) -> &'a [u8] {
        let (taken, rest) = self.rest.split_at(count.min(self.rest.len()));
        self.rest = rest;
        taken
    }

    fn take_while(&mut self, test: impl Fn(u8) -> bool) -> &'a [u8] {
        self.advance(self.rest.iter().position(|&byte| !test(byte)).unwrap_or(usize::MAX))
    }

    /// Gives up on the rest, after a value that has no certain end.
    fn give_up(&mut self) -> Token<'a> {
        (self.rest, self.is_cut, self.has_values) = (&[], true, true);
        Token::Value
    }

    fn skip_space(&mut self) {
        let is_mysql = self.dialect == Dialect::Mysql;
        let before = self.rest.len();
        loop {
            match self.rest {
                [..=b' ', rest @ ..] => {
                    self.rest = rest;
                    continue;
                }
                [b'-', b'-', b'!'..=u8::MAX, ..] if is_mysql => break,
                [b'-', b'-', ..] => self.skip_line(),
                [b'#', ..] if is_mysql => self.skip_line(),
                // A dump's statements are wholly in such comments.
                [b'/', b'*', b'!', rest @ ..] if is_mysql && !self.has_token => {
                    (self.rest, self.in_versioned) = (rest, true);
                    self.take_while(|byte| byte.is_ascii_digit());
                }
                [b'*', b'/', rest @ ..] if self.in_versioned => {
                    (self.rest, self.in_versioned) = (rest, false);
                }
                [b'/', b'*', b'!' | b'+', ..] | [b'/', b'*', b'M', b'!', ..] if is_mysql => {
                    self.skip_code();
                }
                [b'/', b'*', ..] => self.skip_comment(),
                _ => break,
            }
            self.has_values = true;
        }
        self.is_spaced = self.rest.len() < before;
    }

    fn skip_line(&mut self) {
        let is_postgres = self.dialect == Dialect::Postgres;
        self.take_while(|byte| byte != b'\n' && !(is_postgres && byte == b'\r'));
    }

    fn skip_comment(&mut self) {
        let mut depth = 0;
        while !self.rest.is_empty() {
            match self.rest {
                [b'/', b'*', ..] if depth == 0 || self.dialect == Dialect::Postgres => depth += 1,
                [b'*', b'/', ..] => depth -= 1,
                _ => {
                    self.advance(1);
                    continue;
                }
            }
            self.advance(2);
            if depth == 0 {
                return;
            }
        }
    }

    /// Passes a comment that the server reads as code, so that a `*/` in a string does not end it.
    fn skip_code(&mut self) {
        let before = self.rest;
        self.skip_comment();
        let code = &before[..before.len() - self.rest.len()];
        let may_be_open = |quote| {
            memchr_iter(quote, code).count() % 2 == 1
                || memmem::find(code, &[b'\\', quote]).is_some()
        };
        if may_be_open(b'\'') || may_be_open(b'"') {
            self.give_up();
        }
    }

    /// Reads a string. Whether a backslash escapes a quote depends on the session's settings and
    /// character set, unless `has_escapes` says that it does.
    fn string(&mut self, quote: u8, has_escapes: bool) -> Token<'a> {
        self.has_values = true;
        self.advance(1);
        self.first_string.get_or_insert(self.rest.len());
        loop {
            let Some(end) = memchr(quote, self.rest) else {
                self.is_misquoted |= !self.is_cut;
                return self.give_up();
            };
            let text = &self.advance(end + 1)[..end];
            let backslashes = text.iter().rev().take_while(|&&byte| byte == b'\\').count();
            // In Shift JIS and GBK, a character can end in the byte of a backslash.
            let may_be_letter = backslashes > 0 && text[..end - backslashes].last() >= Some(&0x80);
            let is_escaped = backslashes % 2 == 1;
            if may_be_letter || (is_escaped && !has_escapes) {
                return self.give_up();
            }
            if !is_escaped {
                match self.rest {
                    [next, rest @ ..] if *next == quote => self.rest = rest,
                    rest => {
                        self.is_misquoted |= rest.first().is_some_and(|&it| is_word_byte(it));
                        return Token::Value;
                    }
                }
            }
        }
    }

    fn quoted(&mut self, quote: u8) -> Token<'a> {
        let Some(end) = memchr(quote, &self.rest[1..]) else { return self.give_up() };
        let word = &self.advance(end + 2)[1..=end];
        if word.iter().all(|&byte| is_word_byte(byte)) {
            return Token::Quoted(word, quote);
        }
        self.has_values = true;
        if word.ends_with(b"\\") { self.give_up() } else { Token::Value }
    }

    /// Reads a parameter, or a string between two tags such as `$body$`.
    fn dollar(&mut self) -> Token<'a> {
        if self.rest.get(1).is_some_and(u8::is_ascii_digit) {
            self.advance(1);
            self.take_while(|byte| byte.is_ascii_digit());
            return Token::Value;
        }
        let name = self.rest[1..].iter().take_while(|&&it| is_word_byte(it) && it != b'$').count();
        if self.rest.get(name + 1) != Some(&b'$') {
            return self.give_up();
        }
        let tag = self.advance(name + 2);
        let Some(end) = memmem::find(self.rest, tag) else { return self.give_up() };
        self.advance(end + tag.len());
        self.has_values = true;
        Token::Value
    }

    fn number(&mut self) -> Token<'a> {
        self.has_values = true;
        loop {
            let digits = self.take_while(|it| it.is_ascii_alphanumeric() || b"._".contains(&it));
            match (digits, self.rest) {
                ([.., b'e' | b'E'], [b'+' | b'-', b'0'..=b'9', ..]) => self.advance(1),
                _ => return Token::Value,
            };
        }
    }

    fn word(&mut self) -> Token<'a> {
        let word = self.take_while(is_word_byte);
        match (word, self.rest) {
            (_, []) if self.is_cut => {
                self.is_cut = false;
                Token::Cut
            }
            (b"E" | b"e", [b'\'', ..]) => self.string(b'\'', self.dialect == Dialect::Postgres),
            ([b'B' | b'b' | b'N' | b'n' | b'X' | b'x'] | [b'_', ..], [b'\'', ..]) => {
                self.string(b'\'', false)
            }
            (b"U" | b"u", [b'&', b'\'', ..]) => {
                self.advance(1);
                self.string(b'\'', false)
            }
            (_, rest) => {
                self.is_misquoted |= self.first_string.is_some() && rest.starts_with(b"'");
                Token::Word(word)
            }
        }
    }
}

impl<'a> Iterator for Lexer<'a> {
    type Item = Token<'a>;

    #[inline]
    fn next(&mut self) -> Option<Token<'a>> {
        self.skip_space();
        let Some(&first) = self.rest.first() else {
            return std::mem::take(&mut self.is_cut).then_some(Token::Cut);
        };
        self.has_token = true;
        let is_mysql = self.dialect == Dialect::Mysql;
        Some(match first {
            b'a'..=b'z' | b'A'..=b'Z' | b'_' | 0x80.. => self.word(),
            _ if self.is_before_digit() => self.number(),
            b'\'' => self.string(first, false),
            b'"' if is_mysql => self.string(first, false),
            b'"' | b'`' => self.quoted(first),
            b'$' => self.dollar(),
            // Half of what would open a comment.
            b'/' | b'-' if self.is_cut && self.rest.len() == 1 => {
                (self.rest, self.is_cut) = (&[], false);
                Token::Cut
            }
            _ => {
                self.advance(1);
                if matches!(first, b'?' | 0x7f) { Token::Value } else { Token::Symbol(first) }
            }
        })
    }
}
