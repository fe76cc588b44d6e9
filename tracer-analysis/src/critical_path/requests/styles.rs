//! Learns how each thread serves its requests, from those around the subjects and from its waits.

use std::ops::Range;

use anyhow::Result;
use indexmap::IndexSet;
use rustc_hash::{FxHashMap, FxHashSet};

use super::marks::{Event, Mark, ThreadMarks};
use super::near::{MAX_KEPT, NearRequest};
use crate::blocked::Blocked;
use crate::critical_path::activity::{ActivityFields, FieldSet};
use crate::retries::Sites;
use crate::{Selection, Split};
use tracer_format::intervals::Intervals;
use tracer_format::schema::{Name, Nanos, ProcessId, Wait, WaitReason};

/// The names of the threads on which runtimes other than Go's run their tasks.
const SCHEDULERS: &[&str] = &["tokio-", "ForkJoinPool", "DefaultDispatch", ".NET TP", "erts_sched"];

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Style {
    /// The thread serves one request at a time, so its waits are that request's.
    #[default]
    Blocking,
    /// It takes turns at many requests, each of which stays with it.
    Loop,
    /// It runs goroutines or the like, which also move between threads.
    Scheduler,
}

/// A wait in which a thread may have had nothing to do.
struct Idle {
    time: Range<Nanos>,
    fields: u32,
    kind: IdleKind,
}

#[derive(PartialEq)]
enum IdleKind {
    /// In `epoll` or the like.
    Events,
    /// In `poll` or `select`, which also serve to wait for one answer.
    Poll,
    /// On a futex, or asleep.
    Parked,
}

#[derive(Default)]
struct ThreadHabits {
    lane: Option<i64>,
    has_several_lanes: bool,
    waits_for_events: bool,
    /// The threads that answer what this one reads.
    hands_to: FxHashSet<usize>,
    pool: Option<usize>,
    idles: Vec<Idle>,
}

pub struct Habits<'a> {
    selection: &'a Selection,
    /// By task: its thread.
    threads: &'a [usize],
    habits: FxHashMap<usize, ThreadHabits>,
    /// A pool is a container's threads that answer on one port, or failing that have one name.
    pools: IndexSet<(Option<&'a Name>, String)>,
    in_go: FxHashSet<ProcessId>,
}

impl<'a> Habits<'a> {
    pub fn new(selection: &'a Selection, threads: &'a [usize]) -> Self {
        let (habits, pools, in_go) = Default::default();
        Self { selection, threads, habits, pools, in_go }
    }

    pub fn add_request(&mut self, request: &NearRequest, local: Option<&str>) {
        let (first, last) = (self.threads[request.task], self.threads[request.last_task()]);
        for thread in [first, last] {
            let habits = self.habits.entry(thread).or_default();
            habits.has_several_lanes |= *habits.lane.get_or_insert(request.lane) != request.lane;
        }
        if !request.is_server() {
            return;
        }
        if first != last && request.info.is_answered() {
            self.habits.entry(first).or_default().hands_to.insert(last);
        }
        let task = &self.selection.tasks.all()[last];
        self.habits.entry(last).or_default().pool.get_or_insert_with(|| {
            let port = local.and_then(|it| it.rsplit(':').next());
            let service = port.unwrap_or(task.comm.trim_end_matches(char::is_numeric));
            self.pools.insert_full((task.container_label(), service.into())).0
        });
    }

