//! Builds traces for tests from each thread's waits. Whenever a thread does not wait, it runs on a
//! CPU of its own.

mod async_tasks;

use std::collections::BTreeMap;
use std::ops::Range;

use indexmap::IndexSet;
use serde_json::json;

pub use self::async_tasks::{Readied, go};
use super::{Filter, Selection, Window};
use tracer_format::fixtures::{Stored, exit, request, run, stacks, task, wait};
use tracer_format::schema::{
    Fork, Nanos, Request, RequestId, Rows, Side, StackId, State, TaskId, Wait, WaitReason,
    WakeSource,
};
use tracer_format::store::Trace;

pub const US: Nanos = 1000;
pub const MS: Nanos = 1000 * US;

/// Returns `wide` if the environment has `TRACER_TEST_FULL=1`, and otherwise `quick`.
pub fn quick_or_wide<T>(quick: T, wide: T) -> T {
    if std::env::var_os("TRACER_TEST_FULL").is_some_and(|value| value == "1") {
        wide
    } else {
        quick
    }
}

/// What ends a wait.
#[derive(Clone, Copy)]
pub enum By {
    Thread(i64),
    Signal(i64),
    Timer,
    Packet,
    /// The trace ends first.
    Nothing,
}

#[derive(Clone, Default)]
pub struct Script {
    pub rows: Rows,
    stacks: IndexSet<String>,
    /// By thread that has not exited: the time up to which it has rows.
    now: BTreeMap<i64, Nanos>,
}

impl Script {
    /// Creates threads 1, 2 and so on, each in a process of its own.
    pub fn new(names: &[&str]) -> Self {
        let mut script = Self::default();
        for (id, name) in (1..).zip(names) {
            script.rows.tasks.push(task(id, id, name));
            script.now.insert(id.into(), 0);
        }
        script
    }

    pub fn stack(&mut self, frames: &str) -> StackId {
        StackId(self.stacks.insert_full(frames.into()).0 as i64 + 1)
    }

    /// Adds a wait. `place` is the system call and the stack, as in `read: query; main`, or else
    /// `stopped`.
    pub fn waits(&mut self, thread: i64, time: Range<Nanos>, place: &str, by: By) -> &mut Self {
        let (syscall, frames) = place.split_once(": ").unwrap_or((place, ""));
        let reason = match syscall {
            "futex" => WaitReason::Futex,
            "nanosleep" => WaitReason::Sleep,
            "epoll_wait" | "poll" | "select" => WaitReason::Poll,
            "fsync" => WaitReason::Disk,
            "fault" => WaitReason::PageFault,
            "wait4" => WaitReason::Child,
            _ => WaitReason::Io,
        };
        let (source, waker) = match by {
            By::Thread(id) | By::Signal(id) => (Some(WakeSource::Task), Some(TaskId(id))),
            By::Timer => (Some(WakeSource::Timer), None),
            By::Packet => (Some(WakeSource::Net), None),
            By::Nothing => (None, None),
        };
        let row = Wait {
            syscall: Some(syscall.to_owned().into()),
            stack_id: (time.end - time.start >= MS && !frames.is_empty())
                .then(|| self.stack(frames)),
            wake_source: source,
            waker_task_id: waker,
            signaled: Some(matches!(by, By::Signal(_))),
            cut: time.start == 0 || source.is_none(),
            cpu: source.map(|_| thread as i32),
            ..wait(thread, time.start, time.end, Some(reason), 0)
        };
        let stopped = Wait { state: State::Stopped, reason: None, syscall: None, ..row.clone() };
        self.push(thread, if syscall == "stopped" { stopped } else { row })
    }

    /// Adds a wait in which the thread is preempted, and queues for the CPU of `holder`.
    pub fn queues(&mut self, thread: i64, time: Range<Nanos>, holder: i64) -> &mut Self {
        let row = wait(thread, time.start, time.end, None, time.end - time.start);
        self.push(
            thread,
            Wait { cpu: Some(thread as i32), prev_task_id: Some(TaskId(holder)), ..row },
        )
    }

    pub fn forks(&mut self, parent: i64, child: i64, ts: Nanos) -> &mut Self {
        self.rows.forks.push(Fork { ts, task_id: TaskId(parent), child_task_id: TaskId(child) });
        self.now.insert(child, ts);
        let waker_task_id = Some(TaskId(parent));
        let wake_source = Some(WakeSource::Task);
        let row = Wait {
            state: State::New,
            waker_task_id,
            wake_source,
            ..wait(child, ts, ts + 1, None, 1)
        };
        self.push(child, row)
    }

    pub fn exits(&mut self, thread: i64, ts: Nanos) -> &mut Self {
        self.run_until(thread, ts, State::Exited);
        self.now.remove(&thread);
        self.rows.exits.push(exit(thread, ts));
        self
    }

    /// Adds a request that a thread reads at once and answers. Ids count from 1.
    pub fn serves(&mut self, thread: i64, name: &str, time: Range<Nanos>) -> &mut Request {
        let id = self.rows.requests.len() as i64 + 1;
        self.rows.requests.push_mut(request(id, thread, Side::Server, name, time.start, time.end))
    }

    /// Adds a client's request, with the ids of its parent and its peer, or 0 where it has none.
    pub fn asks(
        &mut self,
        thread: i64,
        name: &str,
        time: Range<Nanos>,
        links: [i64; 2],
    ) -> &mut Request {
        let row = self.serves(thread, name, time);
        (row.side, row.queue_dur) = (Side::Client, None);
        [row.parent_request_id, row.peer_request_id] =
            links.map(|id| (id > 0).then_some(RequestId(id)));
        row
    }

    fn push(&mut self, thread: i64, row: Wait) -> &mut Self {
        self.run_until(thread, row.ts, row.state);
        self.now.insert(thread, row.ts + row.dur);
        self.rows.waits.push(row);
        self
    }

    fn run_until(&mut self, thread: i64, ts: Nanos, state: State) {
        let since = self.now[&thread];
        assert!(since <= ts, "thread {thread} is at {since}, past {ts}");
        self.rows.runs.extend((since < ts).then(|| run(thread, thread as i32, since, ts, state)));
    }

    pub fn rows(&self, end: Nanos) -> Rows {
        let mut script = self.clone();
        self.now.keys().for_each(|&thread| script.run_until(thread, end, State::Running));
        script.rows.runs.sort_by_key(|run| run.ts.saturating_add(run.dur));
        script.rows.waits.sort_by_key(|wait| wait.ts.saturating_add(wait.dur));
        script.rows.async_runs.sort_by_key(|run| run.ts.saturating_add(run.dur));
        script.rows.async_waits.sort_by_key(|wait| wait.ts.saturating_add(wait.dur));
        let Rows { stacks, frames, .. } = stacks(&self.stacks);
        Rows { stacks, frames, ..script.rows }
    }

    /// Stores and opens the trace. Its files exist until the `Stored` is dropped.
    pub fn open(&self, end: Nanos) -> (Stored, Selection) {
        let stored = Stored::new(self.rows(end), end, json!({}));
        let trace = Trace::open(Some(&stored.path())).unwrap();
        let window = Window::new(&trace, None, None).unwrap().unwrap();
        (stored, Selection::new(trace, window, Filter::default()).unwrap())
    }
}
