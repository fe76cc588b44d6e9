//! Finds the kills for lack of memory and the retransmits that belong to an explanation.

use std::cmp::Reverse;
use std::ops::Range;

use anyhow::Result;
use indexmap::IndexMap;
use rustc_hash::{FxHashMap, FxHashSet};
use serde::Serialize;

use crate::critical_path::{Segment, critical_path};
use crate::events::{OomKill, Retransmit, each_retransmit, oom_kills};
use crate::stack_index::StackIndex;
use crate::subject::Subject;
use crate::{Selection, Task};
use tracer_format::schema::{Name, Nanos, ProcessId, Request, RequestId};

/// No line of descent is followed further, since a damaged trace may have a cycle.
const MAX_GENERATIONS: usize = 64;

#[derive(Default, Serialize)]
pub struct PathEvents<'a> {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub oom_kills: Vec<OomKill<'a>>,
    /// The most frequent come first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub retransmits: Vec<AwaitedRetransmits<'a>>,
}

/// The retransmits in one direction of a connection that the path was waiting on.
#[derive(Serialize)]
pub struct AwaitedRetransmits<'a> {
    pub from: String,
    pub to: String,
    pub count: u64,
    pub first_ts: Nanos,
    pub last_ts: Nanos,
    #[serde(skip)]
    pub waiter: Awaiter<'a>,
}

#[derive(Clone)]
pub enum Awaiter<'a> {
    Thread(&'a Task),
    /// A request, with its name.
    Request(Option<Name>),
}

impl<'a> PathEvents<'a> {
    /// If the question named no subject, `open` is the time that was searched. Any kill of a chosen task
    /// in it is then part of the answer.
    pub(super) fn of(
        selection: &'a Selection,
        stacks: &StackIndex,
        subject: &Subject,
        open: Option<&Range<Nanos>>,
    ) -> Result<Self> {
        // The subject of an incident ends at its kill.
        let time = subject.time.start..subject.time.end.saturating_add(1);
        let mut kills = oom_kills(selection, open.unwrap_or(&time))?;
        let mut all = Vec::new();
        each_retransmit(selection, &time, |retransmit| all.push(retransmit))?;
        if kills.is_empty() && all.is_empty() {
            return Ok(Self::default());
        }
        all.sort_by_key(|retransmit| retransmit.ts);

        let mut seen = OnPath { waiters: vec![None; all.len()], ..OnPath::default() };
        seen.requests.extend(subject.request.as_ref().map(|request| request.request_id));
        critical_path(selection, &stacks.sites, std::slice::from_ref(subject), |segment| {
            seen.add(segment, &all);
            Ok(())
        })?;
        seen.match_requests(selection, subject, &all)?;

        let own = selection.tasks.all()[subject.task].process_id;
        let parents = selection.tasks.all().iter().filter(|_| !kills.is_empty());
        let parents = parents.filter_map(|it| Some((it.process_id, it.parent_process_id?)));
        let parents = FxHashMap::from_iter(parents);
        // A request's or a call's process may have children that have nothing to do with it.
        let is_whole_thread = subject.request.is_none() && subject.call.is_none();
        let generations = if is_whole_thread { MAX_GENERATIONS } else { 1 };
        kills.retain(|OomKill { task, ts, .. }| {
            let line = std::iter::successors(Some(task.process_id), |it| parents.get(it).copied());
            let is_related = seen.processes.contains(&task.process_id)
                || line.take(generations).any(|process| process == own);
            open.is_some() && task.chosen || is_related && time.contains(ts)
        });
        Ok(Self { oom_kills: kills, retransmits: by_route(&all, seen.waiters) })
    }
}

#[derive(Default)]
struct OnPath<'a> {
    processes: FxHashSet<ProcessId>,
    /// The subject, and the requests whose answers the path waited for.
    requests: FxHashSet<RequestId>,
    /// For each retransmit, what on the path was waiting on its connection.
    waiters: Vec<Option<Awaiter<'a>>>,
}

impl<'a> OnPath<'a> {
    fn add(&mut self, segment: &Segment<'a>, all: &[Retransmit]) {
        let tasks = || segment.via.iter().map(|it| it.task).chain([segment.task]);
        self.processes.extend(tasks().map(|task| task.process_id));
        let duties = segment.via.iter().map(|it| &it.duty).chain([&segment.duty]);
        self.requests.extend(duties.filter_map(|duty| Some(duty.awaited()?.id)));

        let first = all.partition_point(|it| it.ts < segment.time.start);
        let during = all[first..].iter().take_while(|it| it.ts < segment.time.end);
        for (retransmit, waiter) in during.zip(&mut self.waiters[first..]) {
            let tids = &retransmit.fields.waiting_tids;
            let task = tasks().find(|task| task.tid.is_some_and(|tid| tids.contains(&tid)));
            *waiter = task.map(Awaiter::Thread);
        }
    }

    /// An event loop waits on no socket itself, but its requests know their connections.
    fn match_requests(
        &mut self,
        selection: &Selection,
        subject: &Subject,
        all: &[Retransmit],
    ) -> Result<()> {
        if self.requests.is_empty() || all.is_empty() {
            return Ok(());
        }
        let mut by_connection = FxHashMap::<_, Vec<usize>>::default();
        for (index, Retransmit { fields, .. }) in all.iter().enumerate() {
            by_connection.entry(connection(&fields.local, &fields.remote)).or_default().push(index);
        }
        for request in selection.trace.rows::<Request>(Some(subject.time.clone())) {
            let request = request?;
            let ends = request.local.as_deref().zip(request.remote.as_deref());
            let ends = ends.filter(|_| self.requests.contains(&request.request_id));
            let Some(indexes) = ends.and_then(|it| by_connection.get(&connection(it.0, it.1)))
            else {
                continue;
            };
            let end = request.ts.saturating_add(request.min_known_dur().unwrap_or(0));
            let first = indexes.partition_point(|&index| all[index].ts < request.ts);
            for &index in indexes[first..].iter().take_while(|&&index| all[index].ts <= end) {
                self.waiters[index] = Some(Awaiter::Request(request.name.clone()));
            }
        }
        Ok(())
    }
}

/// Returns the same for both ends.
fn connection(one: &str, other: &str) -> String {
    format!("{} {}", one.min(other), one.max(other))
}

fn by_route<'a>(
    all: &[Retransmit],
    waiters: Vec<Option<Awaiter<'a>>>,
) -> Vec<AwaitedRetransmits<'a>> {
    let mut routes = IndexMap::new();
    for (Retransmit { ts, fields, .. }, waiter) in all.iter().zip(waiters) {
        let (Some(waiter), [from, to]) = (waiter, fields.route()) else { continue };
        let route = routes.entry([from, to]).or_insert_with(|| AwaitedRetransmits {
            from: from.into(),
            to: to.into(),
            count: 0,
            first_ts: *ts,
            last_ts: *ts,
            waiter,
        });
        (route.count, route.last_ts) = (route.count + 1, *ts);
    }
    let mut routes = Vec::from_iter(routes.into_values());
    routes.sort_by_key(|route| Reverse(route.count));
    routes
}
