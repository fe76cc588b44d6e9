//! What the requests say of a thread on the path.

use tracer_format::schema::{Name, Protocol, Request, RequestEnded, RequestId, Side};

/// A longer name is cut in a label.
const MAX_NAME_CHARS: usize = 60;

/// `R` is a request: an index during the walk, and a [`RequestInfo`] in a segment.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Duty<R> {
    /// The server's request that the thread is working on, or that is queued for it.
    pub serving: Option<R>,
    /// Another request that the work may equally have been for.
    pub or: Option<R>,
    pub hold: Option<Hold<R>>,
    /// Only the order of the thread's reads and writes ties this time to the request.
    pub inferred: bool,
}

/// What keeps a request or a thread from going on.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Hold<R> {
    /// The answer to this client's request has not come.
    Answer(R),
    /// The thread has yet to get to the request.
    Queue(Queue),
    /// A database's session waits for its client in the middle of a transaction.
    Transaction,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Queue {
    /// The request has not been read, and its connection may not have been accepted.
    Socket,
    /// One thread has read the request, and the worker that will answer it is busy.
    Pool,
    /// The request's event loop is doing other work.
    Loop,
    /// Earlier requests of its connection have to be answered first.
    Pipeline,
}

#[derive(Clone)]
pub struct RequestInfo {
    pub id: RequestId,
    pub side: Side,
    pub protocol: Protocol,
    pub name: Option<Name>,
    pub remote: Option<Name>,
    /// The trace has the other end's row.
    pub has_peer: bool,
    pub ended: RequestEnded,
    pub open_ended: bool,
}

impl<R> Default for Duty<R> {
    fn default() -> Self {
        Self { serving: None, or: None, hold: None, inferred: false }
    }
}

impl<R> Duty<R> {
    pub(in crate::critical_path) fn map<T>(self, convert: impl Fn(R) -> T) -> Duty<T> {
        Duty {
            serving: self.serving.map(&convert),
            or: self.or.map(&convert),
            hold: self.hold.map(|hold| hold.map(&convert)),
            inferred: self.inferred,
        }
    }

    pub fn queue(&self) -> Option<Queue> {
        match self.hold {
            Some(Hold::Queue(queue)) => Some(queue),
            _ => None,
        }
    }

    /// Returns the client's request whose answer the thread waits for.
    pub fn awaited(&self) -> Option<&R> {
        match &self.hold {
            Some(Hold::Answer(request)) => Some(request),
            _ => None,
        }
    }
}

impl<R> Hold<R> {
    pub fn map<T>(self, convert: impl FnOnce(R) -> T) -> Hold<T> {
        match self {
            Self::Answer(request) => Hold::Answer(convert(request)),
            Self::Queue(queue) => Hold::Queue(queue),
            Self::Transaction => Hold::Transaction,
        }
    }
}

impl Queue {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Socket => "socket",
            Self::Pool => "pool",
            Self::Loop => "loop",
            Self::Pipeline => "pipeline",
        }
    }
}

impl RequestInfo {
    pub fn of(row: &Request) -> Self {
        Self {
            id: row.request_id,
            side: row.side,
            protocol: row.protocol,
            name: row.name.clone(),
            remote: row.remote.clone(),
            has_peer: row.peer_request_id.is_some(),
            ended: row.ended,
            open_ended: row.open_ended,
        }
    }

    /// Returns the name as a sentence has it: `` `GET /cart` ``.
    pub fn label(&self) -> String {
        let Some(name) = &self.name else { return "a request".into() };
        match name.char_indices().nth(MAX_NAME_CHARS) {
            Some((end, _)) => format!("`{}…`", &name[..end]),
            None => format!("`{name}`"),
        }
    }

    /// Returns true for a statement that begins a transaction, and false for one that ends it.
    pub fn opens_transaction(&self) -> Option<bool> {
        let name = self.name.as_deref().filter(|_| self.is_sql())?;
        // Of several statements in one request, the last of that kind holds.
        name.rsplit(';').find_map(|statement| {
            let statement = statement.trim().to_ascii_lowercase();
            match Vec::from_iter(statement.split(' ').take(2))[..] {
                ["begin", ..] | ["start", "transaction"] => Some(true),
                ["rollback", "to"] => None,
                ["commit" | "rollback" | "end", ..] => Some(false),
                _ => None,
            }
        })
    }

    pub fn is_answered(&self) -> bool {
        self.ended == RequestEnded::Response
    }

    pub fn is_sql(&self) -> bool {
        matches!(self.protocol, Protocol::Postgres | Protocol::Mysql)
    }
}
