//! Cuts each thread's time at its reads and writes of requests, and keeps the stretches of which
//! some part may be the route's.

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::roles::Role;
use super::stretch::{Evidence, Owner, Stretch};
use super::{Route, first_read, own_task};
use crate::Task;
use crate::export::source::Source;
use crate::totals::requests::end;
use tracer_format::schema::{Nanos, Request, Side, ThreadId};
use tracer_format::sort::sorted;

/// An event loop may read several requests before it starts on any. Reads this close together may
/// be such a batch.
const BATCH: Nanos = 1_000_000;
/// Go preempts a goroutine after 10 ms, and leaves no row for that.
const MAX_SHARED_STRETCH: Nanos = 10_000_000;

/// At one instant a request is read before any ends, since it may be the one that ends.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    Read,
    /// The thread wrote a request of its own, or read the answer.
    Client,
    Answer,
    /// The request ended without an answer.
    Abandon,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Event {
    ts: Nanos,
    kind: Kind,
    /// The position of the task.
    task: usize,
    /// When the request was first read, and when it ended.
    request: (Nanos, Nanos),
    is_of_route: bool,
    /// Whether one thread has both ends of the request.
    stays: bool,
}

fn events_of(
    source: &Source,
    route: &Route,
    request: &Request,
    follows: &dyn Fn(&Task) -> bool,
) -> Result<[Event; 2]> {
    let tasks = &source.selection.tasks;
    let first = tasks.position(request.task_id)?;
    let answerer = request.end_task_id.filter(|_| request.dur.is_some());
    let last = answerer.map_or(Ok(first), |id| tasks.position(id))?;
    let stays = tasks.all()[first].thread_id == tasks.all()[last].thread_id;
    let is_of_route = route.has(request) && own_task(source.selection, request, follows)?.is_none();
    let (from, to) = (first_read(request), end(request));
    let event = |ts, kind, task| Event { ts, kind, task, request: (from, to), is_of_route, stays };
    Ok(match (request.side, answerer) {
        (Side::Server, Some(_)) => [event(from, Kind::Read, first), event(to, Kind::Answer, last)],
        (Side::Server, None) => [event(from, Kind::Read, first), event(to, Kind::Abandon, first)],
        _ => [event(from, Kind::Client, first), event(to, Kind::Client, last)],
    })
}

#[derive(Default)]
struct Thread {
    /// The time of its last event, and whose work followed that.
    last: Option<(Nanos, Owner)>,
    /// How many requests it has read and will itself end: of other routes, and of the route.
    open: [u64; 2],
    /// When it last read a request of another route, and when that ends.
    other: Option<(Nanos, Nanos)>,
    stretches: Vec<Stretch>,
}

impl Thread {
    fn advance(&mut self, event: Event, role: Role) {
        let Event { ts, kind, request, is_of_route, stays, .. } = event;
        let owner = if is_of_route { Owner::Route } else { Owner::Other };
        if role == Role::Worker {
            if kind == Kind::Answer {
                let start = self.last.map_or(request.0, |(since, _)| since.max(request.0));
                self.stretches
                    .extend(is_of_route.then(|| Stretch::new(start, ts, Evidence::Worker)));
                self.last = Some((ts, Owner::Unknown));
            }
            return;
        }
        let before = if kind == Kind::Answer { owner } else { Owner::Unknown };
        self.stretches.extend(self.stretch_to(event, before, role));
        self.last = Some((ts, if kind == Kind::Read { owner } else { Owner::Unknown }));
        let open = &mut self.open[usize::from(is_of_route)];
        match kind {
            Kind::Read => *open += u64::from(stays),
            Kind::Answer | Kind::Abandon => *open = open.saturating_sub(stays.into()),
            Kind::Client => {}
        }
        if kind == Kind::Read && stays && !is_of_route {
            self.other = Some(request);
        }
    }

    /// `before` says whose work came just before the event.
    fn stretch_to(&self, event: Event, before: Owner, role: Role) -> Option<Stretch> {
        let (mut start, mut after) = self.last.unwrap_or((Nanos::MIN, Owner::Unknown));
        if before == Owner::Route && start < event.request.0 {
            // What the thread did before another thread read the request was not for it.
            start = event.request.0;
            after = if after == Owner::Unknown { after } else { Owner::Other };
        }
        let is_alone = self.open[0] == 0 && self.open[1] > 0 && after != Owner::Other;
        let may_be_batched = self.other.is_some_and(|(read, end)| {
            after == Owner::Route && start.saturating_sub(read) < BATCH && start < end
        });
        let evidence = match role {
            Role::Reader if is_alone && before != Owner::Other => Evidence::Alone,
            _ if may_be_batched || ![after, before].contains(&Owner::Route) => return None,
            Role::Shared => Evidence::Edges { after, before, max: MAX_SHARED_STRETCH },
            _ => Evidence::Edges { after, before, max: Nanos::MAX },
        };
        (start < event.ts).then(|| Stretch::new(start, event.ts, evidence))
    }
}

/// Returns each thread's stretches, in order of time.
pub fn stretches(
    source: &Source,
    route: &Route,
    follows: &dyn Fn(&Task) -> bool,
) -> Result<FxHashMap<ThreadId, Vec<Stretch>>> {
    let tasks = source.selection.tasks.all();
    let roles = route.roles.of(tasks);
    let mut events = sorted(|| {
        source
            .rows::<Request>()
            .flat_map(|row| {
                match row.and_then(|request| events_of(source, route, &request, follows)) {
                    Ok(both) => both.map(|event| Some(Ok(event))),
                    Err(error) => [Some(Err(error)), None],
                }
            })
            .flatten()
    })?;
    let mut threads = FxHashMap::<_, Thread>::default();
    while let Some(event) = events.next()? {
        threads.entry(tasks[event.task].thread_id).or_default().advance(event, roles[event.task]);
    }
    Ok(threads.into_iter().map(|(id, thread)| (id, thread.stretches)).collect())
}
