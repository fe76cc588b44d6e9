//! Decodes the few headers that matter, with a dynamic table whose older part may be unknown.
//!
//! An index counts from the newest entry. So the entries that were added since the latest gap are
//! found where the encoder has them, and an index beyond them is unknown and never wrong. An encoder
//! does not refer to what it has evicted, so it does no harm to evict later than it does.

use std::collections::VecDeque;

use httlib_huffman::DecoderSpeed;

use crate::Names;
use crate::http::{self, Target};
use crate::names::trace_id;
use crate::wire::{Cursor, Mismatch, Verdict, number, require};

const STATIC_ENTRIES: usize = 61;
const DEFAULT_SIZE: usize = 4096;
const MAX_SIZE: usize = 16_384;
const ENTRY_OVERHEAD: usize = 32;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Method,
    Path,
    Scheme,
    Status,
    ContentType,
    GrpcStatus,
    TraceParent,
    Other,
    Unknown,
}

#[derive(Clone)]
pub enum Field {
    Method(&'static str),
    Path(Target),
    Scheme,
    Status(u16),
    Grpc,
    EventStream,
    GrpcStatus(u8),
    TraceId([u8; 16]),
    Other,
    /// It refers to an entry from before the latest gap.
    Unknown,
}

struct Entry {
    kind: Kind,
    /// `None` for a field that does not matter, as most do not.
    field: Option<Box<Field>>,
    /// Less than the encoder counts for it, which is its name and its value without compression.
    size: u16,
}

pub struct Table {
    entries: VecDeque<Entry>,
    /// How many of them hold a field.
    fields: usize,
    size: usize,
    max_size: usize,
}

impl Default for Table {
    fn default() -> Self {
        Self { entries: VecDeque::new(), fields: 0, size: 0, max_size: DEFAULT_SIZE }
    }
}

#[derive(Clone, Copy)]
struct Text<'a> {
    bytes: &'a [u8],
    is_huffman: bool,
}

enum Instruction<'a> {
    Indexed(usize),
    /// The name is the text, or else that of the entry at `index`.
    Literal {
        index: usize,
        name: Option<Text<'a>>,
        value: Text<'a>,
        is_added: bool,
    },
    Resize(usize),
}

impl Table {
    pub fn clear(&mut self) {
        *self = Self { max_size: self.max_size, ..Self::default() };
    }

    /// Visits a block's fields. It fails if the block is cut short or invalid.
    pub fn decode(
        &mut self,
        block: &[u8],
        names: &mut Names,
        mut visit: impl FnMut(Field),
    ) -> Verdict {
        let mut cursor = Cursor(block);
        while !cursor.0.is_empty() {
            match instruction(&mut cursor)? {
                Instruction::Indexed(index) => visit(self.field(index, names)),
                Instruction::Resize(size) => self.max_size = size.min(MAX_SIZE),
                Instruction::Literal { index, name, value, is_added } => {
                    let mut buffer = std::mem::take(&mut names.scratch);
                    let kind = match name {
                        Some(name) => name.decode(&mut buffer).map_or(Kind::Unknown, kind_of),
                        None => self.kind(index),
                    };
                    let field = read_value(kind, value, &mut buffer, names);
                    names.scratch = buffer;
                    if is_added {
                        let size = ENTRY_OVERHEAD + value.bytes.len();
                        self.add(Entry {
                            kind,
                            field: (!matches!(field, Field::Other)).then(|| field.clone().into()),
                            size: size.min(MAX_SIZE) as u16,
                        });
                    }
                    visit(field);
                }
            }
        }
        Ok(())
    }

    fn add(&mut self, entry: Entry) {
        self.size += usize::from(entry.size);
        while self.size > self.max_size
            && let Some(oldest) = self.entries.pop_back()
        {
            self.size -= usize::from(oldest.size);
            self.fields -= usize::from(oldest.field.is_some());
        }
        self.fields += usize::from(entry.field.is_some());
        self.entries.push_front(entry);
    }

    fn kind(&self, index: usize) -> Kind {
        match index {
            2 | 3 => Kind::Method,
            4 | 5 => Kind::Path,
            6 | 7 => Kind::Scheme,
            8..=14 => Kind::Status,
            31 => Kind::ContentType,
            ..=STATIC_ENTRIES => Kind::Other,
            _ => self.entries.get(index - STATIC_ENTRIES - 1).map_or(Kind::Unknown, |it| it.kind),
        }
    }

    fn field(&self, index: usize, names: &mut Names) -> Field {
        match index {
            2 => Field::Method("GET"),
            3 => Field::Method("POST"),
            4 => Field::Path(Target::new(b"/", names)),
            5 => Field::Path(Target::new(b"/index.html", names)),
            6 | 7 => Field::Scheme,
            8..=14 => Field::Status([200, 204, 206, 304, 400, 404, 500][index - 8]),
            ..=STATIC_ENTRIES => Field::Other,
            _ => match self.entries.get(index - STATIC_ENTRIES - 1) {
                Some(entry) => entry.field.as_deref().cloned().unwrap_or(Field::Other),
                None => Field::Unknown,
            },
        }
    }

