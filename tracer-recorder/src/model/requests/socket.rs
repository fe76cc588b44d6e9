//! One socket: passes its bytes to its parser, and keeps the ledger in step with what that finds.

mod plaintext;

use std::collections::VecDeque;
use std::net::{Ipv6Addr, SocketAddr};

use tracer_format::schema::{Class, Name, Nanos, Protocol, Request, RequestEnded, RequestId, Side};
use tracer_protocols::{Chunk, Connection, Direction, Event, Key, Names, Naming, Outcome};

use super::caller::Caller;
use super::ledger::{Entry, Ledger, Standing};
use super::order::{self, Call, Step};
use super::parents::Parents;
use super::peers::{Link, Peers};
use crate::model::losses::Losses;
use crate::model::state::{Activity, Registry};
use crate::records::{Endpoint, ProcessKey, Shutdown, Transfer, transport};
pub use plaintext::Ssl;

/// For this long after a loss, a process may be serving requests that were not seen.
const IN_DOUBT: Nanos = 1_000_000_000;
/// A thread that sleeps this soon after a call is taken not to have closed the socket first.
const SOON: Nanos = 10_000_000;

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
    let ip = Ipv6Addr::from(bytemuck::cast::<_, [u8; 16]>(endpoint.address)).to_canonical();
    (endpoint.port != 0).then(|| SocketAddr::new(ip, endpoint.port as u16).to_string().into())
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

    /// Returns how each open request would end if nothing more came, and when.
    fn outlook(&self, ledger: &Ledger, context: &Context) -> Vec<(RequestId, Outcome, Nanos)> {
        let is_in_doubt = self.is_in_doubt(context);
        let outlook = |progress: tracer_protocols::Progress| {
            let id = self.open[self.find(progress.key)?].id;
            let entry = ledger.get(id)?;
            let ended = if is_in_doubt { RequestEnded::Cut } else { progress.outcome.ended };
            let goes_on = !is_in_doubt && self.would_show_end(entry, context);
            let until = if goes_on { context.now } else { self.seen_until(entry, context) };
            Some((id, Outcome { ended, ..progress.outcome }, until))
        };
        let named = self.tls.iter().flat_map(|tls| tls.open()).filter_map(outlook);
        let named = named.map(|outlook| self.as_far_as_seen(outlook));
        self.parser.open().into_iter().filter_map(outlook).chain(named).collect()
    }

    /// Returns whether a record would have shown it, if the request had been answered or given up.
    fn would_show_end(&self, entry: &Entry, context: &Context) -> bool {
        let registry = context.registry;
        let has_not_run = || {
            registry.threads.get(&entry.thread).is_some_and(|thread| {
                matches!(thread.activity, Activity::Waiting(_))
                    && thread.accounted_until - self.used_at < SOON
            })
        };
        let is_watched = match self.transport {
            transport::UDP => false,
            // A client finds its socket closed at once, and a busy server does not.
            transport::UNIX if !context.sees_unix_closes => {
                entry.is_server() && self.link.is_paired || has_not_run()
            }
            _ => true,
        };
        is_watched
            && registry.processes.get(&entry.process).is_some_and(|it| it.threads_in_scope > 0)
    }

    /// Returns the last time at which the request is known to have been open, if its end was missed.
    fn seen_until(&self, entry: &Entry, context: &Context) -> Nanos {
        let own = entry.answered.map_or(entry.handled_at(), |[_, latest]| latest);
        match self.transport {
            // A resolver asks again on the same socket, while a server's socket is every client's.
            transport::UDP if entry.is_server() => own,
            transport::UDP => self.used_at,
            _ => context.losses.first_since(Class::Requests, self.used_at).unwrap_or(own),
        }
    }

    pub fn open_rows(&self, ledger: &Ledger, context: &Context) -> Vec<Request> {
        let row = |(id, outcome, ts)| Some(ledger.get(id)?.provisional_row(outcome, ts));
        self.outlook(ledger, context).into_iter().filter_map(row).collect()
    }

    /// Ends the open requests, because the socket is about to be forgotten.
    pub fn end(&mut self, shared: &mut Shared, context: &mut Context) {
        for (id, outcome, ts) in self.outlook(&shared.ledger, context) {
            end(id, Some((outcome, ts)), None, shared, context);
        }
        for Open { id, .. } in std::mem::take(&mut self.open) {
            if shared.ledger.get(id).is_some_and(|entry| entry.ended_at.is_none()) {
                end(id, None, None, shared, context);
            }
        }
    }

    fn find(&self, key: Key) -> Option<usize> {
        self.open.binary_search_by_key(&key, |open| open.key).ok()
    }

    fn handle_events(&mut self, call: Option<&Call>, shared: &mut Shared, context: &mut Context) {
        let (transfer, caller) = match call {
            Some(Call::Transfer(transfer, caller)) => (Some(transfer), Some(caller)),
            Some(Call::Shutdown(_, caller)) => (None, caller.as_ref()),
            None => (None, None),
        };
        let mut events = std::mem::take(&mut shared.events);
        let mut concerned = None;
        for event in events.drain(..) {
            match (event, transfer.zip(caller)) {
                (Event::Began { key, side, offset }, Some((transfer, caller))) => {
                    let id = self.begin(side, offset, transfer, caller, shared, context);
                    let index = self.open.partition_point(|open| open.key < key);
                    self.open.insert(index, Open { key, id, hash: offset });
                    concerned = Some(id);
                }
                (Event::Named(key, naming), _) => {
                    if let Some(index) = self.find(key) {
                        name(self.open[index].id, naming, caller, shared);
                    }
                }
                (Event::Answering(key), Some((transfer, caller))) => {
                    if let Some(index) = self.find(key) {
                        self.answer(&self.open[index], transfer, caller, shared, context);
                        concerned = Some(self.open[index].id);
                    }
                }
                (Event::Ended(key, outcome), _) => {
                    let Some(Open { id, .. }) = self.take(key) else { continue };
                    let (ts, closer) = match (outcome.ended, call) {
                        (RequestEnded::Closed, Some(call)) => (call.ts(), caller),
                        (RequestEnded::Response, _) => (self.used_at, None),
                        _ => (
                            shared.ledger.get(id).map_or(0, |it| self.seen_until(it, context)),
                            None,
                        ),
                    };
                    concerned = closer.map(|_| id).or(concerned);
                    end(id, Some((outcome, ts)), closer, shared, context);
                }
                (Event::Dropped(key), _) => {
                    if let Some(Open { id, .. }) = self.take(key) {
                        end(id, None, None, shared, context);
                    }
                }
                (Event::Began { .. } | Event::Answering(_), None) => {}
            }
        }
        shared.events = events;
        let Some(call) = call else { return };
        self.used_at = call.ts();
        self.process = caller.map(|caller| caller.process).or(self.process);
        let is_parsed =
            transfer.is_some() && !self.tls.as_ref().is_some_and(|it| it.awaits_plaintext());
        if let Some(caller) = caller.filter(|_| is_parsed || concerned.is_some()) {
            shared.parents.called(caller, self.id, self.used_at, concerned);
        }
    }

    fn take(&mut self, key: Key) -> Option<Open> {
        self.open.remove(self.find(key)?)
    }

    fn begin(
        &mut self,
        side: Side,
        offset: i64,
        transfer: &Transfer,
        caller: &Caller,
        shared: &mut Shared,
        context: &Context,
    ) -> RequestId {
        let is_datagram = self.transport == transport::UDP;
        let now = transfer.ts as Nanos;
        // Only the times of a read's first arrival and of its last are known.
        let is_first = is_datagram || offset <= 0;
        let arrived =
            if is_first { transfer.arrived_at } else { transfer.last_arrived_at } as Nanos;
        let is_timed =
            side == Side::Server && !transfer.has(Transfer::SENT) && arrived >= context.since;
        let queue_dur = is_timed.then(|| (now - arrived).max(0));
        let id = shared.ledger.next_id();
        let mut entry = Entry {
            row: Request {
                request_id: id,
                ts: now - queue_dur.unwrap_or(0),
                dur: None,
                task_id: caller.task,
                end_task_id: None,
                side,
                protocol: Protocol::Unknown,
                name: None,
                status: None,
                failed: None,
                local: self.local.clone(),
                remote: if is_datagram { address(&transfer.remote) } else { self.remote.clone() },
                bytes_in: 0,
                bytes_out: 0,
                queue_dur,
                peer_request_id: None,
                parent_request_id: None,
                otel_trace_id: None,
                ended: RequestEnded::Cut,
                seen_dur: None,
                first_byte_dur: None,
                open_ended: false,
                connection: self.id as i64,
            },
            socket: self.id,
            thread: caller.thread,
            process: caller.process,
            answered: None,
            answered_by: None,
            target: None,
            trace_id: None,
            served: None,
            standing: Standing::Unknown,
            is_encrypted: self.parser.is_tls(),
            awaits_peer: !is_datagram && self.link.is_hopeful(),
            awaits_parent: false,
            ended_at: None,
        };
        if entry.awaits_peer {
            self.link.began(
                transfer.position.wrapping_add(offset as u32),
                side,
                id,
                &shared.ledger,
            );
        } else if is_datagram && side == Side::Client {
            shared.peers.asked(offset, transfer.local.port, id, &shared.ledger);
        }
        let is_complete = || !context.losses.any_since(Class::Requests, now - IN_DOUBT);
        shared.parents.began(&mut entry, caller, is_complete);
        shared.ledger.add(entry);
        id
    }

    fn answer(
        &self,
        open: &Open,
        transfer: &Transfer,
        caller: &Caller,
        shared: &mut Shared,
        context: &mut Context,
    ) {
        let Some(entry) = shared.ledger.get_mut(open.id) else { return };
        let (ts, first) = (transfer.ts as Nanos, entry.answered.map(|[first, _]| first));
        (entry.answered, entry.row.end_task_id) =
            (Some([first.unwrap_or(ts), ts]), Some(caller.task));
        if first.is_some() {
            return;
        }
        if self.transport == transport::UDP && entry.is_server() {
            entry.row.remote = address(&transfer.remote);
            shared.peers.answered(open.hash, transfer.remote.port, open.id, &mut shared.ledger);
        }
        shared.parents.answered(open.id, Some(caller), &mut shared.ledger, context.rows);
    }
}

