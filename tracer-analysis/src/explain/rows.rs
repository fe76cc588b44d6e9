//! The rows that programs read: every segment of a path, and the lines of a comparison.

use anyhow::Result;
use rustc_hash::FxHashMap;
use serde::ser::{Error, SerializeSeq};
use serde::{Serialize, Serializer};

use super::line::{Line, Role};
use crate::blocked::Blocked;
use crate::critical_path::{
    AsyncTask, CpuHolder, Duty, Hold, RequestInfo, Segment, ThreadState, Unknown, Waiter, Woken,
    critical_path,
};
use crate::stack_index::StackIndex;
use crate::subject::Subject;
use crate::{Selection, Taker, Task};
use tracer_format::schema::{Name, Nanos, Stack, StackId};

#[derive(Default, Serialize)]
pub struct SegmentRow<'a> {
    /// The time from the beginning of the subject.
    pub start: Nanos,
    pub dur: Nanos,
    pub pid: Option<i32>,
    pub tid: Option<i32>,
    pub comm: &'a str,
    pub container: Option<&'a Name>,
    pub state: &'static str,
    pub reason: Option<&'static str>,
    pub culprit: Option<String>,
    /// The commonest stack, leaf first.
    pub functions: &'a [Name],
    pub culprit_pid: Option<i32>,
    pub culprit_tid: Option<i32>,
    pub culprit_container: Option<&'a Name>,
    /// The cgroup whose quota throttled the thread.
    pub quota: Option<&'a Name>,
    /// The threads that wait meanwhile, outermost first.
    pub via: Vec<WaiterRow<'a>>,
    /// The requests that the segment is within, outermost first.
    pub requests: Vec<RequestRow<'a>>,
    /// The outermost queue that a request stands in meanwhile.
    pub queue: Option<&'static str>,
    /// Only the order of reads and writes ties the segment to the subject.
    pub inferred: bool,
    /// The goroutine or the like that `state` and `reason` describe.
    pub async_id: Option<i64>,
    pub culprit_async_id: Option<i64>,
    /// The cgroup whose memory limit made the thread wait or reclaim.
    pub limit_cgroup: Option<&'a Name>,
    /// The file, the peer or the lock that a blocked thread waits on.
    pub object: Option<&'a Name>,
}

#[derive(Serialize)]
pub struct RequestRow<'a> {
    pub request_id: i64,
    pub name: Option<&'a Name>,
    pub side: &'static str,
}

#[derive(Serialize)]
pub struct WaiterRow<'a> {
    pub comm: &'a str,
    pub pid: Option<i32>,
    pub reason: Option<&'static str>,
    pub tid: Option<i32>,
    pub unanswered: bool,
    /// The request that the thread serves, or that is queued for it.
    pub request_id: Option<i64>,
    pub queue: Option<&'static str>,
    /// The number of workers, if the request is queued because all of them are busy.
    pub workers: Option<usize>,
    pub idle_in_transaction: bool,
    pub async_id: Option<i64>,
    pub object: Option<&'a Name>,
}

/// A line of the comparison of slow calls with typical ones. Its times are means.
#[derive(Default, Serialize)]
pub struct ContrastRow<'a> {
    pub extra: Nanos,
    pub slow: Nanos,
    pub typical: Nanos,
    pub depth: usize,
    pub comm: &'a str,
    pub container: Option<&'a Name>,
    pub state: &'static str,
    pub reason: Option<&'static str>,
    pub culprit: Option<String>,
    #[serde(rename = "where")]
    pub place: Option<Name>,
    /// The name of the request whose answer the line waits for.
    pub awaits: Option<Name>,
    pub queue: Option<&'static str>,
}

/// The segments of a subject's path. They are found again each time that they are iterated or
/// serialized, and never held in memory together.
pub struct Segments<'a> {
    pub(super) selection: &'a Selection,
    pub(super) stacks: StackIndex,
    pub(super) subject: Subject,
}

