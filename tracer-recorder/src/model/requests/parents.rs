//! Finds the server's request that a client's request was made for.
//!
//! No record says so, and a wrong parent is worse than none. So a request gets one only by these rules:
//!
//! - *The trace id*: exactly one request that the process serves has the same.
//! - *A proxy* passes a request on with the same target. Either that is the only one with this target,
//!   and the thread's previous call read it. Or the thread's next call passes the answer on to it,
//!   while no other answer with that target waits.
//! - *A blocking thread* serves one request at a time, and sleeps on the socket for each answer.
//! - *A chain*: the process serves just one request, and every step from its read to its answer
//!   follows from the one before, with no sleep and no other socket in between.
//!
//! The last two leave out a name that the thread has also sent while it served nothing. The rules
//! for async tasks are in `by_task`.

use std::hash::Hash;

use rustc_hash::{FxHashMap, FxHashSet};
use tracer_format::schema::{Name, Nanos, Protocol, Request, RequestId};

use super::caller::Caller;
use super::ledger::{Entry, Ledger, Standing};
use crate::records::{ProcessKey, ThreadKey};

pub const MAX_BACKGROUND_NAMES: usize = 256;
const MAX_CHAIN: usize = 1024;

/// A set of requests that can only name its member while it has exactly one.
#[derive(Clone, Copy, Default)]
pub struct Sole {
    pub count: u32,
    ids: i64,
}

impl Sole {
    pub fn add(&mut self, id: RequestId) {
        (self.count, self.ids) = (self.count + 1, self.ids ^ id.0);
    }

    pub fn remove(&mut self, id: RequestId) {
        (self.count, self.ids) = (self.count.saturating_sub(1), self.ids ^ id.0);
    }

    pub fn get(self) -> Option<RequestId> {
        (self.count == 1).then_some(RequestId(self.ids))
    }
}

/// A thread's latest call on a socket.
#[derive(Clone, Copy, Default)]
struct LastCall {
    socket: u64,
    ts: Nanos,
    /// The request that it began or answered.
    request: Option<RequestId>,
}

#[derive(Default)]
struct Worker {
    /// The requests that it has read, and whose answers have not begun.
    serving: Sole,
    last: LastCall,
    /// It has slept on a socket for an answer.
    blocks: bool,
    /// It has served two requests at once, or handed one to another thread.
    interleaves: bool,
    /// Whatever it serves has been seen from its start.
    is_known: bool,
    background: FxHashSet<Name>,
}

/// The requests with one target that a process serves.
#[derive(Default)]
struct Target {
    serving: Sole,
    /// How many more answers the process has got for it than it has given.
    ready: u32,
    /// The request that got one, if no other answer has been ready since.
    only_ready: Option<RequestId>,
}

#[derive(Default)]
struct Service {
    /// A request that is being answered stays here, since it may still make calls.
    serving: Sole,
    targets: FxHashMap<u64, Target>,
    traces: FxHashMap<[u8; 16], Sole>,
    /// A request that it serves, and then those that have followed from it.
    chain: Vec<RequestId>,
}

#[derive(Default)]
pub struct Parents {
    workers: FxHashMap<ThreadKey, Worker>,
    services: FxHashMap<ProcessKey, Service>,
}

/// What a server's request must have in common with a client's that is made for it.
pub struct Cause {
    handled_at: Nanos,
    local: Option<Name>,
    trace_id: Option<[u8; 16]>,
}

impl Cause {
    pub fn of(parent: &Entry) -> Self {
        Self {
            handled_at: parent.handled_at(),
            local: parent.row.local.clone(),
            trace_id: parent.trace_id,
        }
    }

    /// A process that calls itself serves requests that are like the call, and are not its cause.
    pub fn fits(&self, child: &Entry) -> bool {
        self.handled_at <= child.row.ts
            && (self.local.is_none() || self.local != child.row.remote)
            && self.trace_id.zip(child.trace_id).is_none_or(|(own, other)| own == other)
    }
}

impl Worker {
    /// Returns the request of the latest call, if the thread has not slept since.
    fn cause(&self, caller: &Caller) -> Option<RequestId> {
        self.last.request.filter(|_| caller.sleeps.is_some_and(|it| it.latest < self.last.ts))
    }

    fn is_background(&self, child: &Entry) -> bool {
        self.background.len() >= MAX_BACKGROUND_NAMES
            || child.row.name.as_ref().is_some_and(|name| self.background.contains(name))
    }

