//! The header and the question of a DNS message.

use crate::names::Route;
use crate::reporter::{Reporter, Request};
use crate::wire::{Cursor, Verdict, hash, require};
use crate::{Names, Naming};
use tracer_format::schema::Protocol;

/// Enough for the header and the longest question.
pub const MAX_WANTED: usize = 12 + 255 + 4;

const CODES: [&str; 11] = [
    "NOERROR", "FORMERR", "SERVFAIL", "NXDOMAIN", "NOTIMP", "REFUSED", "YXDOMAIN", "YXRRSET",
    "NXRRSET", "NOTAUTH", "NOTZONE",
];
const NOERROR: usize = 0;
const NXDOMAIN: usize = 3;

fn type_name(kind: usize) -> &'static str {
    match kind {
        1 => "A",
        2 => "NS",
        5 => "CNAME",
        6 => "SOA",
        12 => "PTR",
        15 => "MX",
        16 => "TXT",
        28 => "AAAA",
        33 => "SRV",
        35 => "NAPTR",
        43 => "DS",
        46 => "RRSIG",
        48 => "DNSKEY",
        52 => "TLSA",
        64 => "SVCB",
        65 => "HTTPS",
        251 => "IXFR",
        252 => "AXFR",
        255 => "ANY",
        257 => "CAA",
        _ => "OTHER",
    }
}

pub struct Message<'a> {
    pub id: u16,
    pub is_answer: bool,
    code: usize,
    /// The labels, each after its length, and the type. An error may come without them.
    question: Option<(&'a [u8], usize)>,
}

/// What is kept of a query.
#[derive(Default)]
pub struct Query {
    id: u16,
    /// A hash of the id and the question.
    pub hash: u64,
    route: Option<(Route, &'static str)>,
}

impl<'a> Message<'a> {
    pub fn parse(bytes: &'a [u8]) -> Verdict<Self> {
        let mut cursor = Cursor(bytes);
        let id = cursor.big_endian(2)? as u16;
        let flags = cursor.big_endian(2)?;
        let (is_answer, code) = (flags & 0x8000 != 0, flags & 0xf);
        // It is a standard query, and only an answer has a code.
        require(flags & 0x7800 == 0 && (is_answer || flags & 0x06cf == 0))?;
        cursor.expect(&[0])?;
        let questions = cursor.byte()?;
        if is_answer && questions == 0 && code != NOERROR {
            return Ok(Self { id, is_answer, code, question: None });
        }
        require(questions == 1)?;
        require(matches!(cursor.take(6)?, [0, 0, 0, 0 | 1, 0, 0..=2]) || is_answer)?;
        let start = cursor.0;
        while let length @ 1.. = cursor.byte()? {
            require(length < 64 && start.len() - cursor.0.len() + usize::from(length) < 255)?;
            cursor.take(length.into())?;
        }
        let labels = &start[..start.len() - cursor.0.len() - 1];
        let kind = cursor.big_endian(2)?;
        require(matches!(cursor.big_endian(2)?, 1 | 3 | 255))?;
        Ok(Self { id, is_answer, code, question: Some((labels, kind)) })
    }

    /// A resolver may vary the case of a name, and a server need not keep that.
    pub fn hash(&self) -> u64 {
        let (labels, kind) = self.question.unwrap_or_default();
        let mut buffer = [0; 255];
        hash((self.id, crate::wire::upper(labels, &mut buffer), kind))
    }

    /// Multicast DNS asks everyone, and expects no answer.
    pub fn is_multicast(&self) -> bool {
        self.id == 0 && self.question.is_some_and(|(labels, _)| labels.ends_with(b"\x05local"))
    }

    pub fn answers(&self, query: &Query, hash: u64) -> bool {
        query.id == self.id && (self.question.is_none() || query.hash == hash)
    }

    pub fn name<T: AsMut<Query>>(
        &self,
        request: &mut Request<T>,
        names: &mut Names,
        out: &mut Reporter,
    ) {
        let (labels, kind) = self.question.unwrap_or_default();
        write_path(labels, &mut names.scratch);
        let (route, kind) = (names.hosts.find(&names.scratch), type_name(kind));
        out.name(request, Naming::plain(Protocol::Dns, names.hosts.name(&route, kind)));
        *request.detail.as_mut() =
            Query { id: self.id, hash: self.hash(), route: Some((route, kind)) };
    }

    pub fn set_status<T: AsMut<Query>>(
        &self,
        request: &mut Request<T>,
        names: &mut Names,
        out: &mut Reporter,
    ) {
        let name = CODES.get(self.code).unwrap_or(&"OTHER");
        request.status = names.status(name, !matches!(self.code, NOERROR | NXDOMAIN));
        if let Some((mut route, kind)) = request.detail.as_mut().route.take()
            && self.code == NOERROR
            && names.hosts.note_served(&mut route, kind)
        {
            out.name(request, Naming::plain(Protocol::Dns, names.hosts.name(&route, kind)));
        }
    }
}

impl AsMut<Query> for Query {
    fn as_mut(&mut self) -> &mut Query {
        self
    }
}

/// Writes a host's name as a path from the root, in small letters.
fn write_path(labels: &[u8], path: &mut Vec<u8>) {
    path.clear();
    path.extend(labels.iter().skip(1).map(u8::to_ascii_lowercase));
    let mut at = 0;
    while let Some(&length) = labels.get(at) {
        let label = &mut path[at..at + usize::from(length)];
        // A label that would pass for several is made a number.
        if label.iter().any(|byte| b"/;.".contains(byte)) {
            label.fill(b'0');
        }
        label.reverse();
        at += usize::from(length) + 1;
        if let Some(separator) = path.get_mut(at - 1) {
            *separator = b'/';
        }
    }
    path.reverse();
    for zone in [&b"arpa/in-addr/"[..], b"arpa/ip6/"] {
        if path.starts_with(zone) {
            path.truncate(zone.len());
            path.push(b'0');
        }
    }
}