    /// Learns from the waits that are `near`, and keeps those that touch `kept`. Returns false if
    /// those were too many.
    pub fn read_waits(
        &mut self,
        sites: &Sites,
        span: Range<Nanos>,
        (near, kept): (&Intervals, &Intervals),
        fields: &mut FieldSet,
    ) -> Result<bool> {
        let Selection { trace, tasks, .. } = self.selection;
        let mut count = 0;
        for wait in trace.rows::<Wait>(Some(span)) {
            let wait = wait?;
            let time = wait.ts..Split::of(&wait).woken;
            if time.is_empty() || !near.touch(time.start, time.end) {
                continue;
            }
            let task = tasks.position(wait.task_id)?;
            if sites.is_in_go(wait.stack_id) {
                self.in_go.insert(tasks.all()[task].process_id);
            }
            let Some(habits) = self.habits.get_mut(&self.threads[task]) else { continue };
            let blocked = Blocked::of(&wait);
            let kind = match wait.reason {
                _ if blocked.stopped => continue,
                _ if blocked.is_event_loop() => IdleKind::Events,
                Some(WaitReason::Poll) => IdleKind::Poll,
                Some(WaitReason::Futex | WaitReason::Sleep) => IdleKind::Parked,
                _ => continue,
            };
            habits.waits_for_events |= kind == IdleKind::Events;
            if kept.touch(time.start, time.end) && count < MAX_KEPT {
                let fields = fields.insert_full(ActivityFields::of(wait, self.selection)?).0 as u32;
                habits.idles.push(Idle { time, fields, kind });
                count += 1;
            }
        }
        Ok(count < MAX_KEPT)
    }

    /// Completes each thread's marks, and returns the threads of each pool.
    pub fn finish(
        self,
        requests: &[NearRequest],
        all: &mut FxHashMap<usize, ThreadMarks>,
    ) -> FxHashMap<usize, Vec<usize>> {
        let tasks = self.selection.tasks.all();
        // Only a scheduler moves a request from one event loop to another, and back again.
        let mut scheduling = self.in_go.clone();
        for (&thread, habits) in self.habits.iter().filter(|(_, it)| it.waits_for_events) {
            let hands_back = |other: &ThreadHabits| other.hands_to.contains(&thread);
            let mut others = habits.hands_to.iter().filter_map(|it| self.habits.get(it));
            if others.any(|it| it.waits_for_events && hands_back(it)) {
                scheduling.insert(tasks[thread].process_id);
            }
        }
        let mut pools = FxHashMap::<_, Vec<_>>::default();
        for (thread, habits) in self.habits {
            let own = all.entry(thread).or_default();
            own.served.sort_by_key(|&it| requests[it].end);
            let open = Vec::from_iter(own.served.iter().map(|&it| &requests[it]));
            let task = &tasks[thread];
            let takes_turns = interleaves(&open, |it| self.threads[it.task] == thread);
            own.style = if scheduling.contains(&task.process_id)
                || SCHEDULERS.iter().any(|name| task.comm.starts_with(name))
            {
                Style::Scheduler
            } else if takes_turns || (habits.has_several_lanes && habits.waits_for_events) {
                Style::Loop
            } else {
                Style::Blocking
            };
            let is_idle = |idle: &&Idle| match own.style {
                Style::Blocking => false,
                Style::Loop if habits.waits_for_events => idle.kind == IdleKind::Events,
                Style::Loop => idle.kind == IdleKind::Poll,
                Style::Scheduler => true,
            };
            for Idle { time, fields, .. } in habits.idles.iter().filter(is_idle) {
                own.marks.push(Mark { ts: time.start, event: Event::Idled });
                own.marks.push(Mark { ts: time.end, event: Event::Woke(*fields) });
            }
            own.marks.sort_unstable();
            own.crowded = Some(crowded(open));
            (own.hands_off, own.pool) = (!habits.hands_to.is_empty(), habits.pool);
            habits.pool.into_iter().for_each(|pool| pools.entry(pool).or_default().push(thread));
        }
        pools
    }
}

/// Returns whether a thread read one request before it had answered another of a different lane.
/// The requests are in order of their ends.
fn interleaves(served: &[&NearRequest], was_read_here: impl Fn(&NearRequest) -> bool) -> bool {
    let whole = served.iter().filter(|it| it.info.is_answered() && was_read_here(it));
    whole.clone().zip(whole.skip(1)).any(|(one, next)| next.read < one.end && next.lane != one.lane)
}

fn crowded(mut open: Vec<&NearRequest>) -> Intervals {
    open.sort_by_key(|it| it.read);
    let mut latest_end = Nanos::MIN;
    let overlaps = open.iter().map(|request| {
        let shared = (request.read, request.end.min(latest_end));
        latest_end = latest_end.max(request.end);
        shared
    });
    Intervals::union(overlaps.collect())
}