    fn blocking_parent(&self, child: &Entry, caller: &Caller) -> Option<RequestId> {
        let is_blocking = self.blocks && caller.sleeps.is_some_and(|it| !it.in_event_loop);
        let is_sure = is_blocking && !self.interleaves && child.thread == caller.thread;
        child.served.filter(|_| is_sure && !self.is_background(child))
    }
}

impl Parents {
    /// Notes a thread's call, after its events. One that concerns no `request` continues the thread's
    /// latest call if the socket is the same.
    pub fn called(&mut self, caller: &Caller, socket: u64, ts: Nanos, request: Option<RequestId>) {
        let last = &mut self.workers.entry(caller.thread).or_default().last;
        let request = request.or(last.request.filter(|_| last.socket == socket));
        *last = LastCall { socket, ts, request };
    }

    /// `is_complete` means that no records have been lost lately, so that the open requests are known.
    pub fn began(&mut self, entry: &mut Entry, caller: &Caller, is_complete: impl Fn() -> bool) {
        let id = entry.row.request_id;
        let worker = self.workers.entry(caller.thread).or_default();
        let service = self.services.entry(caller.process).or_default();
        if entry.is_server() {
            worker.serving.add(id);
            worker.interleaves |= worker.serving.count > 1;
            service.serving.add(id);
            service.chain.clear();
            service.chain.push(id);
            entry.standing = Standing::Served;
        } else if !is_complete() {
            entry.standing = Standing::Unknown;
        } else if service.serving.count == 0 {
            entry.standing = Standing::WhileIdle;
        } else {
            // What a thread has read says nothing of the task that it carries now.
            let served = worker.serving.get().filter(|_| caller.async_id.is_none());
            (entry.standing, entry.served) = (Standing::WhileServing, served);
            if service.chain.first().copied() == service.serving.get()
                && service.chain.last().copied() == worker.cause(caller)
                && (1..MAX_CHAIN).contains(&service.chain.len())
            {
                service.chain.push(id);
                entry.awaits_parent = true;
            }
        }
    }

    /// Handles the first name of a request.
    pub fn named(&mut self, id: RequestId, caller: Option<&Caller>, ledger: &mut Ledger) {
        let Some(entry) = ledger.get(id) else { return };
        let Some((service, worker)) =
            self.services.get_mut(&entry.process).zip(self.workers.get_mut(&entry.thread))
        else {
            return;
        };
        match entry.standing {
            Standing::WhileServing => {}
            Standing::Served => {
                entry.target.inspect(|&it| service.targets.entry(it).or_default().serving.add(id));
                entry.trace_id.inspect(|&it| service.traces.entry(it).or_default().add(id));
                return;
            }
            Standing::WhileIdle
                if worker.is_known && worker.background.len() < MAX_BACKGROUND_NAMES =>
            {
                return worker.background.extend(entry.row.name.clone());
            }
            Standing::WhileIdle | Standing::Unknown => return,
        }
        let by_trace = entry.trace_id.and_then(|it| service.traces.get(&it)?.get());
        let by_target = entry.target.and_then(|it| Some(service.targets.get(&it)?.serving));
        let just_read = by_target.and_then(Sole::get).filter(|&it| worker.last.request == Some(it));
        let blocking = caller.and_then(|caller| worker.blocking_parent(entry, caller));
        let parent = [by_trace, blocking, just_read]
            .into_iter()
            .flatten()
            .find(|&parent| ledger.get(parent).is_some_and(|parent| Cause::of(parent).fits(entry)));
        if let Some(entry) = ledger.get_mut(id) {
            (entry.row.parent_request_id, entry.has_task_parent) = (parent, false);
            entry.awaits_parent = parent.is_none() && (entry.awaits_parent || by_target.is_some());
        }
    }

    /// Handles a trace id that came after the name, as one behind long cookies does.
    pub fn traced(&mut self, id: RequestId, caller: Option<&Caller>, ledger: &mut Ledger) {
        let Some(entry) = ledger.get(id) else { return };
        if entry.standing != Standing::Served {
            self.named(id, caller, ledger);
        } else if let Some(service) = self.services.get_mut(&entry.process) {
            entry.trace_id.inspect(|&it| service.traces.entry(it).or_default().add(id));
        }
    }

    /// Handles the beginning of a request's answer, or its end if it got none. `caller` is the thread
    /// that has passed the answer or closed the socket.
    pub fn answered(
        &mut self,
        id: RequestId,
        caller: Option<&Caller>,
        ledger: &mut Ledger,
        rows: &mut Vec<Request>,
    ) {
        match ledger.get_mut(id) {
            Some(entry) if entry.is_server() => {
                self.gave_answer(id, caller, ledger, rows);
                // The end of a turn is only known at the next.
                let turn = ledger.get_mut(id).filter(|it| it.row.protocol == Protocol::Unknown);
                turn.into_iter().for_each(|turn| self.ended(turn));
            }
            Some(entry) => self.got_answer(entry, caller),
            None => {}
        }
    }

