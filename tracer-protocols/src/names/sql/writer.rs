//! Writes a statement's tokens, with a `?` for each value and one item for each list.

use super::ELLIPSIS;
use super::keywords::{self, Mode};
use super::lexer::{Lexer, Token};

const MAX_DEPTH: usize = 8;
/// Names of functions and types that look numbered.
const TERMS: [&str; 5] = ["sha224", "sha256", "sha384", "sha512", "utf8mb4"];

/// Where the last two items between a pair of brackets begin.
#[derive(Clone, Copy, Default)]
struct List {
    previous: usize,
    current: usize,
}

struct Writer<'a> {
    out: &'a mut Vec<u8>,
    /// `None` before a statement's verb.
    mode: Option<Mode>,
    lists: [List; MAX_DEPTH],
    depth: usize,
    /// The depth at which rows follow `VALUES`.
    rows_at: Option<usize>,
}

pub fn write(lexer: &mut Lexer, out: &mut Vec<u8>) {
    let mut writer = Writer { out, mode: None, lists: Default::default(), depth: 0, rows_at: None };
    let mut previous = Token::Symbol(b';');
    let is_whole = loop {
        let Some(token) = lexer.next() else { break true };
        if !writer.token(token, previous, lexer) {
            break false;
        }
        previous = token;
    };
    while out.pop_if(|byte| matches!(byte, b' ' | b';' | b',')).is_some() {}
    let ending = match (out.iter().all(|&byte| byte == b'('), is_whole) {
        (false, true) => "",
        (false, false) => ELLIPSIS,
        (true, _) => {
            out.clear();
            if is_whole { "(empty statement)" } else { "(unknown statement)" }
        }
    };
    out.extend_from_slice(ending.as_bytes());
}

impl Writer<'_> {
    /// Returns whether to go on.
    fn token(&mut self, token: Token, previous: Token, lexer: &mut Lexer) -> bool {
        let is_tight = matches!(token, Token::Symbol(b',' | b')' | b']' | b';'));
        if lexer.is_spaced
            && !is_tight
            && !matches!(self.out.last(), None | Some(b' ' | b'(' | b'['))
        {
            self.out.push(b' ');
        }
        let Some(mode) = self.mode else { return self.verb(token) };
        match token {
            Token::Cut => return false,
            Token::Value => self.value(),
            Token::Word(word) => self.word(word, mode),
            Token::Quoted(..) if mode.hides_words() => self.value(),
            Token::Quoted(word, quote) => {
                self.out.push(quote);
                self.identifier(word);
                self.out.push(quote);
            }
            Token::Symbol(b'-' | b'+') if lexer.is_before_digit() && precedes_value(previous) => {}
            Token::Symbol(b',') => return self.comma(lexer),
            Token::Symbol(symbol) => self.symbol(symbol),
        }
        true
    }

    /// Text that does not begin as a statement does could be anything, even a pasted password.
    fn verb(&mut self, token: Token) -> bool {
        match token {
            Token::Symbol(b';') => {}
            Token::Symbol(b'(') => self.symbol(b'('),
            Token::Word(word) => {
                self.mode = keywords::verb(word);
                self.out.extend_from_slice(if self.mode.is_some() { word } else { b"" });
                self.note_word(word);
                return self.mode.is_some();
            }
            _ => return false,
        }
        true
    }

    fn value(&mut self) {
        if self.out.last() != Some(&b'?') {
            self.out.push(b'?');
        }
    }

    fn word(&mut self, word: &[u8], mode: Mode) {
        match mode.hides_words() && !keywords::is_keyword(word) {
            true => self.value(),
            false => self.identifier(word),
        }
        self.mode = Some(mode.after(word));
        self.note_word(word);
    }

    fn note_word(&mut self, word: &[u8]) {
        if word.eq_ignore_ascii_case(b"VALUES") {
            self.rows_at = Some(self.depth);
        } else if self.rows_at.is_some_and(|depth| self.depth <= depth) {
            self.rows_at = None;
        }
    }

    /// Writes a name without the numbers that multiply it, as in `events_2024_01` or `tmp8f3a21`.
    fn identifier(&mut self, word: &[u8]) {
        if word.iter().all(|&byte| matches!(byte, b'A'..=b'z')) {
            return self.out.extend_from_slice(word);
        }
        let is_letter = |letter: char| letter.is_ascii() || letter.is_alphabetic();
        if !str::from_utf8(word).is_ok_and(|word| word.chars().all(is_letter)) {
            return self.value();
        }
        for (index, part) in word.split(|&byte| byte == b'_').enumerate() {
            self.out.extend((index > 0).then_some(b'_'));
            let digits = part.iter().filter(|byte| byte.is_ascii_digit()).count();
            let letters = part.iter().take_while(|byte| !byte.is_ascii_digit()).count();
            let is_term = || TERMS.iter().any(|term| term.as_bytes().eq_ignore_ascii_case(part));
            let is_hex = part.iter().all(u8::is_ascii_hexdigit);
            let is_numbered =
                digits >= 3 || (digits == 2 && (letters == 0 || part.len() >= 6 && is_hex));
            if !is_numbered || is_term() {
                self.out.extend_from_slice(part);
                continue;
            }
            if letters + digits == part.len() && !is_hex {
                self.out.extend_from_slice(&part[..letters]);
            }
            self.out.push(b'?');
        }
    }

    fn symbol(&mut self, symbol: u8) {
        match symbol {
            b'(' | b'[' => {
                let start = self.out.len() + 1;
                if let Some(list) = self.lists.get_mut(self.depth) {
                    *list = List { previous: start, current: start };
                }
                self.depth += 1;
            }
            b')' | b']' => {
                self.end_item();
                self.depth = self.depth.saturating_sub(1);
            }
            b'=' if self.mode == Some(Mode::Setting) => self.mode = Some(Mode::Values),
            b';' => (self.mode, self.depth, self.rows_at) = (None, 0, None),
            _ => {}
        }
        self.out.push(symbol);
        self.out.extend((symbol == b';').then_some(b' '));
    }

    fn comma(&mut self, lexer: &mut Lexer) -> bool {
        if self.rows_at == Some(self.depth) && lexer.clone().next() == Some(Token::Symbol(b'(')) {
            return skip_row(lexer);
        }
        self.end_item();
        self.out.extend_from_slice(b", ");
        if let Some(list) = self.lists.get_mut(self.depth.wrapping_sub(1)) {
            *list = List { previous: list.current, current: self.out.len() };
        }
        true
    }

    /// Drops an item that has a value and repeats the one before it.
    fn end_item(&mut self) {
        let Some(list) = self.lists.get_mut(self.depth.wrapping_sub(1)) else { return };
        let end = list.current.saturating_sub(2);
        if let Some(item) = self.out.get(list.current..)
            && self.out.get(list.previous..end) == Some(item)
            && item.contains(&b'?')
        {
            self.out.truncate(end);
            list.current = list.previous;
        }
    }
}

fn precedes_value(token: Token) -> bool {
    match token {
        Token::Symbol(symbol) => !matches!(symbol, b')' | b']'),
        Token::Word(word) => keywords::precedes_value(word),
        _ => false,
    }
}

/// Passes one row in its parentheses, and returns whether it was whole.
fn skip_row(lexer: &mut Lexer) -> bool {
    let mut depth = 0;
    lexer.any(|token| {
        depth += i32::from(token == Token::Symbol(b'(')) - i32::from(token == Token::Symbol(b')'));
        depth == 0
    })
}
