//! What the requests say of an async task: which one it serves, and whose answer it waits for.

use std::ops::Range;

use anyhow::Result;
use rustc_hash::{FxHashMap, FxHashSet};

use super::duty::{Duty, Hold, Queue};
use super::near::{NearRequest, NearRequests};
use super::plan::{Phase, Plan};
use crate::critical_path::activity::Activity;
use crate::critical_path::async_tasks::{Sightings, TaskHistory, Who};
use crate::critical_path::cursor::{Visit, Walk};
use tracer_format::schema::{AsyncId, Nanos, ParkReason};

/// A task that has a request sent for it parks within this time of that.
const MAX_SENDING: Nanos = 20_000_000;
/// Of the requests that a task has open at once, this many are searched.
const MAX_OPEN: usize = 256;

/// By task: the requests that it had last, in order of their ends.
#[derive(Default)]
pub struct TaskRequests {
    served: FxHashMap<AsyncId, Vec<usize>>,
    asked: FxHashMap<AsyncId, Vec<usize>>,
}

impl TaskRequests {
    pub(super) fn new(all: &[NearRequest]) -> Self {
        let mut this = Self::default();
        for (at, request) in all.iter().enumerate() {
            let own = if request.is_server() { &mut this.served } else { &mut this.asked };
            request.last_async_id().into_iter().for_each(|id| own.entry(id).or_default().push(at));
        }
        let lists = this.served.values_mut().chain(this.asked.values_mut());
        lists.for_each(|own| own.sort_by_key(|&at| all[at].end));
        this
    }
}

impl NearRequest {
    /// Returns the last async task that is known to have had the request.
    pub fn last_async_id(&self) -> Option<AsyncId> {
        self.end_async_id.or(self.async_id.filter(|_| self.end_task.is_none()))
    }

    /// Returns the task that both began and ended it.
    pub(super) fn only_async_id(&self) -> Option<AsyncId> {
        self.async_id.filter(|&id| self.last_async_id() == Some(id))
    }
}

impl NearRequests {
    /// Returns the server's request that a task had just before `now`, and since when that holds.
    pub fn duty_of_task(&self, id: AsyncId, now: Nanos) -> (Duty<usize>, Nanos) {
        let own = self.by_task.served.get(&id).map_or(&[][..], Vec::as_slice);
        let (earlier, later) = own.split_at(own.partition_point(|&it| self.all[it].end < now));
        // One task may write the answers of many, which says nothing of whom it works for.
        let is_open = |&it: &usize| self.all[it].read < now && self.all[it].async_id == Some(id);
        let serving = later.first().copied().filter(is_open);
        let since =
            serving.map(|it| self.all[it].read).or(earlier.last().map(|&it| self.all[it].end));
        (Duty { serving, ..Duty::default() }, since.unwrap_or(Nanos::MIN))
    }

    /// Returns the clients' requests of a task that are open just before `now`, in order of their ends.
    fn asked_by(&self, id: AsyncId, now: Nanos) -> impl Iterator<Item = usize> + Clone {
        let own = self.by_task.asked.get(&id).map_or(&[][..], Vec::as_slice);
        let later = &own[own.partition_point(|&it| self.all[it].end < now)..];
        later.iter().copied().take(MAX_OPEN).filter(move |&it| self.all[it].ts < now)
    }

    /// Returns when the server wrote the end of its answer to a client's request.
    pub fn answered_at(&self, client: usize) -> Option<Nanos> {
        Some(&self.all[self.peer(client)?]).filter(|it| it.info.is_answered()).map(|it| it.end)
    }

    /// Returns the tasks of servers' requests that have no runs or waits.
    pub fn unfollowed(&self, tasks: &TaskHistory) -> FxHashSet<AsyncId> {
        let served = self.all.iter().filter(|it| it.is_server());
        served.filter_map(NearRequest::only_async_id).filter(|&id| !tasks.follows(id)).collect()
    }

    /// Returns the instants at which a request shows which task a thread carried.
    pub fn sightings(&self) -> impl Iterator<Item = (Nanos, usize, Option<AsyncId>)> {
        let ends = |it: &NearRequest| {
            [(it.read, it.task, it.async_id), (it.end, it.last_task(), it.end_async_id)]
        };
        self.all.iter().flat_map(ends).filter(|(.., id)| id.is_some())
    }

    /// Plans a request whose last task has runs and waits, which say all that is needed.
    pub(super) fn plan_in_tasks(&self, at: usize, tasks: &TaskHistory) -> Option<Plan> {
        let request = &self.all[at];
        let last = request.last_async_id().filter(|&id| tasks.follows(id))?;
        let mut plan = Plan::new(Phase::InTasks { last });
        let unread = match request.async_id.filter(|&id| tasks.follows(id)) {
            Some(reader) => Phase::Unread { reader },
            None => Phase::Queued { queue: Queue::Socket, task: request.task },
        };
        if request.is_server() {
            plan.set(Nanos::MIN..request.read, unread);
        }
        Some(plan)
    }

