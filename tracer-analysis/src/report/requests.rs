//! `--by request` and `--by caller`: the rate, errors and latency of requests, and who calls whom.

use anyhow::Result;
use serde::Serialize;

use super::identity::PodColumns;
use super::view::View;
use crate::Selection;
use crate::long_polls::{MIN_POLL, long_polls};
use crate::stack_index::StackIndex;
use crate::stalls::slowest_requests;
use crate::totals::requests::{
    Edge, Latency, Party, RequestGroup, RequestGroups, Waiting, callers,
};
use tracer_format::schema::{Name, Nanos, Protocol, Side};

/// A route is failing if it answers with this many errors, and with one in so many requests.
const MIN_ERRORS: u64 = 5;
const MAX_REQUESTS_PER_ERROR: u64 = 20;

/// The requests of one name, on one side of one service.
#[derive(Clone, Default, Serialize)]
pub struct RequestRow {
    pub name: Option<Name>,
    pub side: &'static str,
    /// The name of the service's processes.
    pub comm: Name,
    pub container: Option<Name>,
    #[serde(flatten)]
    pub figures: Figures,
    pub queue_p50: Option<Nanos>,
    pub queue_p99: Option<Nanos>,
    /// If there are several, they are joined with commas.
    pub protocol: String,
    pub open_ended: bool,
    pub long_poll: bool,
    /// It is like a long poll, but none has had an answer.
    pub may_hang: bool,
    #[serde(flatten)]
    pub pod: PodColumns,
    /// The service, as in `nginx in web`.
    #[serde(skip)]
    pub service: String,
}

/// The requests from one service or address to another.
#[derive(Default, Serialize)]
pub struct CallerRow {
    pub caller_comm: Option<Name>,
    pub caller_container: Option<Name>,
    pub caller_address: Option<Name>,
    pub callee_comm: Option<Name>,
    pub callee_container: Option<Name>,
    pub callee_address: Option<Name>,
    pub protocol: &'static str,
    #[serde(flatten)]
    pub figures: Figures,
    /// The two ends, as in `nginx in web` or `10.0.0.7:5432`.
    #[serde(skip)]
    pub caller: String,
    #[serde(skip)]
    pub callee: String,
}

/// `p50`, `p99` and `max` are of the answered requests. The `least_*` fields are lower bounds that
/// also count the others.
#[derive(Clone, Default, Serialize)]
pub struct Figures {
    pub count: u64,
    pub failed: u64,
    pub p50: Option<Nanos>,
    pub p99: Option<Nanos>,
    pub max: Option<Nanos>,
    /// The count for each second of the window.
    pub rate: Option<f64>,
    pub closed: u64,
    pub unanswered: u64,
    pub least_p50: Option<Nanos>,
    pub least_p99: Option<Nanos>,
    pub least_max: Option<Nanos>,
    pub longest_unanswered: Option<Nanos>,
    pub total_dur: Nanos,
    /// The request that took `least_max`.
    pub slowest_request_id: Option<i64>,
    pub exact_percentiles: bool,
}

/// The requests of a selection, from which each view of them is made.
pub struct Requests<'a> {
    selection: &'a Selection,
    pub(crate) groups: RequestGroups<'a>,
}

/// Marks the servers' groups that `explain` takes for long polls, and the clients' of a name that is
/// one at every server.
fn mark_long_polls(selection: &Selection, groups: &mut [RequestGroup]) -> Result<()> {
    let is_served =
        |it: &RequestGroup| it.side == Side::Server && it.waiting != Some(Waiting::OpenEnded);
    let is_long =
        |it: &RequestGroup| it.latency.slowest_of_all().is_some_and(|it| it.0 >= MIN_POLL);
    if !groups.iter().any(|it| is_served(it) && is_long(it)) {
        return Ok(());
    }
    let (_, names) =
        slowest_requests(selection, &(selection.window.start()..selection.window.end()))?;
    for poll in long_polls(selection, &StackIndex::read(&selection.trace)?, &names)? {
        let slowest = &names[poll.index];
        let name = slowest.subject.request.as_ref().and_then(|it| it.name.as_ref());
        let mut named = Vec::from_iter(groups.iter_mut().filter(|it| it.name.as_ref() == name));
        named.retain(|it| it.waiting.is_none());
        let is_own = |it: &RequestGroup| is_served(it) && it.service == slowest.service;
        let is_last = named.iter().all(|it| is_own(it) || !is_served(it));
        for group in named.into_iter().filter(|it| is_last || is_own(it)) {
            group.waiting =
                Some(if poll.may_hang { Waiting::HangOrPoll } else { Waiting::LongPoll });
        }
    }
    Ok(())
}

impl<'a> Requests<'a> {
    pub fn read(selection: &'a Selection) -> Result<Self> {
        Ok(Self {
            selection,
            groups: RequestGroups::read(selection, |all| mark_long_polls(selection, all))?,
        })
    }

