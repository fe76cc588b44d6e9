//! A conversation, and the rows that its two ends get.

use tracer_format::schema::{Nanos, RequestEnded};

use crate::Names;
use crate::observer::{Observer, Row};
use crate::party::Party::{self, Client, Server};

pub const MILLISECOND: Nanos = 1_000_000;

#[derive(Clone, Debug)]
pub enum Step {
    Call(Party, Vec<u8>),
    /// A call of which only so many bytes at the start and at the end are copied.
    Holed(Party, Vec<u8>, usize, usize),
    /// A call that is lost, or that came before the recording.
    Unseen(Party, usize),
    /// The last call of a loss.
    Lost(Party, usize),
    Missed(Party, usize),
    Close(Party),
    Wait(Nanos),
}

/// A step's time is its number, counted from 1, plus the waits before it.
#[derive(Clone, Default)]
pub struct Talk {
    pub steps: Vec<Step>,
    pub is_datagram: bool,
    /// The kernel takes each end for the other.
    pub has_wrong_sides: bool,
}

pub fn talk() -> Talk {
    Talk::default()
}

impl Talk {
    pub fn then(mut self, step: Step) -> Self {
        self.steps.push(step);
        self
    }

    pub fn client(self, bytes: impl AsRef<[u8]>) -> Self {
        self.then(Step::Call(Client, bytes.as_ref().into()))
    }

    pub fn server(self, bytes: impl AsRef<[u8]>) -> Self {
        self.then(Step::Call(Server, bytes.as_ref().into()))
    }

    /// A long call, as the kernel copies it when its budget is spent.
    pub fn holed(self, from: Party, bytes: impl AsRef<[u8]>) -> Self {
        self.then(Step::Holed(from, bytes.as_ref().into(), 4096, 64))
    }

    pub fn spliced(self, from: Party, length: usize) -> Self {
        self.then(Step::Holed(from, vec![0; length], 0, 0))
    }

    pub fn lose(self) -> Self {
        self.then(Step::Lost(Client, 0))
    }

    pub fn close(self) -> Self {
        self.then(Step::Close(Server)).then(Step::Close(Client))
    }

    pub fn wait(self, milliseconds: Nanos) -> Self {
        self.then(Step::Wait(milliseconds * MILLISECOND))
    }

    /// Plays it at one end. `size` gives the most bytes of each call.
    pub fn observe(
        &self,
        end: Party,
        names: &mut Names,
        mut size: impl FnMut() -> usize,
    ) -> Observer {
        let side = if self.has_wrong_sides { end.other() } else { end };
        let mut observer = Observer::new(end, side, self.is_datagram);
        for step in &self.steps {
            observer.now += 1;
            match *step {
                Step::Call(from, ref bytes) => {
                    let mut rest = &bytes[..];
                    while !rest.is_empty() {
                        let call = rest.split_off(..size().min(rest.len())).unwrap();
                        let last = (call.len() - 1) / 4096;
                        for (index, chunk) in call.chunks(4096).enumerate() {
                            observer.feed(from, 0, chunk, index == last, names);
                        }
                    }
                }
                Step::Holed(from, ref bytes, head, tail) if bytes.len() > head + tail => {
                    observer.feed(from, 0, &bytes[..head], false, names);
                    let skipped = (bytes.len() - head - tail) as u64;
                    observer.feed(from, skipped, &bytes[bytes.len() - tail..], true, names);
                }
                Step::Holed(from, ref bytes, ..) => observer.feed(from, 0, bytes, true, names),
                Step::Unseen(from, bytes) => observer.pass(from, bytes as u64),
                Step::Missed(from, bytes) => observer.missed(from, bytes as u64),
                Step::Lost(from, bytes) => {
                    observer.pass(from, bytes as u64);
                    observer.lose();
                }
                Step::Close(from) => observer.close(from),
                Step::Wait(dur) => observer.wait(dur),
            }
        }
        observer
    }

    /// Returns the rows, which must be the same at both ends.
    pub fn rows_in_calls_of(&self, size: usize) -> Vec<Row> {
        let [client, mut server] = [Client, Server].map(|end| {
            let rows = self.observe(end, &mut Names::default(), || size).finish();
            assert!(rows.iter().all(|row| row.side == end.into()), "{rows:#?}");
            rows
        });
        server.iter_mut().for_each(|row| row.side = Client.into());
        assert_eq!(client, server);
        client
    }

    pub fn rows(&self) -> Vec<Row> {
        self.rows_in_calls_of(usize::MAX)
    }

    /// Checks the rows, with the calls as they are written.
    #[track_caller]
    pub fn gives_in_whole_calls(&self, expected: &[&str]) {
        assert_eq!(Vec::from_iter(self.rows().iter().map(line)), expected);
    }

    /// Checks the rows, and that they do not depend on how the bytes are split into calls.
    #[track_caller]
    pub fn gives(&self, expected: &[&str]) {
        self.gives_in_whole_calls(expected);
        let rows = self.rows();
        for size in [1, 2, 5, 13] {
            assert_eq!(self.rows_in_calls_of(size), rows, "in calls of {size} bytes");
        }
    }
}

/// Gives the name, the status, `!` if it failed, `~` if it is open-ended, and its first and last steps.
pub fn line(row: &Row) -> String {
    let mut line = format!("{} =>", row.naming.name);
    line.extend(row.outcome.status.iter().flat_map(|status| [" ", status]));
    line.extend((row.outcome.failed == Some(true)).then_some('!'));
    line.extend(row.naming.open_ended.then_some(" ~"));
    let first = row.ts % MILLISECOND;
    match row.outcome.ended {
        RequestEnded::Response => {
            format!("{line} {first}-{}", row.answered_at.unwrap() % MILLISECOND)
        }
        RequestEnded::Closed => format!("{line} {first}-closed"),
        _ => format!("{line} {first}-cut"),
    }
}

pub fn join<const N: usize>(parts: [&dyn AsRef<[u8]>; N]) -> Vec<u8> {
    parts.iter().flat_map(|part| part.as_ref()).copied().collect()
}

pub const TRACEPARENT: &str = "00-000102030405060708090a0b0c0d0e0f-b7ad6b7169203331-01";
pub const TRACE_ID: Option<[u8; 16]> = Some([0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15]);
