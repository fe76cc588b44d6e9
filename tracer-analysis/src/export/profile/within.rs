//! The time that is inside a function: by its probed calls if there are any, or else by stacks.

use anyhow::{Result, anyhow, ensure};
use rustc_hash::FxHashMap;

use super::{ProfileQuery, Time};
use crate::export::Source;
use crate::{Selection, Window};
use tracer_format::intervals::Intervals;
use tracer_format::schema::{Call, Name, Nanos, ThreadId};
use tracer_format::text::Function;

#[derive(Default)]
pub struct Within {
    /// When each thread was inside, if calls decide.
    calls: Option<FxHashMap<ThreadId, Intervals>>,
    /// What a stack must hold, if stacks decide.
    pub on_stack: Option<Function>,
    pub unusable_calls: u64,
    pub shared_calls: u64,
}

/// Up to this share of a function's time, the calls that shared their threads are only left out.
const MAX_SHARED_PERCENT: Nanos = 5;

/// Why only the CPU time of a function can be shown, and what to do instead.
pub fn only_cpu_time(function: &str, runs_as: &str) -> anyhow::Error {
    anyhow!(
        "cannot tell what '{function}' waited for: it runs in a {runs_as}, and while that is \
         suspended its thread works for others; use --time cpu, and `tracer report --by call` for \
         the whole time of its probed calls"
    )
}

impl Within {
    pub fn read(source: &Source, question: &ProfileQuery) -> Result<Self> {
        let Some(typed) = question.within.as_deref() else { return Ok(Self::default()) };
        let (function, Selection { tasks, window, .. }) = (Function::new(typed), source.selection);
        let thread = |id| tasks.position(id).map(|position| tasks.all()[position].thread_id);
        let mut spans = FxHashMap::<_, Vec<_>>::default();
        let (mut within, mut matches) = (Self::default(), FxHashMap::<Name, bool>::default());
        let (mut dur, mut shared_dur, mut shared): (Nanos, Nanos, _) = (0, 0, None);
        for call in source.rows::<Call>() {
            let call = call?;
            let end = call.ts.saturating_add(call.min_known_dur().unwrap_or(0));
            if !*matches.entry(call.function.clone()).or_insert_with_key(|it| function.matches(it))
                || !window.overlaps(call.ts, end)
                || tasks.chosen(call.task_id)?.is_none()
            {
                continue;
            }
            let (entered, inside) = (thread(call.task_id)?, window.clip(call.ts, end));
            let has_moved =
                call.end_task_id.map(thread).transpose()?.is_some_and(|it| it != entered);
            dur = dur.saturating_add(inside);
            if !call.own_thread || has_moved || call.goroutine.is_some() {
                within.shared_calls += 1;
                shared_dur = shared_dur.saturating_add(inside);
                shared = Some(call);
            } else if call.min_known_dur().is_some() {
                spans.entry(entered).or_default().push((call.ts, end));
            } else {
                within.unusable_calls += 1;
            }
        }
        let matters = spans.is_empty() || shared_dur > dur / 100 * MAX_SHARED_PERCENT;
        if let Some(call) = shared.filter(|_| matters) {
            // A span is named PROVIDER:BEGIN, and is on no stack.
            let is_span = call.goroutine.is_none() && call.function.matches(':').count() == 1;
            ensure!(
                !is_span,
                "cannot tell which time is inside '{typed}': it is a span with an id, and its \
                 threads work for others meanwhile; name a function instead, and use `tracer \
                 report --by call` for the whole time of the spans"
            );
            let runs_as = if call.goroutine.is_some() { "goroutine" } else { "coroutine" };
            ensure!(question.time == Time::Cpu, only_cpu_time(typed, runs_as));
            spans.clear();
        }
        if spans.is_empty() {
            return Ok(Self { on_stack: Some(function), ..Self::default() });
        }
        let calls = spans.into_iter().map(|(thread, spans)| (thread, Intervals::union(spans)));
        Ok(Self { calls: Some(calls.collect()), ..within })
    }

    pub fn contains(&self, thread: ThreadId, ts: Nanos) -> bool {
        let Some(calls) = &self.calls else { return true };
        calls.get(&thread).is_some_and(|calls| calls.touch(ts, ts))
    }

    /// How much of `start..end` is inside both a call and the window.
    pub fn clip(&self, thread: ThreadId, window: &Window, start: Nanos, end: Nanos) -> Nanos {
        let inside = window.clip(start, end);
        let Some(calls) = self.calls.as_ref().filter(|_| inside > 0) else { return inside };
        let start = start.max(window.bounds.start);
        calls.get(&thread).map_or(0, |calls| calls.cover(start, start.saturating_add(inside)))
    }
}