    /// Returns a row for each name, side and service. Servers come first, with the most time first.
    pub fn by_request(&self, limit: Option<usize>) -> View<'_, RequestRow> {
        View::new(self.groups.all.iter().collect(), limit, |group| self.row(group))
    }

    /// Returns a row for each caller, callee and protocol, with the most time first.
    pub fn by_caller(&self, limit: Option<usize>) -> Result<View<'_, CallerRow>> {
        Ok(View::new(callers(self.selection, &self.groups)?, limit, |edge| self.edge(edge)))
    }

    /// Returns the row with the request that is most worth explaining: the slowest of a server. A
    /// turn or a long poll is taken only for lack of any other.
    pub fn slowest(&self) -> Option<RequestRow> {
        let served = self.groups.all.iter().filter(|it| {
            it.side == Side::Server
                && it.waiting != Some(Waiting::OpenEnded)
                // Turns that were never answered may be traffic in one direction.
                && (it.latency.slowest.is_some() || !it.is_unknown())
                && it.latency.slowest_of_all().is_some()
        });
        let rank = |it: &&RequestGroup| {
            (it.waiting != Some(Waiting::LongPoll), !it.is_unknown(), it.latency.slowest_of_all())
        };
        served.max_by_key(rank).map(|group| self.row(group))
    }

    /// Returns the route that answered with the most errors, if it did so often. Databases and DNS
    /// are left out, since their clients expect errors, and so are requests that a client gave up.
    pub fn failing(&self) -> Option<RequestRow> {
        let errors = |it: &&RequestGroup| it.latency.failed.saturating_sub(it.latency.closed);
        let is_route =
            |it: &Protocol| matches!(it, Protocol::Http | Protocol::Http2 | Protocol::Grpc);
        let failing = self.groups.all.iter().filter(|it| {
            it.side == Side::Server
                && it.protocols.iter().all(is_route)
                && errors(it) >= MIN_ERRORS.max(it.latency.count / MAX_REQUESTS_PER_ERROR)
        });
        failing.max_by_key(errors).map(|group| self.row(group))
    }

    fn row(&self, group: &RequestGroup) -> RequestRow {
        let task = &self.selection.tasks.all()[group.service];
        RequestRow {
            name: group.name.clone(),
            side: group.side.as_str(),
            comm: task.comm.clone(),
            container: task.container.as_ref().map(|it| it.name.clone()),
            figures: self.figures(&group.latency),
            queue_p50: group.latency.queue.p50,
            queue_p99: group.latency.queue.p99,
            protocol: Vec::from_iter(group.protocols.iter().map(|it| it.as_str())).join(","),
            open_ended: group.waiting == Some(Waiting::OpenEnded),
            long_poll: group.waiting == Some(Waiting::LongPoll),
            may_hang: group.waiting == Some(Waiting::HangOrPoll),
            pod: PodColumns::of(task),
            service: task.label_without_ids(),
        }
    }

    fn edge(&self, edge: &Edge) -> CallerRow {
        let describe = |party: &Party| match party {
            Party::Service(position) => {
                let task = &self.selection.tasks.all()[*position];
                let container = task.container.as_ref().map(|it| it.name.clone());
                (Some(task.comm.clone()), container, None, task.label_without_ids())
            }
            Party::Address(address) => {
                (None, None, address.clone(), address.as_deref().unwrap_or("[unknown]").into())
            }
        };
        let (caller_comm, caller_container, caller_address, caller) = describe(&edge.caller);
        let (callee_comm, callee_container, callee_address, callee) = describe(&edge.callee);
        CallerRow {
            caller_comm,
            caller_container,
            caller_address,
            callee_comm,
            callee_container,
            callee_address,
            protocol: edge.protocol.as_str(),
            figures: self.figures(&edge.latency),
            caller,
            callee,
        }
    }

    fn figures(&self, latency: &Latency) -> Figures {
        let Latency { count, failed, closed, unanswered, percentiles, raised, .. } = *latency;
        let seconds = self.selection.window.dur() as f64 / 1e9;
        Figures {
            count,
            failed,
            p50: percentiles.p50,
            p99: percentiles.p99,
            max: latency.max(),
            rate: (seconds > 0.0).then(|| count as f64 / seconds),
            closed,
            unanswered,
            least_p50: raised.p50.or(percentiles.p50),
            least_p99: raised.p99.or(percentiles.p99),
            least_max: latency.slowest_of_all().map(|(dur, _)| dur),
            longest_unanswered: latency.longest_unanswered.map(|(dur, _)| dur),
            total_dur: latency.total,
            slowest_request_id: latency.slowest_of_all().map(|(_, id)| id.0),
            exact_percentiles: !percentiles.approximate,
        }
    }
}
