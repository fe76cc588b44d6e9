//! Simulated sockets, which write records as the eBPF programs would.

use bytemuck::Zeroable;
use syscalls::Sysno;
use tracer_format::schema::{Request, Rows, Side};

use crate::model::tests::script::*;
use crate::records::*;

pub const OK: &str = "HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n";

pub fn get(path: &str) -> String {
    format!("GET {path} HTTP/1.1\r\n\r\n")
}

pub fn answer(status: u32) -> String {
    OK.replace("200", &status.to_string())
}

/// One end of a connection, and the thread that uses it.
#[derive(Clone, Copy)]
pub struct End {
    pub record: Transfer,
    pub sent: u32,
    pub received: u32,
}

/// Returns the client's end and the server's of a TCP connection with this number.
pub fn connection(number: u32, [client, server]: [u32; 2]) -> [End; 2] {
    let endpoint = |port| Endpoint { address: [0, 0, 0xffff_u32.to_be(), 0x0100_007f], port };
    let endpoints = [endpoint(30_000 + number), endpoint(8000 + server)];
    // The first sequence number is about to wrap around.
    let starts = [u32::MAX - 5, 77].map(|it| it.wrapping_add(number.wrapping_mul(0x9e37_79b9)));
    [(0, client), (1, server)].map(|(own, thread)| End {
        record: Transfer {
            kind: kind::TRANSFER,
            flags: Transfer::ENDS_CALL
                | Transfer::DRAINED
                | if own == 1 { Transfer::ACCEPTED } else { 0 },
            transport: transport::TCP,
            key: key(thread),
            socket: u64::from(2 * number) + own as u64,
            local: endpoints[own],
            remote: endpoints[1 - own],
            ..Transfer::zeroed()
        },
        sent: starts[own],
        received: starts[1 - own],
    })
}

impl End {
    /// Returns the record of a write, which the caller may delay or lose.
    pub fn writing(&mut self, text: &str) -> Transfer {
        let position = self.sent;
        self.sent = position.wrapping_add(text.len() as u32);
        let flags = self.record.flags | Transfer::SENT;
        Transfer { flags, position, reverse: self.received, ..self.record }
    }

    pub fn reading(&mut self, text: &str) -> Transfer {
        let position = self.received;
        self.received = position.wrapping_add(text.len() as u32);
        Transfer { position, reverse: self.sent, ..self.record }
    }

    pub fn closing(&self, flags: u8) -> Shutdown {
        let Self { record: Transfer { key, socket, .. }, sent, received } = *self;
        Shutdown { kind: kind::SHUTDOWN, flags, key, socket, sent, received, ..Shutdown::zeroed() }
    }
}

pub struct Network {
    pub script: Script,
    pub now: u64,
}

impl Network {
    pub fn of(tasks: impl IntoIterator<Item = Task>) -> Self {
        Self { script: Script::starting_with(tasks), now: 1000 }
    }

    /// Each record comes 10 ns after the last.
    pub fn record<T: bytemuck::NoUninit>(&mut self, record: T, text: &str) {
        self.now += 10;
        self.script.with_tail(self.now, 0, record, text.as_bytes());
    }

    pub fn write(&mut self, end: &mut End, text: &str) {
        self.record(end.writing(text), text);
    }

    pub fn read(&mut self, end: &mut End, text: &str) {
        self.record(end.reading(text), text);
    }

    pub fn sleep(&mut self, thread: u32, syscall: Sysno) {
        self.record(switch(IDLE, Status::plain(Status::RUNNABLE), thread), "");
        self.record(switch(thread, blocked_in(Status::SLEEPING, syscall), IDLE), "");
    }

    pub fn end(self) -> Rows {
        let mut rows = self.script.end(self.now + 1000);
        rows.requests.sort_by_key(|request| request.request_id);
        rows
    }
}

pub fn of_side(rows: &Rows, side: Side) -> Vec<&Request> {
    rows.requests.iter().filter(|request| request.side == side).collect()
}

/// Returns each request of a side as in `GET /a 200 response`.
pub fn outline(rows: &Rows, side: Side) -> Vec<String> {
    let line = |request: &Request| {
        let [name, status] =
            [&request.name, &request.status].map(|it| it.as_deref().unwrap_or("-"));
        format!("{name} {status} {}", request.ended.as_str())
    };
    of_side(rows, side).into_iter().map(line).collect()
}