    /// Plans the `time` of a task that has no runs or waits, from the requests made by it or for it.
    pub fn plan_for_task(&self, id: AsyncId, time: Range<Nanos>, sightings: &Sightings) -> Plan {
        let is_within = |&at: &usize| time.start <= self.all[at].ts && self.all[at].end <= time.end;
        let own = self.by_task.asked.get(&id).into_iter().flatten();
        let served = self.by_task.served.get(&id).into_iter().flatten();
        let served = served.filter(|&&it| self.all[it].async_id == Some(id));
        let children = served.flat_map(|&server| self.children(server));
        let mut asked = Vec::from_iter(own.chain(children).copied().filter(is_within));
        asked.sort_by_key(|&client| self.all[client].end);
        let mut plan = Plan::new(Phase::Parked);
        for client in asked {
            let time = self.all[client].ts..self.all[client].end;
            plan.set(time, Phase::Asking { client, inferred: false });
        }
        plan.with_sightings(id, time, sightings)
    }
}

impl Plan {
    pub(super) fn with_sightings(
        mut self,
        id: AsyncId,
        time: Range<Nanos>,
        all: &Sightings,
    ) -> Self {
        for (own, task) in all.of(id, time.clone()) {
            let own = own.start.max(time.start)..own.end.min(time.end);
            self.set(own, Phase::On { task: *task, inferred: false });
        }
        self
    }
}

impl Walk {
    /// Returns the client's request whose answer the parked task in `visit` waits for.
    pub fn awaited_by_task(&self, visit: Visit, wait: &Activity, has_waker: bool) -> Option<usize> {
        use ParkReason::{Gc, Mutex, Net, Sleep};
        let (requests, now, id) = (&self.path.requests, self.now, visit.async_id?);
        let reason = self.park_reason(wait);
        if requests.is_empty() || matches!(reason, Some(Mutex | Sleep | Gc)) {
            return None;
        }
        // A task that reads the answers of many has just read the one that its waiter wanted.
        let mut own = requests.asked_by(id, now).filter(|_| reason == Some(Net) || !has_waker);
        let entered = visit.entered.map_or(Nanos::MIN, |it| it.at);
        let read = own.clone().take_while(|&it| requests.all[it].end <= entered).last();
        if let Some(client) = read.or_else(|| own.next()) {
            return Some(client);
        }
        // After a timeout, no wakeup leads to the task that would have read the answer.
        let mut waiters = self.visits.iter().rev().take(MAX_OPEN);
        let is_own =
            |&it: &usize| requests.all[it].async_id.is_some_and(|it| it.image() == id.image());
        let server =
            visit.duty.serving.or_else(|| waiters.find_map(|it| it.request).filter(is_own));
        let delay = |&it: &usize| requests.all[it].ts.abs_diff(wait.ts);
        let is_unanswered = |it: &usize| {
            let client = &requests.all[*it];
            let is_late = client.end >= wait.woke || !client.info.is_answered();
            client.ts < now && now <= client.end && is_late && delay(it) <= MAX_SENDING as u64
        };
        let children = requests.children(server.filter(|_| !has_waker)?);
        children.iter().copied().filter(is_unanswered).min_by_key(delay)
    }

    /// Leads a parked task's wait into the server's request, if that is under way. Otherwise it notes
    /// the request in `visit`, and returns since when only a wakeup can lead on.
    pub fn step_awaiting(
        &mut self,
        visit: &mut Visit,
        client: usize,
        wait: Activity,
    ) -> Result<Option<Nanos>> {
        let requests = &self.path.requests;
        let asked = requests.all[client].ts;
        visit.duty.hold = Some(Hold::Answer(client));
        match requests.peer(client).map(|peer| &requests.all[peer]) {
            Some(served) if self.now > served.end => Ok(Some(served.end.max(asked))),
            Some(served) if self.now > served.ts => {
                let floor = visit.floor.max(wait.ts).max(asked);
                self.follow_answer(Visit { floor, ..*visit }, client, wait).map(|()| None)
            }
            _ => Ok(Some(asked)),
        }
    }

    /// Moves a request to the `waker`, if the parked task in `visit` did not have it yet. A task that is
    /// older than the request gets it from one that was started for it, or as it idles.
    pub fn hands_over(&mut self, visit: Visit, wait: &Activity, waker: Who) -> bool {
        let Some(request) = visit.request.map(|it| &self.path.requests.all[it]) else {
            return false;
        };
        let (Some(own), Who::Task(waker)) = (visit.async_id, waker) else { return false };
        let lives = &self.path.tasks.lives;
        let is_for_it = |id| lives.creation(id).is_some_and(|it| it.ts >= request.read);
        let hands_over = request.is_server()
            && request.only_async_id().is_none()
            && waker.image() == own.image()
            && !is_for_it(own)
            && (is_for_it(waker) || wait.ts <= request.read || request.async_id == Some(waker));
        if hands_over {
            self.followed += 1;
            self.top().async_id = Some(waker);
        }
        hands_over
    }
}
