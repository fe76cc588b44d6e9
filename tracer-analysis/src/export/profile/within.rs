//! Decides which time lies inside a function. If the function was probed, that is the time during
//! its calls. Otherwise it is the time whose stack contains the function. The name may also be
//! that of a `route`.

use anyhow::{Result, anyhow, ensure};
use rustc_hash::FxHashMap;

use super::carried::AsyncTasks;
use super::query::{ProfileQuery, Time};
use super::route::{Route, RouteCoverage};
use crate::export::source::Source;
use crate::{Selection, Task, Window};
use tracer_format::intervals::Intervals;
use tracer_format::schema::{AsyncId, Call, Name, Nanos, ThreadId};
use tracer_format::text::Function;

/// The default value restricts nothing.
#[derive(Default)]
pub struct Within {
    /// When each thread was in a call of the function, or worked for the route. It is not set if
    /// stacks decide.
    calls: Option<FxHashMap<ThreadId, Intervals>>,
    /// The same for the async tasks that can be followed from thread to thread.
    tasks: FxHashMap<AsyncId, Intervals>,
    /// The function that a stack must contain. It is set if stacks decide.
    pub on_stack: Option<Function>,
    pub calls_of_unknown_length: u64,
    pub calls_on_shared_threads: u64,
    pub route: Option<RouteCoverage>,
}

/// A goroutine or coroutine shares its thread with other work, so the thread's time during such a
/// call is not the function's. Up to this share of the function's time, those calls are just left
/// out. Beyond it, calls cannot decide, and only CPU time can be attributed, by stacks.
const MAX_SHARED_PERCENT: Nanos = 5;

/// Returns the error that says why only the CPU time of a function can be shown, and what to do
/// instead.
pub fn only_cpu_time(function: &str, runs_as: &str) -> anyhow::Error {
    let record = if runs_as == "goroutine" { "record with --async, or " } else { "" };
    anyhow!(
        "cannot tell what '{function}' waited for: it runs in a {runs_as}, and while that is \
         suspended its thread works for others; {record}use --time cpu, and `tracer report --by call` for \
         the whole time of its probed calls"
    )
}

impl Within {
    pub fn read(
        source: &Source,
        query: &ProfileQuery,
        async_tasks: Option<&AsyncTasks>,
    ) -> Result<Self> {
        // A sample says which task it is of. A task's waits take the class `async`.
        let follows = &|thread: &Task| {
            query.time == Time::Cpu || async_tasks.is_some_and(|it| it.carriers.has(thread))
        };
        let Some(pattern) = query.within.as_deref() else { return Ok(Self::default()) };
        // An exact name comes first, then probed calls, then a glob of requests, and last stacks.
        let route = match Route::find(source, pattern)? {
            Some(route) if route.is_exact => route,
            route => match (Self::of_function(source, query, pattern, follows)?, route) {
                (within, Some(route)) if within.calls.is_none() => route,
                (within, _) => return Ok(within),
            },
        };
        let (threads, tasks, coverage) = route.intervals(source, follows)?;
        Ok(Self { calls: Some(threads), tasks, route: Some(coverage), ..Self::default() })
    }

