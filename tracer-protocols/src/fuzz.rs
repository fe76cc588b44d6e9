//! Feeds a connection any bytes, and panics if its events or its memory break a promise.

use crate::Names;
use crate::observer::Observer;
use crate::party::Party;

/// What a client sends first, so that a connection is taken for that protocol's.
pub const HTTP1: &[u8] = b"GET / HTTP/1.1\r\n";
pub const HTTP2: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
pub const POSTGRES: &[u8] = b"Q\0\0\0\x0aBEGIN\0";
pub const MYSQL: &[u8] = b"\x06\0\0\0\x03BEGIN";
pub const REDIS: &[u8] = b"*1\r\n$4\r\nPING\r\n";
pub const DNS: &[u8] = b"\0\x13\0\x01\x01\0\0\x01\0\0\0\0\0\0\x01a\0\0\x01\0\x01";
pub const TLS: &[u8] = b"\x16\x03\x01\0\x02\x01\0";

/// Plays a script after the `opening`. Each step is a byte that says what happens, a length, and
/// that many bytes.
pub fn stream(opening: &[u8], script: &[u8]) {
    play(false, opening, script);
}

pub fn datagrams(script: &[u8]) {
    play(true, b"", script);
}

/// Names the bytes as a path and as a statement of each dialect.
pub fn names(text: &[u8]) {
    let length = (text.len() as u32 + 1).to_le_bytes();
    stream(&[b"GET /", text, b" HTTP/1.1\r\n\r\n"].concat(), b"");
    stream(&[POSTGRES, b"Q", &(text.len() as u32 + 5).to_be_bytes(), text, b"\0"].concat(), b"");
    stream(&[MYSQL, &length, b"\x03", text].concat(), b"");
}

fn play(is_datagram: bool, opening: &[u8], mut script: &[u8]) {
    let names = &mut Names::default();
    let end = if script.len().is_multiple_of(2) { Party::Client } else { Party::Server };
    let mut observer = Observer::new(end, end, is_datagram);
    observer.feed(Party::Client, 0, opening, true, names);
    while let [step, length, rest @ ..] = script {
        let from = if step & 1 == 0 { Party::Client } else { Party::Server };
        let (count, bytes);
        (bytes, script) = rest.split_at(rest.len().min((*length).into()));
        count = u64::from(step >> 5) * u64::from(*length);
        observer.now += 1000;
        match step >> 1 & 15 {
            0..=8 => observer.feed(from, 0, bytes, true, names),
            9 | 10 => observer.feed(from, 0, bytes, false, names),
            11 => observer.feed(from, count, bytes, true, names),
            12 => observer.missed(from, count),
            13 => observer.lose(),
            14 => observer.close(from),
            _ => observer.wait(count as i64 * 50_000_000),
        }
    }
    observer.finish();
}