impl Segments<'_> {
    pub fn for_each(&self, mut each: impl FnMut(&SegmentRow) -> Result<()>) -> Result<()> {
        let Self { selection, stacks, subject } = self;
        let rows = selection.trace.rows::<Stack>(None);
        let functions = rows.map(|stack| stack.map(|it| (it.stack_id, it.functions)));
        let functions = functions.collect::<Result<FxHashMap<_, _>>>()?;
        critical_path(selection, &stacks.sites, std::slice::from_ref(subject), |segment| {
            each(&SegmentRow::of(segment, subject.time.start, &functions))
        })
    }
}

impl Serialize for Segments<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        // The serializer's own error is passed on unchanged, since it may be a closed pipe.
        let mut sequence = serializer.serialize_seq(None)?;
        let mut own_error = None;
        let result = self.for_each(|row| {
            own_error = sequence.serialize_element(row).err();
            anyhow::ensure!(own_error.is_none(), "cannot serialize a segment");
            Ok(())
        });
        match result {
            Ok(()) => sequence.end(),
            Err(error) => Err(own_error.unwrap_or_else(|| S::Error::custom(format!("{error:#}")))),
        }
    }
}

impl<'a> SegmentRow<'a> {
    fn of(
        segment: &'a Segment,
        start: Nanos,
        functions: &'a FxHashMap<StackId, Vec<Name>>,
    ) -> Self {
        let Segment { time, task, async_task, state, stacks, via, duty, .. } = segment;
        let duties = || via.iter().map(|waiter| &waiter.duty).chain([duty]);
        let own = state.blocked();
        let culprit = culprit(state, task).and_then(Result::ok);
        let stack = stacks.first().and_then(|(stack, _)| functions.get(stack));
        let id = |task: &Option<AsyncTask>| task.as_ref().map(|it| it.id.0);
        let runtime_queue =
            |blocked: Option<&Blocked>| blocked.filter(|it| it.is_ready()).map(|_| "runtime");
        let queue_of = |it: &Waiter| queue_name(&it.duty).or(runtime_queue(Some(&it.blocked)));
        let waiter =
            |it @ Waiter { task, blocked, unanswered, duty, pool, .. }: &'a Waiter| WaiterRow {
                comm: &task.comm,
                pid: task.pid,
                reason: blocked.reason_name(),
                tid: task.tid.filter(|_| blocked.parked.is_none()),
                async_id: id(&it.async_task),
                object: it.object.as_ref(),
                unanswered: *unanswered,
                request_id: duty.serving.as_ref().map(|request| request.id.0),
                queue: queue_of(it),
                workers: pool.as_ref().map(|pool| pool.workers),
                idle_in_transaction: matches!(duty.hold, Some(Hold::Transaction)),
            };
        let mut row = Self {
            start: time.start.saturating_sub(start),
            dur: time.end.saturating_sub(time.start),
            pid: task.pid,
            tid: task.tid.filter(|_| own.is_none_or(|it| it.parked.is_none())),
            comm: &task.comm,
            container: task.container_label(),
            state: state_name(state),
            reason: reason(state),
            culprit: culprit_name(state, task),
            functions: stack.map_or(&[], Vec::as_slice),
            culprit_pid: culprit.and_then(|task| task.pid),
            culprit_tid: culprit.and_then(|task| task.tid),
            culprit_container: culprit.and_then(Task::container_label),
            quota: match state {
                ThreadState::Throttled(quota) => quota.as_ref().map(|quota| &quota.cgroup),
                _ => None,
            },
            via: via.iter().map(waiter).collect(),
            requests: duties().flat_map(RequestRow::of).collect(),
            queue: via.iter().find_map(queue_of).or(queue_name(duty)).or(runtime_queue(own)),
            inferred: duties().any(|duty| duty.inferred),
            async_id: id(async_task),
            culprit_async_id: None,
            limit_cgroup: match state {
                ThreadState::Taken(Taker::Reclaim(limit)) => limit.as_ref(),
                _ => own.and_then(|it| it.shortage.as_ref()?.limit.as_ref()),
            }
            .map(|limit| &limit.cgroup),
            object: segment.object.as_ref(),
        };
        // As in the kernel's queue, one that merely runs ahead is the culprit of the one that is ready.
        let ready = via.last().filter(|it| it.blocked.is_ready());
        if let Some(ready) = ready.filter(|_| state_name(state) == "running") {
            row.via.pop();
            row.culprit =
                Some(async_task.as_ref().map_or_else(|| task.comm.to_string(), AsyncTask::label));
            (row.culprit_pid, row.culprit_container) = (row.pid, row.container);
            (row.culprit_tid, row.culprit_async_id) = (row.tid.take(), row.async_id);
            (row.state, row.reason) = ("runq", ready.blocked.reason_name());
            row.async_id = id(&ready.async_task);
        }
        row
    }
}