    fn of_function(
        source: &Source,
        query: &ProfileQuery,
        pattern: &str,
        follows: &dyn Fn(&Task) -> bool,
    ) -> Result<Self> {
        let (function, Selection { tasks, window, .. }) =
            (Function::new(pattern), source.selection);
        let thread = |id| tasks.position(id).map(|position| tasks.all()[position].thread_id);
        let mut intervals = FxHashMap::<_, Vec<_>>::default();
        let mut by_task = FxHashMap::<_, Vec<_>>::default();
        let (mut within, mut matches) = (Self::default(), FxHashMap::<Name, bool>::default());
        let (mut dur, mut shared_dur, mut last_shared): (Nanos, Nanos, _) = (0, 0, None);
        for call in source.rows::<Call>() {
            let call = call?;
            let end = call.ts.saturating_add(call.min_known_dur().unwrap_or(0));
            if !*matches.entry(call.function.clone()).or_insert_with_key(|it| function.matches(it))
                || !window.overlaps(call.ts, end)
                || tasks.chosen(call.task_id)?.is_none()
            {
                continue;
            }
            let entered = thread(call.task_id)?;
            let inside = window.clip(call.ts, end);
            let has_moved =
                call.end_task_id.map(thread).transpose()?.is_some_and(|it| it != entered);
            dur = dur.saturating_add(inside);
            let is_followed =
                call.goroutine.is_some() && follows(&tasks.all()[tasks.position(call.task_id)?]);
            if let Some(id) = call.async_id.filter(|_| is_followed) {
                match call.min_known_dur() {
                    Some(_) => by_task.entry(id).or_default().push((call.ts, end)),
                    None => within.calls_of_unknown_length += 1,
                }
            } else if !call.own_thread || has_moved || call.goroutine.is_some() {
                within.calls_on_shared_threads += 1;
                shared_dur = shared_dur.saturating_add(inside);
                last_shared = Some(call);
            } else if call.min_known_dur().is_some() {
                intervals.entry(entered).or_default().push((call.ts, end));
            } else {
                within.calls_of_unknown_length += 1;
            }
        }
        let sharing_matters = (intervals.is_empty() && by_task.is_empty())
            || shared_dur > dur / 100 * MAX_SHARED_PERCENT;
        if let Some(call) = last_shared
            && sharing_matters
        {
            // A span between two static probes is named PROVIDER:BEGIN. It is on no stack, so
            // stacks cannot decide either.
            let is_span = call.goroutine.is_none() && call.function.matches(':').count() == 1;
            ensure!(
                !is_span,
                "cannot tell which time is inside '{pattern}': it is a span with an id, and its \
                 threads work for others meanwhile; name a function instead, and use `tracer \
                 report --by call` for the whole time of the spans"
            );
            let runs_as = if call.goroutine.is_some() { "goroutine" } else { "coroutine" };
            ensure!(query.time == Time::Cpu, only_cpu_time(pattern, runs_as));
            intervals.clear();
            by_task.clear();
        }
        if intervals.is_empty() && by_task.is_empty() {
            return Ok(Self { on_stack: Some(function), ..Self::default() });
        }
        let calls =
            intervals.into_iter().map(|(thread, intervals)| (thread, Intervals::union(intervals)));
        let tasks = by_task.into_iter().map(|(id, intervals)| (id, Intervals::union(intervals)));
        Ok(Self { calls: Some(calls.collect()), tasks: tasks.collect(), ..within })
    }

    fn calls_of(
        &self,
        thread: Option<ThreadId>,
        task: Option<AsyncId>,
    ) -> impl Iterator<Item = &Intervals> {
        let of_thread = thread.and_then(|thread| self.calls.as_ref()?.get(&thread));
        of_thread.into_iter().chain(task.and_then(|task| self.tasks.get(&task)))
    }

    /// `task` is the async task that the thread carried.
    pub fn contains(&self, thread: ThreadId, task: Option<AsyncId>, ts: Nanos) -> bool {
        self.calls.is_none() || self.calls_of(Some(thread), task).any(|calls| calls.touch(ts, ts))
    }

    /// Returns how much of `start..end` lies in the window and, if calls decide, in one of the
    /// calls.
    pub fn clip(
        &self,
        thread: Option<ThreadId>,
        task: Option<AsyncId>,
        window: &Window,
        start: Nanos,
        end: Nanos,
    ) -> Nanos {
        let inside = window.clip(start, end);
        if self.calls.is_none() || inside == 0 {
            return inside;
        }
        let start = start.max(window.bounds.start);
        let cover = |calls: &Intervals| calls.cover(start, start.saturating_add(inside));
        self.calls_of(thread, task).map(cover).max().unwrap_or(0)
    }
}
