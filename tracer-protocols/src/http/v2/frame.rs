//! The header of a frame, and the tests by which frames are found in the middle of a connection.

use super::hpack;
use crate::wire::{Cursor, Mismatch, Verdict, WINDOW, prefix, require};

pub const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
pub const HEADER: usize = 9;

pub const DATA: u8 = 0;
pub const HEADERS: u8 = 1;
const PRIORITY: u8 = 2;
pub const RST_STREAM: u8 = 3;
const SETTINGS: u8 = 4;
pub const PUSH_PROMISE: u8 = 5;
const PING: u8 = 6;
pub const GOAWAY: u8 = 7;
const WINDOW_UPDATE: u8 = 8;
pub const CONTINUATION: u8 = 9;

pub const END_STREAM: u8 = 0x01;
pub const END_HEADERS: u8 = 0x04;
const PADDED: u8 = 0x08;
const HAS_PRIORITY: u8 = 0x20;

#[derive(Clone, Copy)]
pub struct Frame {
    pub length: usize,
    pub kind: u8,
    flags: u8,
    pub stream: u32,
}

impl Frame {
    pub fn new([high, middle, low, kind, flags, stream @ ..]: [u8; HEADER]) -> Self {
        let length = u32::from_be_bytes([0, high, middle, low]) as usize;
        Self { length, kind, flags, stream: u32::from_be_bytes(stream) }
    }

    pub fn has(&self, flag: u8) -> bool {
        self.flags & flag != 0
    }

    pub fn is_valid(&self) -> bool {
        let is_of_client = self.stream % 2 == 1;
        self.stream < 1 << 31
            && match self.kind {
                DATA => self.stream != 0 && self.flags & !(END_STREAM | PADDED) == 0,
                HEADERS => self.stream != 0 && self.flags & 0xd2 == 0,
                PRIORITY => self.stream != 0 && self.length == 5,
                RST_STREAM => self.stream != 0 && self.length == 4,
                SETTINGS => self.stream == 0 && self.length.is_multiple_of(6),
                PUSH_PROMISE => is_of_client && self.flags & !(END_HEADERS | PADDED) == 0,
                PING => self.stream == 0 && self.length == 8,
                GOAWAY => self.stream == 0 && self.length >= 8,
                WINDOW_UPDATE => self.length == 4,
                CONTINUATION => self.stream != 0 && self.flags & !END_HEADERS == 0,
                // Extensions, such as ALTSVC and PRIORITY_UPDATE, or frames that test for tolerance.
                _ => self.length < 1 << 14,
            }
    }

    /// Returns the payload without padding and priority. `body` may be only its beginning.
    pub fn content<'a>(&self, body: &'a [u8]) -> &'a [u8] {
        let is_padded = self.kind != CONTINUATION && self.has(PADDED);
        let padding = body.first().filter(|_| is_padded).map_or(0, |&size| size.into());
        let fields = match self.kind {
            HEADERS if self.has(HAS_PRIORITY) => 5,
            PUSH_PROMISE => 4,
            _ => 0,
        };
        let unpadded = prefix(body, self.length.saturating_sub(padding));
        unpadded.get(usize::from(is_padded) + fields..).unwrap_or_default()
    }

    /// Returns the length of a DATA frame's content, given the beginning of its payload.
    pub fn data_length(&self, body: &[u8]) -> usize {
        let padding =
            body.first().filter(|_| self.has(PADDED)).map_or(0, |&it| usize::from(it) + 1);
        self.length.saturating_sub(padding)
    }

    /// Reads a header, with less tolerance than there is for a frame whose place is known.
    fn find(cursor: &mut Cursor) -> Verdict<Self> {
        require(cursor.0.first().is_none_or(|&high| high <= 1))?;
        require(cursor.0.get(3).is_none_or(|&kind| kind < CONTINUATION))?;
        let header = cursor.take(HEADER)?.try_into().map_err(|_| Mismatch::No)?;
        let frame = Self::new(header);
        let is_usual = match frame.kind {
            DATA => frame.stream % 2 == 1 && (frame.length > 0 || frame.has(END_STREAM)),
            HEADERS => frame.stream % 2 == 1 && (1..=1 << 14).contains(&frame.length),
            SETTINGS | PING => frame.flags <= 1 && frame.length <= 60,
            _ => frame.flags == 0 && frame.length <= 1024,
        };
        require(frame.is_valid() && is_usual).map(|()| frame)
    }
}

pub fn is_preface(bytes: &[u8]) -> Verdict {
    Cursor(bytes).expect(PREFACE)
}

/// Judges whether the bytes begin with the headers of a request.
pub fn is_request(bytes: &[u8]) -> Verdict {
    let mut cursor = Cursor(bytes);
    let frame = Frame::find(&mut cursor)?;
    require(frame.kind == HEADERS && frame.stream < 1 << 28)?;
    let is_whole = cursor.0.len() >= frame.length;
    if !is_whole && bytes.len() < WINDOW {
        return Err(Mismatch::TooShort);
    }
    require(hpack::is_request(frame.content(cursor.0), is_whole && frame.has(END_HEADERS)))
}

/// Judges whether the bytes begin with another frame that is unmistakable by itself.
pub fn is_frame(bytes: &[u8]) -> Verdict {
    let mut cursor = Cursor(bytes);
    let frame = Frame::find(&mut cursor)?;
    match (frame.kind, frame.length) {
        (PING, _) | (SETTINGS, 0) => require(frame.kind == PING || frame.flags == 1),
        (WINDOW_UPDATE, _) => {
            require(frame.stream == 0 || frame.stream % 2 == 1)?;
            require(cursor.big_endian(4)? > 0)
        }
        (DATA, 6..) => {
            require(cursor.byte()? <= 1)?;
            require(cursor.big_endian(4)? == frame.length - 5)
        }
        _ => Err(Mismatch::No),
    }
}

/// Judges whether a frame begins here, in a connection whose latest stream is known.
pub fn is_next_frame(bytes: &[u8], latest_stream: u32) -> Verdict {
    let mut cursor = Cursor(bytes);
    let frame = Frame::find(&mut cursor)?;
    require(latest_stream == 0 || frame.stream.saturating_sub(latest_stream) < 1 << 20)?;
    match cursor.0.get(frame.length..).and_then(|next| next.first_chunk()) {
        Some(&next) => require(Frame::new(next).is_valid()),
        None => Ok(()),
    }
}

/// Returns where the frames begin that end a call exactly.
pub fn find_last_frames(tail: &[u8], latest_stream: u32) -> Option<usize> {
    let fills = |mut cursor: Cursor| {
        while !cursor.0.is_empty() {
            let frame = Frame::find(&mut cursor)?;
            require(frame.stream.saturating_sub(latest_stream) < 1 << 10)?;
            cursor.take(frame.length)?;
        }
        Verdict::Ok(())
    };
    (tail.len().saturating_sub(128)..tail.len()).find(|&at| fills(Cursor(&tail[at..])).is_ok())
}