    pub fn heap_bytes(&self) -> usize {
        self.entries.capacity() * size_of::<Entry>() + self.fields * size_of::<Field>()
    }
}

fn kind_of(name: &[u8]) -> Kind {
    match name {
        b":method" => Kind::Method,
        b":path" => Kind::Path,
        b":scheme" => Kind::Scheme,
        b":status" => Kind::Status,
        b"content-type" => Kind::ContentType,
        b"grpc-status" => Kind::GrpcStatus,
        b"traceparent" => Kind::TraceParent,
        _ => Kind::Other,
    }
}

fn read_value(kind: Kind, value: Text, buffer: &mut Vec<u8>, names: &mut Names) -> Field {
    let value = match kind {
        Kind::Other => return Field::Other,
        Kind::Unknown => return Field::Unknown,
        _ => value.decode(buffer),
    };
    let Some(value) = value else { return Field::Unknown };
    let field = match kind {
        Kind::Method => Some(Field::Method(http::method(value))),
        Kind::Path => Some(Field::Path(Target::new(value, names))),
        Kind::Scheme => Some(Field::Scheme),
        Kind::Status => number(value, 10)
            .filter(|it| (100..1000).contains(it))
            .map(|it| Field::Status(it as u16)),
        Kind::GrpcStatus => number(value, 10).map(|code| Field::GrpcStatus(code.min(255) as u8)),
        Kind::TraceParent => trace_id(value).map(Field::TraceId),
        // gRPC-Web has its status in the body.
        _ if matches!(value.strip_prefix(b"application/grpc"), Some([] | [b'+' | b';', ..])) => {
            Some(Field::Grpc)
        }
        _ => http::is_event_stream(value).then_some(Field::EventStream),
    };
    field.unwrap_or(Field::Other)
}

impl<'a> Text<'a> {
    fn read(cursor: &mut Cursor<'a>) -> Verdict<Self> {
        let first = cursor.byte()?;
        let length = integer(first, 7, cursor)?;
        Ok(Self { bytes: cursor.take(length)?, is_huffman: first & 0x80 != 0 })
    }

    fn decode<'b>(self, buffer: &'b mut Vec<u8>) -> Option<&'b [u8]>
    where
        'a: 'b,
    {
        if !self.is_huffman {
            return Some(self.bytes);
        }
        buffer.clear();
        httlib_huffman::decode(self.bytes, buffer, DecoderSpeed::FiveBits).ok()?;
        Some(buffer)
    }
}

fn integer(first: u8, bits: u32, cursor: &mut Cursor) -> Verdict<usize> {
    let max = (1 << bits) - 1;
    let mut value = usize::from(first) & max;
    if value < max {
        return Ok(value);
    }
    for shift in [0, 7, 14, 21] {
        let byte = cursor.byte()?;
        value += usize::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Ok(value);
        }
    }
    Err(Mismatch::No)
}

fn instruction<'a>(cursor: &mut Cursor<'a>) -> Verdict<Instruction<'a>> {
    let first = cursor.byte()?;
    let bits = match first {
        0x80 => return Err(Mismatch::No),
        0x81.. => return integer(first, 7, cursor).map(Instruction::Indexed),
        0x40.. => 6,
        0x20.. => return integer(first, 5, cursor).map(Instruction::Resize),
        _ => 4,
    };
    let index = integer(first, bits, cursor)?;
    let name = if index == 0 { Some(Text::read(cursor)?) } else { None };
    Ok(Instruction::Literal { index, name, value: Text::read(cursor)?, is_added: bits == 6 })
}

/// Returns whether a block is well formed, and begins with a request's pseudo-headers.
pub fn is_request(block: &[u8], is_whole: bool) -> bool {
    let check = || {
        let (mut cursor, mut fields, mut has_scheme) = (Cursor(block), 0, false);
        while !cursor.0.is_empty() {
            let index = match instruction(&mut cursor) {
                Err(Mismatch::TooShort) if !is_whole => break,
                Ok(Instruction::Resize(_)) if fields == 0 => continue,
                Ok(Instruction::Indexed(index) | Instruction::Literal { index, .. }) => index,
                _ => return Err(Mismatch::No),
            };
            // The static table has both schemes, so no encoder has a reason to spell one out.
            has_scheme |= fields < 5 && matches!(index, 6 | 7);
            require(fields >= 3 || index <= 7 || (STATIC_ENTRIES + 1..600).contains(&index))?;
            fields += 1;
        }
        require(has_scheme && (fields >= 3 || !is_whole))
    };
    check().is_ok()
}
