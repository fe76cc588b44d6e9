//! One socket: passes its bytes to its parser, and keeps the ledger in step with what that finds.

mod events;
mod outlook;
mod plaintext;

use std::collections::VecDeque;

use tracer_format::schema::{Class, Name, Nanos, Protocol, Request, RequestId, Side};
use tracer_protocols::{Chunk, Connection, Direction, Event, Key, Names};

use super::by_task::TaskParents;
use super::ledger::Ledger;
use super::order::{self, Call, Step};
use super::parents::Parents;
use super::peers::{Link, Peers};
use crate::model::losses::Losses;
use crate::model::state::Registry;
use crate::records::{Endpoint, ProcessKey, Shutdown, Transfer, endpoint_name, transport};
pub use plaintext::Ssl;

/// What the sockets need of the model.
pub struct Context<'a> {
    /// Since when requests have been recorded without a break.
    pub since: Nanos,
    pub now: Nanos,
    pub sees_unix_closes: bool,
    pub losses: &'a Losses,
    pub registry: &'a Registry,
    pub rows: &'a mut Vec<Request>,
}

/// The state that all sockets share.
pub struct Shared {
    pub ledger: Ledger,
    pub names: Names,
    pub peers: Peers,
    pub parents: Parents,
    pub task_parents: TaskParents,
    pub events: Vec<Event>,
}

/// A request that its parser has not ended.
struct Open {
    key: Key,
    id: RequestId,
    /// What identifies a DNS query in a datagram. In a stream, it is the offset of its first byte.
    hash: i64,
}

pub struct Socket {
    id: u64,
    pub transport: u8,
    description: tracer_protocols::Socket,
    parser: Connection,
    pub tls: Option<Box<plaintext::Tls>>,
    local: Option<Name>,
    remote: Option<Name>,
    open: VecDeque<Open>,
    pub link: Link,
    /// The flags of its shutdowns.
    shut: u8,
    /// The time of its latest call, and the process that made it.
    pub used_at: Nanos,
    process: Option<ProcessKey>,
}

fn address(endpoint: &Endpoint) -> Option<Name> {
    endpoint_name(endpoint).map(Name::from)
}

impl Socket {
    /// `path` is that of a Unix socket's server.
    pub fn new(first: &Transfer, path: Option<Name>) -> Self {
        let is_datagram = first.transport == transport::UDP;
        let is_server =
            if is_datagram { !first.has(Transfer::SENT) } else { first.has(Transfer::ACCEPTED) };
        let (local, remote, service) = if first.transport == transport::UNIX {
            let service = path.clone().unwrap_or_else(|| "(a Unix socket)".into());
            if is_server { (path, None, service) } else { (None, path, service) }
        } else {
            let port = if is_server { first.local.port } else { first.remote.port };
            (address(&first.local), address(&first.remote), format!(":{port}").into())
        };
        let side = if is_server { Side::Server } else { Side::Client };
        let description = tracer_protocols::Socket { is_datagram, side, service };
        Self {
            id: first.socket,
            transport: first.transport,
            parser: Connection::new(description.clone()),
            description,
            tls: None,
            local,
            remote,
            open: VecDeque::new(),
            link: Link::default(),
            shut: 0,
            used_at: first.ts as Nanos,
            process: None,
        }
    }

    pub fn is_idle(&self) -> bool {
        self.open.is_empty()
    }

    pub fn is_closed(&self) -> bool {
        self.shut & Shutdown::BOTH == Shutdown::BOTH
    }

    /// Returns whether the socket can be forgotten. Where no record will show its end, that is done
    /// as soon as nothing is lost by it.
    pub fn is_over(&self, context: &Context) -> bool {
        let is_stateless = || matches!(self.parser.protocol(), None | Some(Protocol::Http));
        let is_orphan =
            || self.process.is_some_and(|it| !context.registry.processes.contains_key(&it));
        match self.transport {
            _ if self.is_closed() => true,
            transport::UDP => self.is_idle(),
            transport::UNIX if !context.sees_unix_closes => {
                is_orphan() || self.is_idle() && is_stateless()
            }
            _ => false,
        }
    }

    pub fn heap_bytes(&self) -> usize {
        size_of::<Self>()
            + self.parser.heap_bytes()
            + self.tls.as_ref().map_or(0, |tls| tls.heap_bytes())
    }

    pub fn step(&mut self, step: Step, shared: &mut Shared, context: &mut Context) {
        let events = &mut shared.events;
        let call = match step {
            Step::Lost => {
                self.parser.lose(events);
                None
            }
            Step::Missed(direction, bytes) => {
                self.parser.missed(direction, bytes.into(), events);
                None
            }
            Step::Call(call @ Call::Transfer(transfer, _), bytes) => {
                shared.peers.observe(&mut self.link, transfer, bytes);
                let chunk = Chunk {
                    direction: order::direction(transfer),
                    ts: call.ts(),
                    skipped: transfer.skipped,
                    bytes,
                    ends_call: transfer.has(Transfer::ENDS_CALL),
                };
                if transfer.has(Transfer::SENT) && !transfer.has(Transfer::DRAINED) {
                    self.parser.note_unread();
                }
                self.parser.feed(chunk, &mut shared.names, events);
                Some(call)
            }
            Step::Call(call @ Call::Shutdown(shutdown, _), _) => {
                for (flag, aborted, direction) in [
                    (Shutdown::WRITES, Shutdown::WRITES_ABORTED, Direction::Sent),
                    (Shutdown::READS, Shutdown::READS_ABORTED, Direction::Received),
                ] {
                    if shutdown.has(aborted) {
                        self.parser.abort(direction, events);
                    } else if shutdown.has(flag) {
                        self.parser.close(direction, events);
                    }
                }
                self.shut |= shutdown.flags;
                Some(call)
            }
        };
        self.handle_events(call, shared, context);
        self.follow_tls(&step, shared, context);
    }

    /// Ends what only time can end.
    pub fn expire(&mut self, shared: &mut Shared, context: &mut Context) {
        if self.transport == transport::UDP && self.is_in_doubt(context) {
            self.step(Step::Lost, shared, context);
        } else if !self.is_in_doubt(context) {
            self.parser.expire(context.now, &mut shared.events);
            self.handle_events(None, shared, context);
            self.expire_plaintext(shared, context);
        }
    }

    /// Returns whether records of this socket may have been lost since its latest one.
    fn is_in_doubt(&self, context: &Context) -> bool {
        context.losses.any_since(Class::Requests, self.used_at)
    }

    fn find(&self, key: Key) -> Option<usize> {
        self.open.binary_search_by_key(&key, |open| open.key).ok()
    }
}
