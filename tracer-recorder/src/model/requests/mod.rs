//! Turns the reads and writes of sockets into rows of `requests`.
//!
//! Each record goes to its `socket`. There `order` puts it in its place and finds what is missing,
//! and `tracer-protocols` finds the requests in its bytes. The `ledger` holds each request until its
//! row is final, while `peers`, `parents` and `by_task` look for the rows that it is linked to. `table`
//! holds the sockets, and this file connects it to the model.
//!
//! For TLS, `table::openssl` finds the socket of each `message` that the probes in OpenSSL have seen,
//! and `socket::plaintext` parses it in place of the ciphertext.
//!
//! No byte of a payload outlives its parsing, and none reaches a row.

mod by_task;
mod caller;
mod ledger;
mod message;
mod order;
mod parents;
mod peers;
mod socket;
mod table;
mod tls_records;

use std::ops::Range;

use tracer_common::async_tasks::{async_event, ready_source};
use tracer_format::schema::{AsyncId, Nanos, OptionalClass, ParkReason, Request};
use tracer_symbols::untrusted::Pid;

use super::{Model, Phase};
use crate::records::{AsyncEvent, SeenTask, Shutdown, SocketPath, SslCall, ThreadKey, Transfer};
use by_task::Scheduling;
use caller::Caller;
use order::Call;
use socket::Context;
pub use table::Requests;

impl Model {
    pub(super) fn transfer(&mut self, transfer: &Transfer, bytes: &[u8]) {
        if !self.records_requests(transfer.ts) {
            return;
        }
        // If the thread's description was lost, the socket's next record shows that bytes are missing.
        if let Some(caller) = self.caller(transfer.key, transfer.ts, transfer.task) {
            let (requests, mut context) = self.requests_in_context();
            requests.handle(
                transfer.socket,
                Call::Transfer(*transfer, caller),
                bytes,
                &mut context,
            );
            if std::mem::take(&mut self.requests.sessions.has_new_process)
                && let Some(process) = self.registry.processes.get(&caller.process)
            {
                self.host.speaks_tls(Pid(process.pid));
            }
        }
    }

    pub(super) fn ssl_call(&mut self, call: &SslCall, bytes: &[u8]) {
        if self.records_requests(call.ts)
            && let Some(caller) = self.caller(call.key, call.ts, SeenTask::NONE)
        {
            let (requests, mut context) = self.requests_in_context();
            requests.ssl_call(call, &caller, bytes, &mut context);
        }
    }

    pub(super) fn shutdown(&mut self, shutdown: &Shutdown) {
        if self.records_requests(shutdown.ts) {
            let is_in_scope = self.registry.in_scope_mut(shutdown.key).is_some();
            let caller = is_in_scope
                .then(|| self.caller(shutdown.key, shutdown.ts, SeenTask::NONE))
                .flatten();
            let (requests, mut context) = self.requests_in_context();
            requests.handle(shutdown.socket, Call::Shutdown(*shutdown, caller), &[], &mut context);
        }
    }

    pub(super) fn socket_path(&mut self, record: &SocketPath, path: &[u8]) {
        self.requests.name_socket(record.socket, path, self.now);
    }

    /// Handles an event of `task`, whose wait has this reason if it is waiting.
    pub(super) fn note_scheduling(
        &mut self,
        event: &AsyncEvent,
        task: AsyncId,
        reason: Option<ParkReason>,
    ) {
        let ts = event.ts as Nanos;
        let caller =
            || self.carried_at(event.key, ts).filter(|_| event.source == ready_source::CALLER);
        let what = match event.event {
            _ if matches!(reason, Some(ParkReason::Mutex | ParkReason::Gc)) => None,
            async_event::SPAWN => caller().map(Scheduling::CreatedBy),
            async_event::READY => caller().map(Scheduling::ReadiedBy),
            async_event::PARK => Some(Scheduling::Parked),
            async_event::EXIT => Some(Scheduling::Ended(event.entry)),
            _ => None,
        };
        if let Some(what) = what {
            self.requests.scheduled((task, what, ts), &mut self.rows.requests);
        }
    }

    fn records_requests(&self, ts: u64) -> bool {
        self.phase == Phase::Recording
            && ts as Nanos >= self.start
            && self.classes.covers(OptionalClass::Requests, ts as Nanos)
    }

    fn caller(&mut self, key: ThreadKey, ts: u64, seen: SeenTask) -> Option<Caller> {
        let task = self.registry.task_at(key, ts as Nanos, &mut self.rows)?;
        let thread = self.registry.threads.get(&key)?;
        let sleeps = self.classes.on.has(OptionalClass::Sched).then_some(thread.sleeps);
        let process = thread.process;
        let async_id = self.seen_task(process, seen).or(self.carried_at(key, ts as Nanos));
        Some(Caller { thread: key, process, task, async_id, sleeps })
    }

    fn requests_in_context(&mut self) -> (&mut Requests, Context<'_>) {
        let context = Context {
            since: self.classes.on_since[OptionalClass::Requests as usize].max(self.start),
            now: self.now,
            sees_unix_closes: self.config.sees_unix_closes,
            losses: &self.losses,
            registry: &self.registry,
            rows: &mut self.rows.requests,
        };
        (&mut self.requests, context)
    }

    /// Makes the rows of all requests that have ended.
    pub(super) fn flush_requests(&mut self) {
        let (requests, mut context) = self.requests_in_context();
        requests.flush(&mut context);
        if let Some(gap) = self.requests.take_gap() {
            self.rows.gaps.push(gap);
        }
    }

    /// Makes the rows of all requests, cutting those that are open, and forgets every socket.
    pub(super) fn end_requests(&mut self) {
        let (requests, mut context) = self.requests_in_context();
        requests.end_all(&mut context);
    }

    /// Returns a provisional row, with its final id, for each request that began in that time range
    /// and has no row yet.
    pub(super) fn open_requests(&mut self, began: Range<Nanos>) -> Vec<Request> {
        let (requests, context) = self.requests_in_context();
        requests.open_rows(began, &context)
    }
}
