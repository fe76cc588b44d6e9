//! Finds the socket that each call of OpenSSL belongs to.
//!
//! An `SSL` is bound to the socket that its thread reads or writes during one of its calls. With a
//! memory BIO the program does that itself. An `SSL` is then bound to the socket that its thread has
//! just read, or writes next, if a record there has the plaintext's length and nothing else in the
//! process could be meant. Plaintext that is bound to no socket is dropped.

use rustc_hash::{FxHashMap, FxHashSet};
use tracer_format::schema::{Class, Nanos};
use tracer_protocols::Direction;

use super::{PATIENCE, Requests};
use crate::model::requests::caller::Caller;
use crate::model::requests::message::Message;
use crate::model::requests::order::direction;
use crate::model::requests::socket::{Context, Socket, Ssl};
use crate::records::{ProcessKey, SslCall, ThreadKey, Transfer, operation};

/// With more candidates than this in a process, nothing is bound by its length.
const MAX_CANDIDATES: usize = 1024;
/// So many messages of an `SSL` are kept while its socket is not known.
const MAX_MESSAGES: usize = 64;

#[derive(Default)]
pub struct Sessions {
    bindings: FxHashMap<Ssl, Binding>,
    threads: FxHashMap<ThreadKey, Thread>,
    processes: FxHashMap<ProcessKey, Process>,
    /// A process has just spoken TLS for the first time.
    pub has_new_process: bool,
}

struct Binding {
    socket: u64,
    /// `SSL_free` cannot have been missed while the probes stayed in place and nothing was lost.
    placement: u8,
    confirmed_at: Nanos,
}

#[derive(Default)]
struct Thread {
    /// Its latest read and its latest write.
    latest: [Option<Latest>; 2],
    /// The plaintext whose last record has not come.
    message: Option<Message>,
}

#[derive(Clone, Copy)]
struct Latest {
    socket: u64,
    ts: u64,
    /// Plaintext has followed the read, and could not be bound by it.
    is_spent: bool,
}

#[derive(Default)]
struct Process {
    /// The TLS sockets with no `SSL` that have read since they last wrote.
    unanswered: FxHashSet<u64>,
    unsent: Vec<Unsent>,
    /// When some of those were last forgotten for being too many.
    crowded_at: Option<Nanos>,
}

/// What an `SSL` with no socket has written.
struct Unsent {
    call: SslCall,
    /// They are dropped once the thread has written to a socket, or another could be meant. The entry
    /// then only keeps the ciphertext from being taken for another's.
    messages: Vec<Message>,
}

impl Process {
    /// The entries stay, since their ciphertext may still be sent.
    fn drop_unsent(&mut self, ssl: u64) {
        self.unsent.iter_mut().filter(|it| it.call.ssl == ssl).for_each(|it| it.messages.clear());
    }
}

impl Requests {
    /// Notes a read or a write that its socket has handled.
    pub(super) fn note_transfer(
        &mut self,
        transfer: &Transfer,
        caller: &Caller,
        bytes: &[u8],
        context: &mut Context,
    ) {
        let tls = self.sockets.get(&transfer.socket).and_then(|it| it.socket.tls.as_ref());
        let Sessions { threads, processes, has_new_process, .. } = &mut self.sessions;
        if tls.is_none() && processes.is_empty() {
            return;
        }
        let latest = Latest { socket: transfer.socket, ts: transfer.ts, is_spent: false };
        threads.entry(caller.thread).or_default().latest[direction(transfer) as usize] =
            Some(latest);
        if tls.is_none_or(|tls| tls.owner.is_some()) {
            return;
        }
        let process = processes.entry(caller.process).or_insert_with(|| {
            *has_new_process = true;
            Process::default()
        });
        if !transfer.has(Transfer::SENT) {
            process.unanswered.insert(transfer.socket);
            return;
        }
        process.unanswered.remove(&transfer.socket);
        if let Some(Unsent { call, messages }) = self.writer_of(transfer, caller, context)
            && let Some((socket, shared)) = self.bind(&call, caller, transfer.socket, context)
        {
            messages.into_iter().for_each(|message| socket.queue(message));
            socket.send_queued(transfer.skipped + bytes.len() as u64, shared, context);
        }
    }

