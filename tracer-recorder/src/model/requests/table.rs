//! Holds the sockets that the scope has used, within a bound on memory.

mod openssl;

use std::ops::Range;

use rustc_hash::FxHashMap;
use tracer_format::schema::{AsyncId, Class, Gap, GapReason, Name, Nanos, Request, TaskId};

use super::by_task::Scheduling;
use super::ledger::Ledger;
use super::order::{Call, Order};
use super::peers;
use super::socket::{Context, Shared, Socket};
use crate::records::{Shutdown, ThreadKey, transport, unix_name};

/// Beyond any of these, the sockets that were used longest ago are forgotten.
const MAX_SOCKETS: usize = 1 << 17;
const MAX_BYTES: usize = 128 << 20;
const MAX_OPEN_REQUESTS: usize = 1 << 18;
/// How long a record waits for a write, a closed socket for its peer, and a path for its socket.
const PATIENCE: Nanos = 1_000_000_000;

struct Tracked {
    order: Order,
    socket: Socket,
}

pub struct Requests {
    sockets: FxHashMap<u64, Box<Tracked>>,
    /// The paths of Unix sockets whose first transfer is about to come, and when they were sent.
    paths: FxHashMap<u64, (Name, Nanos)>,
    shared: Shared,
    pub sessions: openssl::Sessions,
    /// Open requests that were cut because their sockets were forgotten, and since when.
    evicted: Option<Gap>,
}

impl Requests {
    /// Returns an empty table, whose requests' ids are above `last_id`.
    pub fn after(last_id: i64) -> Self {
        let (sockets, paths, names, peers, parents, task_parents, events) = Default::default();
        let shared =
            Shared { ledger: Ledger::after(last_id), names, peers, parents, task_parents, events };
        Self { sockets, paths, shared, sessions: Default::default(), evicted: None }
    }

    pub fn last_id(&self) -> i64 {
        self.shared.ledger.last_id
    }

    pub fn take_gap(&mut self) -> Option<Gap> {
        self.evicted.take()
    }

    /// Returns the tasks that later rows may refer to.
    pub fn tasks(&self) -> impl Iterator<Item = TaskId> {
        let rows = self.shared.ledger.entries().map(|entry| &entry.row);
        let held =
            self.sockets.values().flat_map(|it| it.order.held()).filter_map(|call| match call {
                Call::Transfer(_, caller) => Some(caller.task),
                Call::Shutdown(_, caller) => caller.map(|caller| caller.task),
            });
        rows.flat_map(|row| [Some(row.task_id), row.end_task_id]).flatten().chain(held)
    }

    /// Returns whether any task serves a request, so that what the scheduler does may matter.
    pub fn has_serving_tasks(&self) -> bool {
        !self.shared.task_parents.is_empty()
    }

    pub fn scheduled(&mut self, event: (AsyncId, Scheduling, Nanos), rows: &mut Vec<Request>) {
        self.shared.task_parents.scheduled(event, &mut self.shared.ledger, rows);
    }

    pub fn forget_scheduling(&mut self) {
        self.shared.task_parents.forget_scheduling();
    }

    pub fn name_socket(&mut self, id: u64, path: &[u8], now: Nanos) {
        if !self.sockets.contains_key(&id) {
            self.paths.insert(id, (unix_name(path).into(), now));
        }
    }

    pub(super) fn handle(&mut self, id: u64, call: Call, bytes: &[u8], context: &mut Context) {
        let tracked = match (self.sockets.entry(id), &call) {
            (std::collections::hash_map::Entry::Occupied(known), _) => known.into_mut(),
            (_, Call::Shutdown(..)) => return,
            (new, Call::Transfer(first, _)) => new.or_insert_with(|| {
                let path = self.paths.remove(&id).map(|(path, _)| path);
                Box::new(Tracked { order: Order::new(first), socket: Socket::new(first, path) })
            }),
        };
        let Tracked { order, socket } = &mut **tracked;
        order.accept(call, bytes, &mut |step| socket.step(step, &mut self.shared, context));
        if let Call::Transfer(transfer, caller) = &call {
            self.note_transfer(transfer, caller, bytes, context);
        }
        let Some(Tracked { socket, .. }) = self.sockets.get(&id).map(Box::as_ref) else { return };
        let (transport, is_closed) = (socket.transport, socket.is_closed());
        let peer = socket.link.peer.filter(|&peer| peer != id);
        if let Some(peer) =
            peer.filter(|_| socket.link.needs_peer() || transport == transport::UNIX)
            && let [Some(own), Some(peer)] = self.sockets.get_disjoint_mut([&id, &peer])
        {
            let ledger = &mut self.shared.ledger;
            peers::link(id, &mut own.socket.link, &mut peer.socket.link, ledger, context.rows);
        }
        if let (Call::Shutdown(shutdown, _), Some(peer)) = (&call, peer)
            && transport == transport::UNIX
            && !context.sees_unix_closes
        {
            self.infer_shutdown(peer, shutdown, context);
        }
        if is_closed && self.sockets.get(&id).is_some_and(|it| !it.socket.link.has_unlinked()) {
            self.forget(id, context);
        }
        self.shared.ledger.expire(context.now, context.rows);
        if self.sockets.len() > MAX_SOCKETS || self.shared.ledger.len() > MAX_OPEN_REQUESTS {
            self.evict(context);
        }
    }