    pub fn ended(&mut self, entry: &mut Entry) {
        let id = entry.row.request_id;
        if std::mem::replace(&mut entry.standing, Standing::Unknown) == Standing::Served
            && let Some(service) = self.services.get_mut(&entry.process)
        {
            service.serving.remove(id);
            leave(&mut service.traces, entry.trace_id, id, |serving| serving);
            leave(&mut service.targets, entry.target, id, |target| &mut target.serving);
        }
    }

    fn got_answer(&mut self, child: &mut Entry, caller: Option<&Caller>) {
        let id = child.row.request_id;
        if let Some(target) = child.target
            && let Some(service) = self.services.get_mut(&child.process)
            && let Some(target) = service.targets.get_mut(&target)
        {
            target.ready += 1;
            target.only_ready = (target.ready == 1).then_some(id);
        }
        let Some(caller) = caller.filter(|caller| caller.thread == child.thread) else { return };
        let Some(worker) = self.workers.get_mut(&caller.thread) else { return };
        let has_slept = caller.sleeps.is_some_and(|sleeps| sleeps.on_socket >= worker.last.ts);
        worker.blocks |= worker.last.socket == child.socket && has_slept;
        if child.row.parent_request_id.is_none()
            && let Some(parent) = worker.blocking_parent(child, caller)
        {
            (child.row.parent_request_id, child.awaits_parent) = (Some(parent), false);
        }
    }

    fn gave_answer(
        &mut self,
        id: RequestId,
        caller: Option<&Caller>,
        ledger: &mut Ledger,
        rows: &mut Vec<Request>,
    ) {
        let Some(entry) = ledger.get(id) else { return };
        if let Some(reader) = self.workers.get_mut(&entry.thread) {
            reader.serving.remove(id);
            reader.is_known = caller.is_some();
            reader.interleaves |= caller.is_some_and(|caller| caller.thread != entry.thread);
        }
        let Some(service) = self.services.get_mut(&entry.process) else { return };
        let passed_on =
            entry.target.and_then(|it| service.targets.get_mut(&it)).and_then(|target| {
                target.ready = target.ready.saturating_sub(1);
                target.only_ready.take()
            });

        let Some((caller, writer)) =
            caller.and_then(|it| Some((it, self.workers.get(&it.thread)?)))
        else {
            return;
        };
        if passed_on.is_none() && service.chain.len() < 2 {
            return;
        }
        let cause = Cause::of(entry);
        let mut adopt = |child, is_sure: &dyn Fn(&Entry) -> bool| {
            if let Some(entry) =
                ledger.get_mut(child).filter(|it| it.awaits_parent && cause.fits(it) && is_sure(it))
            {
                (entry.row.parent_request_id, entry.awaits_parent) = (Some(id), false);
                ledger.settle(child, rows);
            }
        };
        if let Some(child) = passed_on.filter(|&child| writer.last.request == Some(child)) {
            adopt(child, &|_| true);
        }
        if let [first, children @ ..] = &service.chain[..]
            && *first == id
            && children.last().copied() == writer.cause(caller)
        {
            let is_own = |child: &Entry| {
                child.answered.or(child.ended_at.map(|ts| [ts; 2])).is_some()
                    && self.workers.get(&child.thread).is_some_and(|it| !it.is_background(child))
            };
            children.iter().for_each(|&child| adopt(child, &is_own));
        }
    }

    /// Forgets the threads and processes that are gone and serve nothing.
    pub fn retain(
        &mut self,
        is_alive: impl Fn(ThreadKey) -> bool,
        exists: impl Fn(ProcessKey) -> bool,
    ) {
        self.workers.retain(|&key, worker| worker.serving.count > 0 || is_alive(key));
        self.services.retain(|&key, service| service.serving.count > 0 || exists(key));
    }
}

/// Takes a request out of the set for `key`, and drops the set with its last member.
fn leave<K: Hash + Eq, V>(
    sets: &mut FxHashMap<K, V>,
    key: Option<K>,
    id: RequestId,
    serving: fn(&mut V) -> &mut Sole,
) {
    if let Some(key) = key
        && let Some(serving) = sets.get_mut(&key).map(serving)
    {
        serving.remove(id);
        if serving.count == 0 {
            sets.remove(&key);
        }
    }
}
