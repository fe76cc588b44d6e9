//! The time that is inside a function: by its probed calls if there are any, or else by stacks.

use anyhow::Result;
use rustc_hash::FxHashMap;

use crate::analysis::{Intervals, Window};
use crate::export::Source;
use crate::schema::{Call, Name, Nanos, ThreadId};
use crate::text::Function;

#[derive(Default)]
pub struct Within {
    /// When each thread was inside, if calls decide.
    calls: Option<FxHashMap<ThreadId, Intervals>>,
    /// What a stack must hold, if stacks decide.
    pub on_stack: Option<Function>,
    pub unusable_calls: u64,
    pub shared_calls: u64,
}

impl Within {
    pub fn read(source: &Source, function: Option<&str>) -> Result<Self> {
        let Some(function) = function.map(Function::new) else { return Ok(Self::default()) };
        let (tasks, window) = (&source.selection.tasks, &source.selection.window);
        let thread = |id| tasks.position(id).map(|position| tasks.all()[position].thread_id);
        let mut spans = FxHashMap::<_, Vec<_>>::default();
        let (mut unusable_calls, mut shared_calls) = (0, 0);
        let mut matches = FxHashMap::<Name, bool>::default();
        for call in source.rows::<Call>() {
            let call = call?;
            let end = call.ts.saturating_add(call.dur.unwrap_or(0));
            if !*matches.entry(call.function).or_insert_with_key(|name| function.matches(name))
                || !window.overlaps(call.ts, end)
                || tasks.chosen(call.task_id)?.is_none()
            {
                continue;
            }
            // While a goroutine is parked, its thread works for others.
            if call.goroutine.is_some() {
                spans.clear();
                break;
            }
            let entered = thread(call.task_id)?;
            if call.dur.is_some() && call.end_task_id.map(thread).transpose()? == Some(entered) {
                spans.entry(entered).or_default().push((call.ts, end));
                shared_calls += u64::from(!call.own_thread);
            } else {
                unusable_calls += 1;
            }
        }
        if spans.is_empty() {
            return Ok(Self { on_stack: Some(function), ..Self::default() });
        }
        let calls = spans.into_iter().map(|(thread, spans)| (thread, Intervals::union(spans)));
        Ok(Self { calls: Some(calls.collect()), on_stack: None, unusable_calls, shared_calls })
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
