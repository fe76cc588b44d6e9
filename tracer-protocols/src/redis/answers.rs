//! The server's answers, and the pushes among them.

use tracer_format::schema::RequestEnded;

use super::Call;
use super::commands::Kind;
use super::resp::{Item, Reader, count};
use crate::Names;
use crate::queue::Queue;
use crate::reporter::{Reporter, Status};
use crate::session::Stop;
use crate::wire::Input;

/// What the value that is being read is.
#[derive(Clone, Copy, Default, PartialEq)]
enum Role {
    /// Its first line has not ended.
    #[default]
    Unread,
    Answer,
    /// It has the shape of a push, and its first element will tell.
    Undecided {
        is_push: bool,
    },
    /// It confirms that a channel was subscribed to or left.
    Confirmation {
        is_push: bool,
    },
    Push,
}

#[derive(Default)]
pub struct Answers {
    pub reader: Reader,
    role: Role,
    /// How many values are left, at all depths.
    values_left: u64,
    /// The bytes that no request has been given yet.
    uncounted: u64,
    /// In RESP2, a subscriber's messages look like answers.
    is_subscribed: bool,
}

impl Answers {
    pub fn restart(&mut self) {
        *self = Self { is_subscribed: self.is_subscribed, ..Self::default() };
    }

    /// Reads up to the end of a value.
    pub fn read(
        &mut self,
        input: &mut Input,
        open: &mut Queue<Call>,
        names: &mut Names,
        out: &mut Reporter,
    ) -> Result<(), Stop> {
        let at = input.at;
        let is_whole = self.read_items(input, open, names);
        self.uncounted += input.at - at;
        let is_answer = match self.role {
            Role::Confirmation { .. } => {
                open.front().is_some_and(|it| it.detail.kind == Kind::Subscription)
            }
            role => role == Role::Answer,
        };
        if is_answer {
            open.answered(std::mem::take(&mut self.uncounted), out);
        }
        if !is_whole? {
            return Ok(());
        }
        let role = std::mem::take(&mut self.role);
        self.uncounted = 0;
        match open.front_mut().filter(|_| is_answer) {
            Some(request) if role != Role::Answer && request.detail.channels > 1 => {
                request.detail.channels -= 1
            }
            Some(request) => {
                self.is_subscribed &= request.detail.kind != Kind::Reset;
                request.status = request.status.take().or_else(|| names.status("OK", false));
                open.end(0, RequestEnded::Response, out);
            }
            None if is_answer => out.ledger.pairing.note_stray(),
            None => {}
        }
        Ok(())
    }

    fn read_items(
        &mut self,
        input: &mut Input,
        open: &mut Queue<Call>,
        names: &mut Names,
    ) -> Result<bool, Stop> {
        while !input.is_empty() {
            match self.reader.read(input)? {
                None => continue,
                Some(Item::Line(line)) => {
                    if self.role == Role::Unread {
                        self.begin(&line, open, names);
                    }
                    self.line(&line)?;
                }
                Some(Item::Bulk(word)) => {
                    self.values_left -= 1;
                    self.decide(&word);
                }
            }
            if self.values_left == 0 {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn begin(&mut self, line: &[u8], open: &mut Queue<Call>, names: &mut Names) {
        let request = open.front_mut();
        // A subscriber from before the recording can send only these commands.
        let may_be_subscribed = self.is_subscribed
            || request.as_ref().is_none_or(|it| {
                matches!(it.detail.kind, Kind::Ping | Kind::Reset | Kind::Subscription)
            });
        self.values_left = 1;
        self.role = match line {
            [b'>', ..] => Role::Undecided { is_push: true },
            b"*3" | b"*4" if may_be_subscribed => Role::Undecided { is_push: false },
            // MONITOR reports each command with its time.
            [b'+', b'0'..=b'9', rest @ ..] if memchr::memmem::find(rest, b" [").is_some() => {
                Role::Push
            }
            _ => Role::Answer,
        };
        if let Some(request) = request.filter(|_| self.role == Role::Answer) {
            request.status = match line {
                [b'-', error @ ..] => error_status(error, names),
                [b'!', ..] => error_status(b"", names),
                _ => names.status("OK", false),
            };
        }
    }

    fn line(&mut self, line: &[u8]) -> Result<(), Stop> {
        let (kind, rest) = line.split_first().ok_or(Stop::Garbage)?;
        let more = match (kind, rest) {
            (b'$' | b'*', b"-1") | (b'+' | b'-' | b'_' | b',' | b'#' | b'(', _) => 0,
            (b'$' | b'=' | b'!', length) => {
                return self
                    .reader
                    .expect_bulk(length, matches!(self.role, Role::Undecided { .. }));
            }
            (b':', channels) => {
                if self.role == (Role::Confirmation { is_push: false }) {
                    self.is_subscribed = channels != b"0";
                }
                0
            }
            (b'*' | b'~' | b'>', elements) => count(elements)?,
            (b'%', pairs) => 2 * count(pairs)?,
            // Attributes come before the value that they describe.
            (b'|', pairs) => 2 * count(pairs)? + 1,
            _ => return Err(Stop::Garbage),
        };
        self.values_left = (self.values_left - 1).saturating_add(more);
        if more == 0 {
            self.decide(b"");
        }
        Ok(())
    }

    /// Takes note of an element that is no aggregate.
    fn decide(&mut self, word: &[u8]) {
        let Role::Undecided { is_push } = self.role else { return };
        self.role = match word {
            b"subscribe" | b"psubscribe" | b"ssubscribe" => Role::Confirmation { is_push },
            b"unsubscribe" | b"punsubscribe" | b"sunsubscribe" => Role::Confirmation { is_push },
            b"message" | b"pmessage" | b"smessage" => Role::Push,
            _ if is_push => Role::Push,
            _ => Role::Answer,
        };
    }
}

/// A script can make any text an error, so only a plain code is kept.
fn error_status(error: &[u8], names: &mut Names) -> Option<Status> {
    let code = error.split(|&byte| byte == b' ').next().unwrap_or(error);
    let is_plain = (2..=16).contains(&code.len()) && code.iter().all(u8::is_ascii_uppercase);
    names.error_status(if is_plain { code } else { b"ERR" })
}
