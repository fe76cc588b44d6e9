//! Reads the requests around the subjects of a path. The rest of the table is only streamed past.

use std::ops::Range;

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::async_tasks::TaskRequests;
use super::duty::RequestInfo;
use super::marks::{Event, Mark, ThreadMarks};
use super::styles::{Habits, Style};
use crate::critical_path::activity::FieldSet;
use crate::retries::Sites;
use crate::subject::Subject;
use crate::{Grouping, Selection};
use tracer_format::intervals::Intervals;
use tracer_format::schema::{AsyncId, Class, Nanos, Protocol, Request, RequestId, Side};

/// The habits of threads are learned from this much time on each side of a subject.
const HABITS_MARGIN: Nanos = 1_000_000_000;
/// Requests are kept from as far around a subject as it is long, up to this.
const MAX_KEPT_MARGIN: Nanos = 100_000_000;
/// Past this many requests the shortest are dropped, and past this many waits all of those.
pub(super) const MAX_KEPT: usize = if cfg!(test) { 1 << 10 } else { 1 << 19 };

/// A row of `requests`. Tasks are given by their position.
pub struct NearRequest {
    pub info: RequestInfo,
    pub ts: Nanos,
    /// When a server first read it. For a client this is `ts`.
    pub read: Nanos,
    pub first_byte: Option<Nanos>,
    /// When it ended, or was last seen.
    pub end: Nanos,
    pub task: usize,
    pub end_task: Option<usize>,
    pub async_id: Option<AsyncId>,
    pub end_async_id: Option<AsyncId>,
    /// Requests of one lane are answered in turn. That is a connection, unless it is multiplexed.
    pub lane: i64,
    peer: Option<RequestId>,
    parent: Option<RequestId>,
}

impl NearRequest {
    fn of(Selection { tasks, .. }: &Selection, row: &Request) -> Result<Self> {
        let end = row.ts.saturating_add(row.min_known_dur().unwrap_or(0).max(0));
        let after = |dur: Nanos| row.ts.saturating_add(dur).clamp(row.ts, end);
        let is_multiplexed =
            matches!(row.protocol, Protocol::Http2 | Protocol::Grpc | Protocol::Dns);
        Ok(Self {
            info: RequestInfo::of(row),
            ts: row.ts,
            read: row.queue_dur.filter(|_| row.side == Side::Server).map_or(row.ts, after),
            first_byte: row.first_byte_dur.map(after),
            end,
            task: tasks.position(row.task_id)?,
            end_task: row.end_task_id.map(|id| tasks.position(id)).transpose()?,
            async_id: row.async_id,
            end_async_id: row.end_async_id,
            lane: if is_multiplexed { !row.request_id.0 } else { row.connection },
            peer: row.peer_request_id,
            parent: row.parent_request_id,
        })
    }

    pub fn is_server(&self) -> bool {
        self.info.side == Side::Server
    }

    /// Returns the last task that is known to have had the request.
    pub fn last_task(&self) -> usize {
        self.end_task.unwrap_or(self.task)
    }
}

/// A request is identified by its index in `all`, and a thread by the position of one of its tasks.
#[derive(Default)]
pub struct NearRequests {
    pub all: Vec<NearRequest>,
    /// By task: its thread.
    pub(super) threads: Vec<usize>,
    /// By task: the one that gives its service its name.
    pub(super) services: Vec<usize>,
    pub(super) marks: FxHashMap<usize, ThreadMarks>,
    /// By pool: the threads that answer its requests.
    pub(super) pools: FxHashMap<usize, Vec<usize>>,
    /// Some marks were dropped, so two that are next to each other may not have been.
    pub(super) is_thinned: bool,
    /// The trace has no runs or waits.
    pub lacks_sched: bool,
    pub(super) by_task: TaskRequests,
    indices: FxHashMap<RequestId, usize>,
    /// By client's request: the server's.
    peers: FxHashMap<usize, usize>,
    children: FxHashMap<usize, Vec<usize>>,
}

