//! Names a statement by its text without its values.

mod keywords;
mod lexer;
mod writer;

use memchr::memmem;
use rustc_hash::FxHashMap;
use tracer_format::schema::Name;

use self::lexer::{Lexer, Token};
use super::{MAX_NAME, MAX_NAMES, OTHER};
use crate::wire::{Mismatch, Verdict, prefix, require};

/// How much of a statement is read. With its message's header, it fits in what is always copied of a
/// call, so both ends of a socket give it the same name.
pub const MAX_TEXT: usize = 3900;
/// The memory for texts that need not be read again.
const MAX_CACHED_BYTES: usize = 1 << 20;
const ELLIPSIS: &str = " …";

#[derive(Clone, Copy, PartialEq)]
pub enum Dialect {
    Postgres,
    Mysql,
}

pub struct Catalog {
    dialect: Dialect,
    /// The names of texts that have no literal or comment, and so are likely to come again.
    by_text: FxHashMap<Box<[u8]>, Name>,
    cached_bytes: usize,
    names: FxHashMap<Box<[u8]>, Name>,
    scratch: Vec<u8>,
}

impl Catalog {
    pub fn new(dialect: Dialect) -> Self {
        let (by_text, names) = Default::default();
        Self { dialect, by_text, cached_bytes: 0, names, scratch: Vec::new() }
    }

    /// Names a statement. `is_cut` says that the text is only its beginning.
    pub fn name(&mut self, text: &[u8], is_cut: bool) -> Name {
        let is_cut = is_cut || text.len() > MAX_TEXT;
        let text = prefix(text, MAX_TEXT);
        if !is_cut && let Some(name) = self.by_text.get(text) {
            return name.clone();
        }
        let mut lexer = Lexer::new(text, self.dialect, is_cut);
        self.scratch.clear();
        writer::write(&mut lexer, &mut self.scratch);
        if let Some(doubtful) = lexer.doubtful_end() {
            let start = &text[..text.len() - doubtful];
            self.scratch.clear();
            writer::write(&mut Lexer::new(start, self.dialect, true), &mut self.scratch);
        }
        let name = self.intern(0);
        if !is_cut && !lexer.has_values && self.cached_bytes < MAX_CACHED_BYTES {
            self.cached_bytes += text.len() + 64;
            self.by_text.insert(text.into(), name.clone());
        }
        name
    }

    /// Names what is done to a statement, as in `PREPARE SELECT ?`.
    pub fn prefixed(&mut self, verb: &str, statement: &str) -> Name {
        self.scratch.clear();
        for part in [verb, " ", statement] {
            self.scratch.extend_from_slice(part.as_bytes());
        }
        self.intern(verb.len())
    }

    /// Returns the shared name for the text in `scratch`, whose verb has at least that length.
    fn intern(&mut self, verb: usize) -> Name {
        shorten(&mut self.scratch);
        if let Some(name) = self.names.get(&self.scratch[..]) {
            return name.clone();
        }
        if self.names.len() >= MAX_NAMES {
            let is_letter = |byte: &&u8| byte.is_ascii_alphabetic() || **byte == b'_';
            self.scratch.truncate(self.scratch.iter().take_while(is_letter).count().max(verb));
            self.scratch.make_ascii_uppercase();
            self.scratch.extend((!self.scratch.is_empty()).then_some(b' '));
            self.scratch.extend_from_slice(OTHER.as_bytes());
            if let Some(name) = self.names.get(&self.scratch[..]) {
                return name.clone();
            }
        }
        let name = Name::from(String::from_utf8_lossy(&self.scratch));
        self.names.insert(self.scratch[..].into(), name.clone());
        name
    }
}

/// Cuts a long name. A list of columns gives way first, since what follows it says more.
fn shorten(name: &mut Vec<u8>) {
    const COLUMNS: usize = 60;
    if name.len() <= MAX_NAME {
        return;
    }
    let word_before = |name: &[u8], at: usize| {
        let is_start = |&at: &usize| name[at] & 0xc0 != 0x80;
        let space = memchr::memrchr(b' ', &name[..=at]).filter(|&space| space > at / 2);
        space.or((0..=at).rfind(is_start)).unwrap_or(0)
    };
    let from = [" FROM ", " from "].into_iter().filter_map(|it| memmem::find(name, it.as_bytes()));
    if let Some(from) = from.min().filter(|&from| from > COLUMNS + ELLIPSIS.len()) {
        name.splice(word_before(name, COLUMNS)..from, ELLIPSIS.bytes());
    }
    if name.len() > MAX_NAME {
        name.truncate(word_before(name, MAX_NAME - ELLIPSIS.len()));
        name.extend_from_slice(ELLIPSIS.as_bytes());
    }
}

/// Returns the trace id in a comment at either end of a statement, as sqlcommenter writes it.
pub fn trace_id(text: &[u8]) -> Option<[u8; 16]> {
    const KEY: &[u8] = b"traceparent='";
    let text = text.trim_ascii();
    let text = text.strip_suffix(b";").unwrap_or(text).trim_ascii_end();
    let in_comment =
        |comment: &[u8]| super::trace_id(&comment[memmem::find(comment, KEY)? + KEY.len()..]);
    let last = || in_comment(&text[memmem::rfind(text.strip_suffix(b"*/")?, b"/*")?..]);
    let first = || in_comment(&text[..memmem::find(text.strip_prefix(b"/*")?, b"*/")? + 2]);
    last().or_else(first)
}

/// Judges whether a statement begins with this text. `is_whole` says that no more of it will come.
pub fn is_statement(text: &[u8], dialect: Dialect, is_whole: bool) -> Verdict {
    const ENOUGH: usize = 32;
    let is_text = |byte: &u8| *byte >= b' ' || byte.is_ascii_whitespace();
    require(prefix(text, ENOUGH).iter().all(is_text))?;
    let mut lexer = Lexer::new(text, dialect, !is_whole);
    match lexer.find(|token| *token != Token::Symbol(b'(')) {
        Some(Token::Word(word)) => require(keywords::verb(word).is_some()),
        // A long comment comes first.
        None | Some(Token::Cut) if text.len() >= ENOUGH => {
            require(matches!(text.trim_ascii_start(), [b'/', b'*', ..] | [b'-', b'-', ..] | []))
        }
        Some(Token::Cut) => Err(Mismatch::TooShort),
        _ => Err(Mismatch::No),
    }
}