    /// A Unix socket that finds one direction closed shows that its peer has closed the other.
    fn infer_shutdown(&mut self, peer: u64, found: &Shutdown, context: &mut Context) {
        let Some(Tracked { order, socket }) = self.sockets.get_mut(&peer).map(Box::as_mut) else {
            return;
        };
        let flags = if found.has(Shutdown::WRITES) { Shutdown::RESET } else { Shutdown::WRITES };
        // It may have been closed at any time since its latest call.
        let (ts, key, sent) = (socket.used_at as u64, ThreadKey::NONE, order.sent);
        let shutdown = Shutdown { ts, flags, key, sent, ..*found };
        let step = &mut |step: super::order::Step| socket.step(step, &mut self.shared, context);
        order.accept(Call::Shutdown(shutdown, None), &[], step);
    }

    fn forget(&mut self, id: u64, context: &mut Context) {
        if let Some(mut tracked) = self.sockets.remove(&id) {
            let Tracked { order, socket } = &mut *tracked;
            order.release(&mut |step| socket.step(step, &mut self.shared, context));
            socket.end(&mut self.shared, context);
        }
    }

    /// Returns the ids of the sockets that match, in order, so that the same records give the same rows.
    fn ids(&self, matches: impl Fn(&Tracked) -> bool) -> Vec<u64> {
        let matching = self.sockets.iter().filter(|(_, tracked)| matches(tracked));
        let mut ids = Vec::from_iter(matching.map(|(&id, _)| id));
        ids.sort_unstable();
        ids
    }

    /// Forgets a quarter of the sockets: closed ones first, then idle ones, and the oldest of each.
    fn evict(&mut self, context: &mut Context) {
        let rank = |it: &Socket| (!it.is_closed(), !it.is_idle(), it.used_at);
        let mut ranked =
            Vec::from_iter(self.sockets.iter().map(|(&id, it)| (rank(&it.socket), id)));
        ranked.sort_unstable();
        for &((_, is_busy, ts), id) in &ranked[..ranked.len().div_ceil(4)] {
            self.forget(id, context);
            if is_busy {
                let (class, reason) = (Class::Requests, GapReason::RateLimited);
                let ts = self.evicted.as_ref().map_or(ts, |gap| gap.ts.min(ts));
                let dur = context.now - ts;
                self.evicted = Some(Gap { ts, dur, cpu: None, class, reason, lost: None });
            }
        }
    }

    pub(super) fn flush(&mut self, context: &mut Context) {
        let is_old = |ts: Nanos| context.now - ts > PATIENCE;
        let stalled = self.ids(|it| it.order.held().next().is_some_and(|call| is_old(call.ts())));
        let over = self.ids(|it| is_old(it.socket.used_at) && it.socket.is_over(context));
        self.paths.retain(|_, (_, ts)| !is_old(*ts));
        for id in self.ids(|it| !it.socket.is_idle()).into_iter().chain(stalled.iter().copied()) {
            let Some(Tracked { order, socket }) = self.sockets.get_mut(&id).map(Box::as_mut) else {
                continue;
            };
            if stalled.binary_search(&id).is_ok() {
                order.release(&mut |step| socket.step(step, &mut self.shared, context));
            }
            socket.expire(&mut self.shared, context);
        }
        over.into_iter().for_each(|id| self.forget(id, context));
        while self.sockets.values().map(|it| it.socket.heap_bytes()).sum::<usize>() > MAX_BYTES {
            self.evict(context);
        }
        self.renew_links();
        self.prune_sessions(context);

        let Shared { ledger, parents, task_parents, peers, .. } = &mut self.shared;
        ledger.flush(context.rows);
        task_parents.flush(context.now, ledger);
        self.sockets.values_mut().for_each(|it| it.socket.link.prune(ledger));
        peers.flush();
        peers.forget_queries(ledger);
        let registry = context.registry;
        let is_alive = |key| registry.threads.get(&key).is_some_and(|thread| !thread.gone);
        parents.retain(is_alive, |key| registry.processes.contains_key(&key));
    }

    fn renew_links(&mut self) {
        let is_alone = |it: &Tracked| {
            !it.socket.link.is_paired
                || it.socket.link.peer.is_none_or(|peer| !self.sockets.contains_key(&peer))
        };
        for id in self.ids(is_alone) {
            self.sockets.entry(id).and_modify(|it| it.socket.link.renew());
        }
    }

    pub(super) fn end_all(&mut self, context: &mut Context) {
        self.ids(|_| true).into_iter().for_each(|id| self.forget(id, context));
        self.flush(context);
        (self.sockets, self.shared.parents, self.shared.task_parents, self.sessions) =
            Default::default();
    }

    pub(super) fn open_rows(&self, began: Range<Nanos>, context: &Context) -> Vec<Request> {
        let ledger = &self.shared.ledger;
        let open =
            ledger.entries().filter(|it| it.ended_at.is_none() && began.contains(&it.row.ts));
        let mut ids = Vec::from_iter(open.map(|entry| entry.socket));
        ids.sort_unstable();
        ids.dedup();
        let sockets = ids.iter().filter_map(|id| self.sockets.get(id));
        let rows = sockets.flat_map(|tracked| tracked.socket.open_rows(ledger, context));
        rows.filter(|row| began.contains(&row.ts)).collect()
    }
}
