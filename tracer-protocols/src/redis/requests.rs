//! The client's commands.

use tracer_format::schema::{Name, Protocol};

use super::Call;
use super::commands::{Command, Kind, MAX_WORD};
use super::resp::{Item, Reader, count};
use crate::queue::Queue;
use crate::reporter::Reporter;
use crate::session::{Next, Stop};
use crate::wire::{Input, upper};
use crate::{Names, Naming};

/// What `CLIENT REPLY` has asked for.
#[derive(Clone, Copy, Default, PartialEq)]
enum Replies {
    #[default]
    On,
    Off,
    /// So many commands get no answer, counting the current one.
    Skipped(u8),
}

#[derive(Default)]
pub struct Calls {
    pub reader: Reader,
    /// How many words of the current command have been read, and how many are left.
    words: u64,
    words_left: u64,
    kind: Kind,
    /// The command's name, while another of its words may change that.
    name: Option<Name>,
    replies: Replies,
    /// The latest command was a line and not an array.
    pub is_inline: bool,
}

impl Calls {
    pub fn restart(&mut self) {
        *self = Self { replies: self.replies, is_inline: self.is_inline, ..Self::default() };
    }

    /// Reads up to the end of a command.
    pub fn read(
        &mut self,
        input: &mut Input,
        open: &mut Queue<Call>,
        names: &mut Names,
        out: &mut Reporter,
    ) -> Result<(), Stop> {
        if self.words_left == 0 && self.reader.is_between() {
            match input.peek().ok_or(Stop::Hole)? {
                b'\r' | b'\n' | b' ' => {
                    input.skip(1);
                    return Ok(());
                }
                b'*' | b'A'..=b'Z' | b'a'..=b'z' => open.begin(input.at, Call::default(), out),
                _ => return Err(Stop::Garbage),
            }
            (self.words, self.kind) = (0, Kind::Plain);
            self.is_inline = input.peek() != Some(b'*');
        }
        let at = input.at;
        let is_whole = self.read_words(input, open, names, out);
        open.sent(input.at - at);
        if is_whole? { self.end(open, out) } else { Ok(()) }
    }

    fn read_words(
        &mut self,
        input: &mut Input,
        open: &mut Queue<Call>,
        names: &mut Names,
        out: &mut Reporter,
    ) -> Result<bool, Stop> {
        while !input.is_empty() {
            match self.reader.read(input)? {
                None => continue,
                Some(Item::Bulk(word)) => {
                    self.words_left -= 1;
                    self.word(&word, open, names, out);
                }
                Some(Item::Line(line)) => match (&*line, self.words_left) {
                    ([b'*', words @ ..], 0) => self.words_left = count(words)?,
                    ([b'$', length @ ..], 1..) => {
                        self.reader.expect_bulk(length, self.words == 0 || self.name.is_some())?;
                    }
                    (line, 0) => {
                        for word in line.split(|&byte| byte == b' ').filter(|it| !it.is_empty()) {
                            self.word(word, open, names, out);
                        }
                    }
                    _ => return Err(Stop::Garbage),
                },
            }
            if self.words_left == 0 {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn word(&mut self, word: &[u8], open: &mut Queue<Call>, names: &mut Names, out: &mut Reporter) {
        self.words += 1;
        if self.words > 1 && self.name.is_none() {
            return;
        }
        let mut buffer = [0; MAX_WORD];
        let capitals = upper(word, &mut buffer);
        let Command { name, kind } = match (self.name.take(), self.kind, capitals) {
            (None, _, []) => Command { name: names.fixed("(unknown command)"), kind: Kind::Plain },
            (None, ..) => names.redis.find(capitals, capitals == word),
            (Some(name), Kind::Container, _) => names.redis.find_within(&name, capitals),
            (Some(name), Kind::MayBlock, b"BLOCK") => Command { name, kind: Kind::Blocking },
            (Some(name), Kind::MayBlock, _) => {
                return self.name = (capitals != b"STREAMS").then_some(name);
            }
            (_, _, b"ON") => return self.replies = Replies::On,
            (_, _, b"OFF") => return self.replies = Replies::Off,
            (_, _, b"SKIP") if self.replies != Replies::Off => {
                return self.replies = Replies::Skipped(2);
            }
            _ => return,
        };
        self.kind = kind;
        if matches!(kind, Kind::Container | Kind::MayBlock | Kind::Reply) {
            self.name = Some(name.clone());
        }
        if let Some(request) = open.back_mut() {
            request.detail.kind = kind;
            let open_ended = kind == Kind::Blocking;
            out.name(request, Naming { open_ended, ..Naming::plain(Protocol::Redis, name) });
        }
    }

    fn end(&mut self, open: &mut Queue<Call>, out: &mut Reporter) -> Result<(), Stop> {
        self.name = None;
        if self.kind == Kind::Reset {
            self.replies = Replies::On;
        }
        let is_answered = self.words > 0
            && self.replies == Replies::On
            && !matches!(self.kind, Kind::Replication | Kind::Shutdown);
        self.replies = match self.replies {
            Replies::Skipped(1) => Replies::On,
            Replies::Skipped(count) => Replies::Skipped(count - 1),
            replies => replies,
        };
        if !is_answered {
            open.discard_newest(out);
        } else if let Some(request) = open.back_mut() {
            request.detail.channels = self.words - 1;
        }
        if self.kind == Kind::Replication { Err(Stop::Switch(Next::Silent)) } else { Ok(()) }
    }
}
