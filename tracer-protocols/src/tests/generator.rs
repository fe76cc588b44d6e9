//! Makes valid conversations at random, and keeps the truth about them.

use std::ops::Range;

use fastrand::Rng;

use super::paths::word;
use super::talk::{Step, Talk, join, talk};
use super::{dns, http2, mysql, postgres, redis};
use crate::party::Party::{self, Client, Server};

/// It is in every place that a name must not show.
pub const SECRET: &str = "hunter";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Http1,
    Http2,
    Postgres,
    Mysql,
    Redis,
    Dns,
}

impl Kind {
    pub const ALL: [Self; 6] =
        [Self::Http1, Self::Http2, Self::Postgres, Self::Mysql, Self::Redis, Self::Dns];

    pub fn has_ids(self) -> bool {
        matches!(self, Self::Http2 | Self::Dns)
    }
}

#[derive(Debug)]
pub struct Truth {
    pub name: String,
    pub status: String,
    /// Where the request is in the client's stream.
    pub bytes: Range<usize>,
    pub answer_bytes: usize,
    /// The numbers of the steps with its first byte and its answer's last.
    pub first_step: usize,
    pub last_step: usize,
}

struct Exchange {
    name: String,
    status: String,
    request: Vec<u8>,
    answer: Vec<u8>,
}

struct Generator<'a> {
    rng: &'a mut Rng,
    /// The paths in HTTP/2's table, newest last.
    table: Vec<String>,
    has_eofs: bool,
}

impl Generator<'_> {
    fn text(&mut self) -> String {
        let words = if self.rng.u8(..6) == 0 { 2000 } else { 8 };
        SECRET.repeat(self.rng.usize(1..words))
    }

    fn texts(&mut self) -> Vec<String> {
        (0..self.rng.usize(..5)).map(|_| self.text()).collect()
    }

    fn http1_body(&mut self) -> String {
        if self.rng.bool() {
            let body = self.text();
            return format!("Content-Length: {}\r\n\r\n{body}", body.len());
        }
        let chunks =
            String::from_iter(self.texts().iter().map(|it| format!("{:x}\r\n{it}\r\n", it.len())));
        format!("Transfer-Encoding: chunked\r\n\r\n{chunks}0\r\n\r\n")
    }

    fn exchange(&mut self, kind: Kind, index: usize) -> Exchange {
        let (topic, number) = (word(self.rng.usize(..8)), self.rng.u32(..));
        let (fails, code) = (self.rng.u8(..4) == 0, 500 + index as u16);
        let (name, status, request, answer) = match kind {
            Kind::Http1 => {
                let head = format!(
                    "POST /{topic}/{SECRET}{number}?{SECRET} HTTP/1.1\r\nKey: {SECRET}\r\n"
                );
                let request = head + &self.http1_body();
                let answer = format!("HTTP/1.1 {code} {SECRET}\r\n{}", self.http1_body());
                (format!("POST /{topic}/{{id}}"), code.to_string(), request.into(), answer.into())
            }
            Kind::Http2 => {
                let (stream, path) = (2 * index as u32 + 1, format!("/{topic}?{SECRET}"));
                let field = match self.table.iter().rev().position(|known| *known == path) {
                    Some(age) => http2::entry(age as u8).into(),
                    None => {
                        self.table.push(path.clone());
                        http2::field(":path", &path)
                    }
                };
                let mut message = |block: Vec<u8>| {
                    let data = Vec::from_iter(
                        self.texts().iter().map(|it| http2::frame(0, 0, stream, it)),
                    );
                    let end = http2::frame(0, http2::END_STREAM, stream, "");
                    join([&http2::headers(stream, 0, block), &data.concat(), &end])
                };
                let request = message(join([b"\x83\x86", &field]));
                let answer = message(http2::field(":status", &code.to_string()));
                (format!("POST /{topic}"), code.to_string(), request, answer)
            }
            Kind::Postgres => {
                let text =
                    format!("SELECT {topic} WHERE a = '{SECRET}' /* {SECRET} */ AND b = {number}");
                let (request, start) = match self.rng.bool() {
                    true => (postgres::query(&text), "T"),
                    false => {
                        let execute = postgres::execute("", &self.text());
                        (join([&postgres::parse("", &text), &execute, &postgres::SYNC]), "12T")
                    }
                };
                let rows =
                    Vec::from_iter(self.texts().iter().map(|it| postgres::message(b'D', it)));
                let status = if fails { format!("XX{code}") } else { "00000".into() };
                let end = if fails { postgres::error(&status) } else { postgres::replies("C") };
                let answer =
                    join([&postgres::replies(start), &rows.concat(), &end, &postgres::READY]);
                (format!("SELECT {topic} WHERE a = ? AND b = ?"), status, request, answer)
            }
            Kind::Mysql => {
                let request =
                    mysql::command(3, format!("SELECT {topic} WHERE a = \"{SECRET}\" # {SECRET}"));
                let (rows, error) = (self.texts(), join([b"\xff", &code.to_le_bytes(), &SECRET]));
                let mut packets = vec![&b"\x01"[..], mysql::COLUMN];
                packets.extend(self.has_eofs.then_some(mysql::EOF));
                packets.extend(rows.iter().map(String::as_bytes));
                let end = if self.has_eofs { mysql::EOF } else { mysql::END };
                packets.push(if fails { &error } else { end });
                let status = if fails { code.to_string() } else { "OK".into() };
                (
                    format!("SELECT {topic} WHERE a = ?"),
                    status,
                    request,
                    mysql::packets(1, &packets),
                )
            }
            Kind::Redis => {
                let name = ["GET", "MGET", "HSET", "CONFIG SET", "EVAL"][self.rng.usize(..5)];
                let request = redis::commands(&format!("{name} {} {}", self.text(), self.text()));
                let (status, answer) = match fails {
                    true => {
                        (topic.to_uppercase(), format!("-{} {SECRET}\r\n", topic.to_uppercase()))
                    }
                    false => ("OK".into(), redis::commands(&self.texts().join(" "))),
                };
                (name.into(), status, request.into(), answer.into())
            }
            Kind::Dns => {
                let host = format!("{SECRET}{number}.{topic}");
                let message = |code| dns::framed(dns::message(index as u16, code, &host, 1));
                let (code, status) = if fails { (2, "SERVFAIL") } else { (0, "NOERROR") };
                (format!("A {{id}}.{topic}"), status.into(), message(None), message(Some(code)))
            }
        };
        Exchange { name, status, request, answer }
    }
}

