//! Turns what a socket's parser finds into entries of the ledger.

use tracer_format::schema::{Class, Nanos, Protocol, Request, RequestEnded, RequestId, Side};
use tracer_protocols::{Event, Key, Naming, Outcome};

use super::{Context, Open, Shared, Socket, address};
use crate::model::requests::caller::Caller;
use crate::model::requests::ledger::{Entry, Standing};
use crate::model::requests::order::Call;
use crate::records::{Transfer, transport};

/// For this long after a loss, a process may be serving requests that were not seen.
const IN_DOUBT: Nanos = 1_000_000_000;

impl Socket {
    pub(super) fn handle_events(
        &mut self,
        call: Option<&Call>,
        shared: &mut Shared,
        context: &mut Context,
    ) {
        let (transfer, caller) = (call.and_then(Call::transfer), call.and_then(Call::caller));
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
                        name(self.open[index].id, naming, call, shared, context);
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
                async_id: caller.async_id,
                end_async_id: None,
            },
            socket: self.id,
            thread: caller.thread,
            process: caller.process,
            answered: None,
            answered_by: None,
            target: None,
            trace_id: None,
            served: None,
            served_by: None,
            has_task_parent: false,
            shares_socket: !self.open.is_empty(),
            standing: Standing::Unknown,
            is_encrypted: self.parser.is_tls(),
            awaits_peer: !is_datagram && self.link.is_hopeful(),
            awaits_parent: false,
            ended_at: None,
        };
        if let Some(earlier) = self.open.back().and_then(|open| shared.ledger.get_mut(open.id)) {
            earlier.shares_socket = true;
        }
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
        entry.row.end_async_id = caller.async_id;
        if first.is_some() {
            return;
        }
        if self.transport == transport::UDP && entry.is_server() {
            entry.row.remote = address(&transfer.remote);
            shared.peers.answered(open.hash, transfer.remote.port, open.id, &mut shared.ledger);
        }
        let Shared { ledger, parents, task_parents, .. } = shared;
        task_parents.answered(open.id, caller.async_id, ledger, context.rows);
        parents.answered(open.id, Some(caller), ledger, context.rows);
        // The end of a turn is only known at the next.
        let turn = ledger.get_mut(open.id).filter(|it| it.row.protocol == Protocol::Unknown);
        turn.into_iter().for_each(|turn| task_parents.ended(turn));
    }
}

fn name(
    id: RequestId,
    naming: Naming,
    call: Option<&Call>,
    shared: &mut Shared,
    context: &mut Context,
) {
    let Some(entry) = shared.ledger.get_mut(id) else { return };
    let caller = call.and_then(Call::caller);
    let is_first = entry.row.name.replace(naming.name).is_none();
    (entry.row.protocol, entry.row.open_ended) = (naming.protocol, naming.open_ended);
    if is_first {
        (entry.target, entry.trace_id) = (naming.target, naming.trace_id);
        // Go's server watches for a close on another goroutine, which can get a request's first byte.
        let reads = call.and_then(Call::transfer).is_some_and(|it| !it.has(Transfer::SENT));
        if reads && entry.is_server() && entry.served_by.is_none() {
            entry.row.async_id = caller.and_then(|caller| caller.async_id);
        }
        shared.parents.named(id, caller, &mut shared.ledger);
        shared.task_parents.named(id, &mut shared.ledger, context.rows);
    } else if entry.trace_id.is_none() && naming.trace_id.is_some() {
        entry.trace_id = naming.trace_id;
        shared.parents.traced(id, caller, &mut shared.ledger);
        if shared.ledger.get(id).is_some_and(|entry| !entry.is_server()) {
            shared.task_parents.named(id, &mut shared.ledger, context.rows);
        }
    }
}

/// Ends a request with an outcome and its time. With none, it was no request.
pub fn end(
    id: RequestId,
    outcome: Option<(Outcome, Nanos)>,
    closer: Option<&Caller>,
    shared: &mut Shared,
    context: &mut Context,
) {
    let Shared { ledger, parents, task_parents, .. } = shared;
    if ledger.get(id).is_some_and(|entry| entry.answered.is_none()) {
        parents.answered(id, closer, ledger, context.rows);
    }
    if let Some(entry) = ledger.get_mut(id) {
        parents.ended(entry);
        task_parents.ended(entry);
    }
    let Some(((outcome, ts), entry)) = outcome.zip(ledger.get_mut(id)) else {
        return ledger.discard(id);
    };
    if outcome.ended == RequestEnded::Closed {
        entry.row.end_task_id = closer.map(|caller| caller.task);
        entry.row.end_async_id = closer.and_then(|caller| caller.async_id);
    }
    entry.end(outcome, ts);
    ledger.close(id, context.now, context.rows);
}