impl NearRequests {
    /// Reads nothing unless a subject is a request or an async task. `fields` gains those of the waits in which event
    /// loops idled.
    pub fn read(
        selection: &Selection,
        sites: &Sites,
        subjects: &[Subject],
        fields: &mut FieldSet,
    ) -> Result<Self> {
        let mut this = Self::default();
        let own = Vec::from_iter(subjects.iter().filter_map(|it| it.request.as_deref()));
        let is_wanted = !own.is_empty() || subjects.iter().any(|it| it.async_id.is_some());
        let Some((first, last)) = subjects.first().zip(subjects.last()).filter(|_| is_wanted)
        else {
            return Ok(this);
        };
        let widened = |time: Range<Nanos>, margin: Nanos| {
            (time.start.saturating_sub(margin), time.end.saturating_add(margin))
        };
        let around = |margin: &dyn Fn(&Subject) -> Nanos| {
            let times = subjects.iter().map(|it| widened(it.time.clone(), margin(it)));
            Intervals::union(times.collect())
        };
        let (near, kept) =
            (around(&|_| HABITS_MARGIN), around(&|it| it.dur().min(MAX_KEPT_MARGIN)));
        let (start, end) = widened(first.time.start..last.time.end, HABITS_MARGIN);

        let threads = selection.tasks.leaders(Grouping::Thread);
        this.threads = threads.clone();
        this.services = selection.tasks.leaders(Grouping::Command);
        this.lacks_sched = selection.lacks(Class::Sched);
        let mut habits = Habits::new(selection, &threads);
        let mut min_dur: Nanos = 0;
        for row in selection.trace.rows::<Request>(Some(start..end)) {
            let row = row?;
            if !near.touch(row.ts, row.ts.saturating_add(row.min_known_dur().unwrap_or(0))) {
                continue;
            }
            let request = NearRequest::of(selection, &row)?;
            habits.add_request(&request, row.local.as_deref());
            let is_long = |it: &NearRequest, min_dur| it.end.saturating_sub(it.ts) >= min_dur;
            let is_own = || own.iter().any(|it| it.request_id == row.request_id);
            if kept.touch(request.ts, request.end) && is_long(&request, min_dur) && !is_own() {
                this.all.push(request);
            }
            while this.all.len() >= MAX_KEPT && min_dur < Nanos::MAX {
                min_dur = min_dur.saturating_mul(2).max(1000);
                this.all.retain(|it| is_long(it, min_dur));
                this.is_thinned = true;
            }
        }
        for row in own {
            this.all.push(NearRequest::of(selection, row)?);
        }
        if this.is_empty() {
            return Ok(this);
        }
        this.link();
        this.by_task = TaskRequests::new(&this.all);
        this.is_thinned |= !habits.read_waits(sites, start..end, (&near, &kept), fields)?;
        this.mark();
        this.pools = habits.finish(&this.all, &mut this.marks);
        Ok(this)
    }

    fn link(&mut self) {
        self.indices = self.all.iter().enumerate().map(|(at, it)| (it.info.id, at)).collect();
        for (at, request) in self.all.iter().enumerate() {
            let peer = request.peer.and_then(|id| self.index(id));
            if let Some(peer) = peer.filter(|&it| self.all[it].is_server() != request.is_server()) {
                let (client, server) = if request.is_server() { (peer, at) } else { (at, peer) };
                self.peers.insert(client, server);
            }
            if let Some(parent) = self.parent(at) {
                self.children.entry(parent).or_default().push(at);
            }
        }
        for (at, request) in self.all.iter_mut().enumerate().filter(|(_, it)| !it.is_server()) {
            request.info.has_peer = self.peers.contains_key(&at);
        }
    }

    fn mark(&mut self) {
        for (at, request) in self.all.iter().enumerate() {
            let (first, last) = (self.threads[request.task], self.threads[request.last_task()]);
            let mut mark = |thread, ts, event| {
                self.marks.entry(thread).or_default().marks.push(Mark { ts, event })
            };
            let is_server = request.is_server();
            mark(first, request.read, if is_server { Event::Read(at) } else { Event::Sent(at) });
            if request.end_task.is_some() {
                let event = if is_server { Event::Answered(at) } else { Event::Received(at) };
                mark(last, request.end, event);
            }
            // No column says who wrote the first byte, which is in no doubt with only one thread.
            let first_byte = request.first_byte.filter(|&ts| ts < request.end && first == last);
            if is_server {
                first_byte.into_iter().for_each(|ts| mark(last, ts, Event::Answering(at)));
                self.marks.entry(last).or_default().served.push(at);
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub fn index(&self, id: RequestId) -> Option<usize> {
        self.indices.get(&id).copied()
    }

    /// Returns the server's row of a client's request.
    pub(super) fn peer(&self, client: usize) -> Option<usize> {
        self.peers.get(&client).copied()
    }

    /// Returns the server's request that a client's is known to have been made for.
    pub(super) fn parent(&self, client: usize) -> Option<usize> {
        let request = &self.all[client];
        let parent = self.index(request.parent.filter(|_| !request.is_server())?)?;
        self.all[parent].is_server().then_some(parent)
    }

    /// Returns whether a client's request may have been made for this server's.
    pub(super) fn may_be_for(&self, client: usize, server: usize) -> bool {
        let (client, server) = (&self.all[client], &self.all[server]);
        client.ts >= server.read && client.parent.is_none_or(|id| id == server.info.id)
    }

    pub(super) fn children(&self, server: usize) -> &[usize] {
        self.children.get(&server).map_or(&[], Vec::as_slice)
    }

    /// Returns the marks of a task's thread.
    pub(super) fn marks_of(&self, task: usize) -> Option<&ThreadMarks> {
        self.marks.get(&self.threads[task])
    }

    pub(super) fn style(&self, task: usize) -> Style {
        self.marks_of(task).map_or(Style::Blocking, |it| it.style)
    }
}