/// Adds the messages in calls that end anywhere. Returns each one's first and last step.
fn send(talk: &mut Talk, from: Party, messages: &[&[u8]], rng: &mut Rng) -> Vec<(usize, usize)> {
    let bytes = messages.concat();
    let mut ends =
        Vec::from_iter((0..rng.usize(..4).saturating_sub(1)).map(|_| rng.usize(1..bytes.len())));
    ends.extend([0, bytes.len()]);
    ends.sort_unstable();
    ends.dedup();
    let before = talk.steps.len();
    talk.steps.extend(ends.windows(2).map(|call| Step::Call(from, bytes[call[0]..call[1]].into())));
    let step = |at: usize| before + ends.partition_point(|&end| end <= at);
    let mut at = 0;
    let steps = |message: &&[u8]| {
        at += message.len();
        (step(at - message.len()), step(at - 1))
    };
    messages.iter().map(steps).collect()
}

/// Makes a conversation with at most `window` requests open at once. It begins with that many.
pub fn conversation(kind: Kind, window: usize, rng: &mut Rng) -> (Talk, Vec<Truth>) {
    const REQUESTS: usize = 24;
    let mut generator = Generator { has_eofs: rng.bool(), rng, table: Vec::new() };
    let exchanges = Vec::from_iter((0..REQUESTS).map(|index| generator.exchange(kind, index)));
    let (mut talk, mut at) = match kind {
        Kind::Http2 => (http2::started(), 33),
        _ => (talk(), 0),
    };
    let (mut truths, mut open) = (Vec::<Truth>::new(), Vec::new());
    while truths.len() < REQUESTS || !open.is_empty() {
        let room = (window - open.len()).min(REQUESTS - truths.len());
        if room > 0 && (open.is_empty() || rng.bool()) {
            let count = if truths.is_empty() { room } else { rng.usize(1..=room) };
            let batch = &exchanges[truths.len()..][..count];
            let requests = Vec::from_iter(batch.iter().map(|it| &it.request[..]));
            for (it, (first_step, _)) in batch.iter().zip(send(&mut talk, Client, &requests, rng)) {
                open.push(truths.len());
                let (name, status, bytes) =
                    (it.name.clone(), it.status.clone(), at..at + it.request.len());
                at = bytes.end;
                truths.push(Truth {
                    name,
                    status,
                    bytes,
                    answer_bytes: it.answer.len(),
                    first_step,
                    last_step: 0,
                });
            }
        } else {
            if kind.has_ids() {
                rng.shuffle(&mut open);
            }
            let batch = Vec::from_iter(open.drain(..rng.usize(1..=open.len())));
            let answers = Vec::from_iter(batch.iter().map(|&index| &exchanges[index].answer[..]));
            for (index, (_, last_step)) in
                batch.into_iter().zip(send(&mut talk, Server, &answers, rng))
            {
                truths[index].last_step = last_step;
            }
        }
    }
    (talk, truths)
}