    /// Returns the plaintext of a write, if it can only be that of the thread's latest `SSL_write`.
    fn writer_of(
        &mut self,
        write: &Transfer,
        caller: &Caller,
        context: &Context,
    ) -> Option<Unsent> {
        let process = self.sessions.processes.get_mut(&caller.process)?;
        let records =
            self.sockets.get(&write.socket)?.socket.tls.as_ref()?.records(Direction::Sent);
        let fits = |it: &Unsent| records.has(it.call.len, Some(write.position));
        let found = process.unsent.iter().position(fits).map(|index| process.unsent.remove(index));
        let mut is_sure =
            is_complete(context) && process.crowded_at.is_none_or(|ts| context.now - ts > PATIENCE);
        for other in &mut process.unsent {
            is_sure &= !fits(other);
            if fits(other) || other.call.key == caller.thread && write.has(Transfer::ENDS_CALL) {
                other.messages.clear();
            }
        }
        found.filter(|it| is_sure && it.call.key == caller.thread && !it.messages.is_empty())
    }

    /// Returns the socket that the thread has just read, if plaintext of that length can only be its.
    fn reader_of(&mut self, len: u32, caller: &Caller, context: &Context) -> Option<u64> {
        let latest = self.sessions.threads.get_mut(&caller.thread)?.latest[0].as_mut()?;
        let others = &self.sessions.processes.get(&caller.process)?.unanswered;
        let fits = |id: &u64| {
            let tls = self.sockets.get(id).and_then(|it| it.socket.tls.as_ref());
            tls.is_some_and(|it| {
                it.owner.is_none() && it.records(Direction::Received).has(len, None)
            })
        };
        let is_sure = !std::mem::replace(&mut latest.is_spent, true)
            && fits(&latest.socket)
            && others.len() <= MAX_CANDIDATES
            && !others.iter().any(|id| *id != latest.socket && fits(id))
            && is_complete(context);
        is_sure.then_some(latest.socket)
    }

    /// Handles one record of a call.
    pub(in crate::model::requests) fn ssl_call(
        &mut self,
        call: &SslCall,
        caller: &Caller,
        bytes: &[u8],
        context: &mut Context,
    ) {
        let thread = self.sessions.threads.entry(caller.thread).or_default();
        if call.has(SslCall::FIRST) {
            thread.message = Some(Message::new(call));
        }
        thread.message.iter_mut().for_each(|message| message.add(call.skipped, bytes));
        let message = thread.message.take_if(|_| call.has(SslCall::LAST));
        let Some(message) = message.filter(Message::is_whole) else { return };
        let ssl = (caller.process, call.ssl);
        if call.operation == operation::FREE {
            return self.unbind(ssl);
        }
        let writes = call.operation == operation::WRITE;
        let direction = if writes { Direction::Sent } else { Direction::Received };
        let is_inside = |it: &Latest| it.ts >= call.entered_at && !call.has(SslCall::NESTED);
        let inside = thread.latest.map(|latest| latest.filter(is_inside).map(|it| it.socket));
        let own = inside[direction as usize];
        let id = own.or_else(|| self.bound(ssl, call, context)).or_else(|| {
            (!writes && message.len > 0).then(|| self.reader_of(message.len, caller, context))?
        });
        let Some(id) = id else {
            if writes && message.len > 0 {
                self.keep_unsent(call, message, caller, context.now);
            }
            return;
        };
        let Some((socket, shared)) = self.bind(call, caller, id, context) else { return };
        // A read can send session tickets, and a write can read them.
        let other = if writes { Direction::Received } else { Direction::Sent };
        if inside[other as usize] == Some(id) {
            socket.plaintext(other, &Message::default(), shared, context);
        }
        match writes && own.is_none() {
            true => socket.queue(message),
            false => socket.plaintext(direction, &message, shared, context),
        }
    }

