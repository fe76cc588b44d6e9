//! Tells which protocol's message begins with some bytes.
//!
//! Each test needs several exact bytes, so that random ones do not pass.

use super::tls;
use crate::party::Party;
use crate::session::Parser;
use crate::wire::{Cursor, Mismatch, Verdict, require};
use crate::{dns, http, mysql, postgres, redis};

#[derive(Clone, Copy)]
pub enum Found {
    Protocol(fn() -> Box<dyn Parser>),
    Tls,
    /// The header by which a proxy passes on the client's address.
    Proxy {
        length: usize,
    },
}

/// Who sends the messages that a test recognizes.
#[derive(Clone, Copy)]
enum Sender {
    /// Only this side does, whatever the socket says.
    Always(Party),
    /// The socket must say that it is this side, since the other can send the same bytes.
    Only(Party),
    Either,
}

type Test = (fn(&[u8]) -> Verdict, Sender, Found);

const fn parser<T: Parser + Default + 'static>() -> Found {
    Found::Protocol(|| Box::<T>::default())
}

const CLIENT: Sender = Sender::Always(Party::Client);

const TLS: [Test; 2] =
    [(tls::is_client_hello, CLIENT, Found::Tls), (tls::is_record, Sender::Either, Found::Tls)];

const PLAIN: [Test; 11] = [
    (http::v1::is_request, CLIENT, parser::<http::v1::Http1>()),
    (redis::is_request, Sender::Only(Party::Client), parser::<redis::Redis>()),
    (postgres::is_startup, CLIENT, Found::Protocol(|| Box::new(postgres::Postgres::starting()))),
    (postgres::is_request, CLIENT, parser::<postgres::Postgres>()),
    (mysql::is_greeting, Sender::Always(Party::Server), Found::Protocol(mysql::Mysql::greeted)),
    (mysql::is_login, Sender::Only(Party::Client), Found::Protocol(mysql::Mysql::greeted)),
    (mysql::is_request, CLIENT, parser::<mysql::Mysql>()),
    (http::v2::is_preface, CLIENT, Found::Protocol(|| Box::new(http::v2::Http2::new(None)))),
    (http::v2::is_request, CLIENT, parser::<http::v2::Http2>()),
    (http::v2::is_frame, Sender::Only(Party::Client), parser::<http::v2::Http2>()),
    (dns::is_request, CLIENT, parser::<dns::Stream>()),
];

/// Returns what the bytes begin, and who sends such bytes. The socket says that they are `from`'s.
pub fn recognize(bytes: &[u8], from: Party, may_be_plain: bool) -> Verdict<(Found, Party)> {
    let mut mismatch = Mismatch::No;
    for (test, sender, found) in TLS.iter().chain(if may_be_plain { &PLAIN[..] } else { &[] }) {
        let sender = match *sender {
            Sender::Only(side) if side != from => continue,
            Sender::Always(side) | Sender::Only(side) => side,
            Sender::Either => from,
        };
        match test(bytes) {
            Ok(()) => return Ok((*found, sender)),
            Err(Mismatch::TooShort) => mismatch = Mismatch::TooShort,
            Err(Mismatch::No) => {}
        }
    }
    match proxy_header(bytes) {
        Ok(length) => Ok((Found::Proxy { length }, Party::Client)),
        Err(Mismatch::No) => Err(mismatch),
        Err(too_short) => Err(too_short),
    }
}

/// Returns the length of the PROXY protocol's header, of either version.
fn proxy_header(bytes: &[u8]) -> Verdict<usize> {
    let mut cursor = Cursor(bytes);
    if bytes.first() == Some(&b'\r') {
        cursor.expect(b"\r\n\r\n\0\r\nQUIT\n")?;
        cursor.take(2)?;
        return Ok(16 + cursor.big_endian(2)?);
    }
    cursor.expect(b"PROXY ")?;
    let line = cursor.run(100, |byte| byte != b'\n')?;
    require(line.starts_with(b"TCP") || line.starts_with(b"UNKNOWN"))?;
    Ok(6 + line.len() + 1)
}

/// Returns whether a server's first bytes are those of a protocol that we know. The client's bytes
/// before them were then the end of a request that began before the recording.
pub fn is_known_answer(bytes: &[u8]) -> bool {
    bytes.starts_with(b"HTTP/1.")
        || bytes == b"+OK\r\n"
        || postgres::ends_with_ready(bytes)
        || matches!(bytes, [7, 0, 0, 1..=u8::MAX, 0, _, _, _, _, _, _])
}
