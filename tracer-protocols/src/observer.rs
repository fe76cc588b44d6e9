//! Makes rows of a connection's events for tests and fuzzing, and panics if they break a promise.

use std::collections::BTreeMap;

use tracer_format::schema::{Nanos, RequestEnded, Side};

use crate::names::MAX_NAME;
use crate::party::Party;
use crate::{Chunk, Connection, Direction, Event, Key, Names, Naming, Outcome, Socket};

const MAX_HEAP: usize = 2 << 20;

#[derive(Clone, Debug, PartialEq)]
pub struct Row {
    pub side: Side,
    /// The position of its first byte in the client's stream.
    pub at: i64,
    pub ts: Nanos,
    pub answered_at: Option<Nanos>,
    pub naming: Naming,
    pub outcome: Outcome,
}

struct Open {
    side: Side,
    at: i64,
    ts: Nanos,
    answered_at: Option<Nanos>,
    naming: Option<Naming>,
}

pub struct Observer {
    pub connection: Connection,
    pub now: Nanos,
    end: Party,
    is_datagram: bool,
    positions: [i64; 2],
    latest: Option<Key>,
    open: BTreeMap<Key, Open>,
    rows: BTreeMap<Key, Row>,
}

impl Observer {
    /// Watches one end, which the kernel takes for that `side`.
    pub fn new(end: Party, side: Party, is_datagram: bool) -> Self {
        let socket = Socket { is_datagram, side: side.into(), service: ":8443".into() };
        let (connection, open, rows) = (Connection::new(socket), BTreeMap::new(), BTreeMap::new());
        Self { connection, now: 0, end, is_datagram, positions: [0; 2], latest: None, open, rows }
    }

    fn direction(&self, from: Party) -> Direction {
        if from == self.end { Direction::Sent } else { Direction::Received }
    }

    pub fn feed(
        &mut self,
        from: Party,
        skipped: u64,
        bytes: &[u8],
        ends_call: bool,
        names: &mut Names,
    ) {
        let chunk =
            Chunk { direction: self.direction(from), ts: self.now, skipped, bytes, ends_call };
        let at = if self.is_datagram { 0 } else { self.positions[from as usize] };
        self.apply(Some(at), |connection, events| connection.feed(chunk, names, events));
        self.pass(from, skipped + bytes.len() as u64);
    }

    /// Counts bytes of which the connection is told nothing.
    pub fn pass(&mut self, from: Party, bytes: u64) {
        self.positions[from as usize] += bytes as i64;
    }

    pub fn missed(&mut self, from: Party, bytes: u64) {
        let direction = self.direction(from);
        self.apply(None, |connection, events| connection.missed(direction, bytes, events));
        self.pass(from, bytes);
    }

    pub fn lose(&mut self) {
        self.apply(None, Connection::lose);
        assert_eq!(self.open.len(), 0, "a request outlived a loss");
    }

    pub fn close(&mut self, from: Party) {
        let direction = self.direction(from);
        self.apply(None, |connection, events| connection.close(direction, events));
    }

    pub fn wait(&mut self, dur: Nanos) {
        self.now += dur;
        let now = self.now;
        self.apply(None, |connection, events| connection.expire(now, events));
    }

    /// `at` is the chunk's position, if there is a chunk.
    fn apply(&mut self, at: Option<i64>, call: impl FnOnce(&mut Connection, &mut Vec<Event>)) {
        let mut events = Vec::new();
        call(&mut self.connection, &mut events);
        assert!(self.connection.heap_bytes() < MAX_HEAP);
        for event in events {
            match event {
                Event::Began { key, side, offset } => {
                    assert!(self.latest.replace(key) < Some(key), "keys must rise");
                    let at = at.expect("only a chunk begins a request") + offset;
                    self.open.insert(
                        key,
                        Open { side, at, ts: self.now, answered_at: None, naming: None },
                    );
                }
                Event::Named(key, naming) => {
                    let name = &naming.name;
                    assert!((1..=MAX_NAME).contains(&name.len()), "{name}");
                    assert!(
                        !name.contains(|it: char| it.is_control() || it == '\u{fffd}'),
                        "{name:?}"
                    );
                    self.open.get_mut(&key).expect("it is open").naming = Some(naming);
                }
                Event::Answering(key) => {
                    assert!(at.is_some(), "only a chunk answers");
                    self.open.get_mut(&key).expect("it is open").answered_at = Some(self.now);
                }
                Event::Ended(key, outcome) => self.end(key, outcome),
                Event::Dropped(key) => drop(self.open.remove(&key).expect("it is open")),
            }
        }
    }

    fn end(&mut self, key: Key, outcome: Outcome) {
        let Open { side, at, ts, answered_at, naming } =
            self.open.remove(&key).expect("it is open");
        assert_eq!(outcome.status.is_some(), outcome.failed.is_some());
        assert!(outcome.ended != RequestEnded::Response || answered_at.is_some());
        let naming = naming.expect("it has a name");
        self.rows.insert(key, Row { side, at, ts, answered_at, naming, outcome });
    }

    /// Ends the recording, and returns the rows in the order of their beginnings.
    pub fn finish(mut self) -> Vec<Row> {
        for progress in self.connection.open() {
            self.end(progress.key, progress.outcome);
        }
        self.check_none_forgotten();
        self.rows.into_values().collect()
    }

    fn check_none_forgotten(&mut self) {
        let mut events = Vec::new();
        self.connection.lose(&mut events);
        for event in events {
            if let Event::Ended(key, _) | Event::Dropped(key) = event {
                self.open.remove(&key);
            }
        }
        assert_eq!(self.open.len(), 0, "a request was forgotten");
    }
}