fn name(id: RequestId, naming: Naming, caller: Option<&Caller>, shared: &mut Shared) {
    let Some(entry) = shared.ledger.get_mut(id) else { return };
    let is_first = entry.row.name.replace(naming.name).is_none();
    (entry.row.protocol, entry.row.open_ended) = (naming.protocol, naming.open_ended);
    if is_first {
        (entry.target, entry.trace_id) = (naming.target, naming.trace_id);
        shared.parents.named(id, caller, &mut shared.ledger);
    } else if entry.trace_id.is_none() && naming.trace_id.is_some() {
        entry.trace_id = naming.trace_id;
        shared.parents.traced(id, caller, &mut shared.ledger);
    }
}

/// Ends a request with an outcome and its time. With none, it was no request.
fn end(
    id: RequestId,
    outcome: Option<(Outcome, Nanos)>,
    closer: Option<&Caller>,
    shared: &mut Shared,
    context: &mut Context,
) {
    let Shared { ledger, parents, .. } = shared;
    if ledger.get(id).is_some_and(|entry| entry.answered.is_none()) {
        parents.answered(id, closer, ledger, context.rows);
    }
    ledger.get_mut(id).into_iter().for_each(|entry| parents.ended(entry));
    let Some(((outcome, ts), entry)) = outcome.zip(ledger.get_mut(id)) else {
        return ledger.discard(id);
    };
    if outcome.ended == RequestEnded::Closed {
        entry.row.end_task_id = closer.map(|caller| caller.task);
    }
    entry.end(outcome, ts);
    ledger.close(id, context.now, context.rows);
}
