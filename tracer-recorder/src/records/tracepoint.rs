//! The layout of a tracepoint's entry, as the running kernel describes it in tracefs.

use tracer_common::events::TracepointCookie;
use tracer_format::schema::Name;

#[derive(Clone, Debug)]
pub struct TracepointFormat {
    /// `GROUP:NAME`.
    pub name: Name,
    /// The kernel's id for it.
    pub id: u64,
    pub fields: Vec<Field>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Field {
    pub name: String,
    pub offset: usize,
    pub size: usize,
    pub signed: bool,
    pub place: Place,
    pub content: Content,
}

/// Where a field's value is.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Place {
    Inline,
    /// The field is a word with the value's length, and its distance from this offset.
    Located {
        origin: usize,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Content {
    Integer,
    Pointer,
    Text,
    /// An array of integers of so many bytes.
    Integers(usize),
    Bytes,
}

impl TracepointFormat {
    /// Parses the file `format`. The fields that all tracepoints have are left out.
    pub fn parse(name: &str, format: &str) -> Option<Self> {
        let id = format.lines().find_map(|line| line.strip_prefix("ID:"))?.trim().parse().ok()?;
        let lines = format.lines().filter_map(|line| line.trim_start().strip_prefix("field:"));
        let mut fields = lines.map(Field::parse).collect::<Option<Vec<_>>>()?;
        fields.retain(|field| !field.name.starts_with("common_"));
        if name.starts_with("syscalls:") {
            // The kernel passes eBPF only the registers of a system call, each as a whole word.
            fields.retain(|field| field.place == Place::Inline);
        }
        Some(Self { name: name.into(), id, fields })
    }

    /// `index` is the tracepoint's place among those that are probed.
    pub fn cookie(&self, index: u16) -> TracepointCookie {
        let size = self.fields.iter().map(|field| field.offset + field.size).max().unwrap_or(0);
        // The values of variable length are in the order of their fields.
        let last = self.fields.iter().rev().find_map(|field| match field.place {
            Place::Located { origin } => Some((field.offset as u16, origin as u16)),
            Place::Inline => None,
        });
        let (locator, origin) = last.unwrap_or_default();
        TracepointCookie { tracepoint: index, size: size as u16, locator, origin }
    }
}

impl Field {
    /// Parses a line such as `char comm[16]; offset:8; size:16; signed:0;`.
    fn parse(line: &str) -> Option<Self> {
        let mut parts = line.split(';').map(str::trim);
        let declaration = parts.next()?;
        let mut number = |key: &str| parts.next()?.strip_prefix(key)?.parse::<u16>().ok();
        let (offset, size) = (usize::from(number("offset:")?), usize::from(number("size:")?));
        let signed = number("signed:") == Some(1);

        let array = declaration.strip_suffix(']').and_then(|it| it.split_once('['));
        let (kind, name) = array.map_or(declaration, |it| it.0).trim_end().rsplit_once(' ')?;
        let (place, kind) = match kind.split_once(' ') {
            Some(("__data_loc", kind)) => (Place::Located { origin: 0 }, kind),
            Some(("__rel_loc", kind)) => (Place::Located { origin: offset + size }, kind),
            _ => (Place::Inline, kind),
        };
        let kind = kind.trim_start_matches("const ").trim_end_matches("[]").trim();
        let count = array.and_then(|(_, count)| count.parse::<usize>().ok());
        let content = match count.and_then(|count| size.checked_div(count)).or(width_of(kind)) {
            _ if array.is_none() && place == Place::Inline => match size {
                8 if kind.contains('*') || name.starts_with('*') => Content::Pointer,
                1 | 2 | 4 | 8 => Content::Integer,
                _ => Content::Bytes,
            },
            _ if kind == "char" => Content::Text,
            Some(width @ (2 | 4 | 8)) => Content::Integers(width),
            _ => Content::Bytes,
        };
        // A system call's `int` is described as the whole register, whose upper half is undefined.
        let is_int = content == Content::Integer && matches!(kind, "int" | "pid_t");
        let (size, signed) = if is_int { (size.min(4), true) } else { (size, signed) };
        Some(Self {
            name: name.trim_start_matches('*').into(),
            offset,
            size,
            signed,
            place,
            content,
        })
    }
}

/// Returns the size of an element, for an array whose length the format does not give.
fn width_of(kind: &str) -> Option<usize> {
    match kind.trim_start_matches("unsigned ").trim_start_matches("__") {
        "u16" | "s16" | "short" => Some(2),
        "u32" | "s32" | "int" => Some(4),
        "u64" | "s64" | "long" | "long long" => Some(8),
        _ => None,
    }
}