    fn keep_unsent(&mut self, call: &SslCall, mut message: Message, caller: &Caller, now: Nanos) {
        let process = self.sessions.processes.entry(caller.process).or_default();
        let is_same = |it: &&mut Unsent| it.call.ssl == call.ssl && !it.messages.is_empty();
        if let Some(Unsent { messages, .. }) = process.unsent.iter_mut().find(is_same) {
            if messages.len() >= MAX_MESSAGES {
                message.forget_bytes();
            }
            return messages.push(message);
        }
        if process.unsent.len() >= MAX_CANDIDATES {
            (process.unsent, process.crowded_at) = (Vec::new(), Some(now));
        }
        process.unsent.push(Unsent { call: *call, messages: vec![message] });
    }

    fn bound(&mut self, ssl: Ssl, call: &SslCall, context: &Context) -> Option<u64> {
        let binding = self.sessions.bindings.get(&ssl)?;
        let is_its = |it: &Socket| {
            !it.is_closed() && it.tls.as_ref().is_some_and(|tls| tls.owner == Some(ssl))
        };
        if binding.placement == call.placement
            && !context.losses.any_since(Class::Requests, binding.confirmed_at)
            && self.sockets.get(&binding.socket).is_some_and(|it| is_its(&it.socket))
        {
            return Some(binding.socket);
        }
        self.unbind(ssl);
        None
    }

    /// Binds the call's `SSL` to a socket, and returns that if it speaks TLS.
    fn bind(
        &mut self,
        call: &SslCall,
        caller: &Caller,
        id: u64,
        context: &Context,
    ) -> Option<(&mut Socket, &mut super::Shared)> {
        let ssl = (caller.process, call.ssl);
        if self.sessions.bindings.get(&ssl).is_some_and(|it| it.socket != id) {
            self.unbind(ssl);
        }
        let socket = &mut self.sockets.get_mut(&id)?.socket;
        if socket.tls.as_mut()?.owner.replace(ssl).is_none()
            && let Some(process) = self.sessions.processes.get_mut(&caller.process)
        {
            process.unanswered.remove(&id);
            process.drop_unsent(call.ssl);
        }
        let binding = Binding { socket: id, placement: call.placement, confirmed_at: context.now };
        self.sessions.bindings.insert(ssl, binding);
        Some((socket, &mut self.shared))
    }

    fn unbind(&mut self, ssl: Ssl) {
        let binding = self.sessions.bindings.remove(&ssl);
        let socket = binding.and_then(|it| self.sockets.get_mut(&it.socket));
        if let Some(tls) = socket.and_then(|it| it.socket.tls.as_mut()) {
            tls.owner.take_if(|owner| *owner == ssl);
        }
        self.sessions.processes.entry(ssl.0).and_modify(|process| process.drop_unsent(ssl.1));
    }

    /// Forgets what belongs to sockets, threads and processes that are gone.
    pub(super) fn prune_sessions(&mut self, context: &Context) {
        let (Sessions { bindings, threads, processes, .. }, sockets) =
            (&mut self.sessions, &self.sockets);
        bindings.retain(|_, binding| sockets.contains_key(&binding.socket));
        threads.retain(|key, _| context.registry.threads.get(key).is_some_and(|it| !it.gone));
        processes.retain(|key, process| {
            process.unanswered.retain(|id| sockets.contains_key(id));
            process.unsent.retain(|it| context.now - (it.call.ts as Nanos) < PATIENCE);
            context.registry.processes.contains_key(key)
        });
    }
}

/// Returns whether no record was lost lately, which might have shown another candidate.
fn is_complete(context: &Context) -> bool {
    !context.losses.any_since(Class::Requests, context.now - PATIENCE)
}