impl<'a> RequestRow<'a> {
    fn of(duty: &'a Duty<RequestInfo>) -> impl Iterator<Item = Self> {
        let serving = duty.serving.iter().filter(|_| duty.or.is_none());
        serving.chain(duty.awaited()).map(|request| Self {
            request_id: request.id.0,
            name: request.name.as_ref(),
            side: request.side.as_str(),
        })
    }
}

impl<'a> ContrastRow<'a> {
    pub(super) fn of(line: &Line<'a>) -> Self {
        let state = match &line.role {
            Role::Waits(blocked) => &ThreadState::Blocked(blocked.clone(), None),
            Role::Does(state) => state,
        };
        Self {
            extra: line.excess(),
            slow: line.time[0],
            typical: line.time[1],
            depth: line.depth,
            comm: &line.task.comm,
            container: line.task.container_label(),
            state: state_name(state),
            reason: reason(state),
            culprit: culprit_name(state, line.task),
            place: line.place.as_ref().map(|(place, _)| place.clone()),
            awaits: line.requests.duty.awaited().and_then(|request| request.name.clone()),
            queue: queue_name(&line.requests.duty),
        }
    }
}

fn queue_name(duty: &Duty<RequestInfo>) -> Option<&'static str> {
    duty.queue().map(|queue| queue.as_str())
}

fn state_name(state: &ThreadState) -> &'static str {
    match state {
        ThreadState::Running | ThreadState::Taken(_) => "running",
        ThreadState::Queued(_) => "runq",
        ThreadState::Throttled(_) => "throttled",
        ThreadState::Blocked(blocked, _) if blocked.is_ready() => "runq",
        ThreadState::Blocked(..) => "blocked",
        ThreadState::Unknown(_) => "unknown",
    }
}

fn reason(state: &ThreadState) -> Option<&'static str> {
    match state {
        ThreadState::Blocked(blocked, _) => blocked.reason_name(),
        ThreadState::Taken(taker) => Some(taker.as_str()),
        ThreadState::Unknown(Unknown::Gap) => Some("gap"),
        ThreadState::Unknown(Unknown::Scope) => Some("out_of_scope"),
        ThreadState::Unknown(Unknown::NoThread) => Some("no_thread"),
        ThreadState::Unknown(Unknown::NoSched) => Some("no_sched"),
        ThreadState::Running | ThreadState::Queued(_) | ThreadState::Throttled(_) => None,
    }
}

/// Returns the task that is to blame, or else a word for a culprit that is no task.
fn culprit<'a>(state: &ThreadState<'a>, own: &'a Task) -> Option<Result<&'a Task, &'static str>> {
    Some(match *state {
        ThreadState::Queued(CpuHolder::Task(task))
        | ThreadState::Blocked(_, Some(Woken::Task(task))) => Ok(task),
        ThreadState::Unknown(Unknown::Scope) => Ok(own),
        ThreadState::Taken(Taker::Interrupts) => Err("interrupt"),
        ThreadState::Taken(Taker::Hypervisor) => Err("hypervisor"),
        ThreadState::Queued(CpuHolder::Idle) => Err("idle"),
        ThreadState::Queued(CpuHolder::Unknown) => Err("unknown"),
        ThreadState::Throttled(_) => Err("throttled"),
        ThreadState::Blocked(_, Some(Woken::Source(source))) => Err(source.as_str()),
        ThreadState::Running
        | ThreadState::Taken(Taker::Reclaim(_))
        | ThreadState::Blocked(_, None | Some(Woken::NotYet))
        | ThreadState::Unknown(_) => {
            return None;
        }
    })
}

fn culprit_name(state: &ThreadState, own: &Task) -> Option<String> {
    Some(culprit(state, own)?.map_or_else(|word| format!("[{word}]"), |task| task.comm.to_string()))
}
