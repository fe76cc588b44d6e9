//! The paths that a report shows without being asked: what stood out, and the slowest call.

use std::ops::Range;

use anyhow::Result;

use super::findings::{Finding, Findings};
use super::first_stall::summarize_first;
use super::slow_request::RequestSearch;
use super::summary::PathSummary;
use crate::Selection;
use crate::stack_index::StackIndex;
use crate::stalls::{Kind, Resource, Stall};
use crate::subject::{Ranked, Subject};
use tracer_format::schema::{Class, Nanos};

/// An incident's trigger, or the most unusual stall.
pub struct Standout<'a> {
    pub path: PathSummary<'a>,
    /// Everything that stood out. The path is that of the first. The list is empty for a trigger.
    pub findings: Vec<Finding<'a>>,
    /// The time from the start of the trace at which to ask for this path. It is `None` if
    /// [`Question::Anything`](super::Question::Anything) finds it too.
    pub at: Option<Nanos>,
}

/// Returns `None` if nothing stands out.
pub fn standout(selection: &Selection) -> Result<Option<Standout<'_>>> {
    let Selection { trace, window, filter, .. } = selection;
    let time = window.start()..window.end();
    if time.is_empty() || selection.lacks(Class::Sched) {
        return Ok(None);
    }
    let stacks = StackIndex::read(trace)?;
    // The trigger may lie outside the window, which is no reason for a report to fail.
    let incident = trace.manifest().role.incident.as_ref().filter(|_| filter.is_empty());
    let trigger = incident.and_then(|it| Subject::trigger(selection, it, time.clone()).ok()?);
    if let Some(trigger) = trigger.filter(|it| window.overlaps(it.time.start, it.time.end)) {
        let path = PathSummary::of(selection, &stacks, &trigger, None)?;
        return Ok(Some(Standout { path, findings: Vec::new(), at: None }));
    }
    let findings = Findings::with_requests(selection, &stacks, time)?;
    // A build queues behind its own jobs, and `explain` gives the steps of a launched command instead.
    let is_of_command = filter.is_empty() && trace.manifest().settings().command_pid.is_some();
    let is_queued =
        |stall: &Stall| matches!(stall.kind, Kind::Pressure { resource: Resource::Cpu, .. });
    if is_of_command && findings.first().is_some_and(is_queued) {
        return Ok(None);
    }
    let Some(path) = summarize_first(selection, &stacks, &findings)? else { return Ok(None) };
    let middle = path.tree.time.start.midpoint(path.tree.time.end);
    let RequestSearch { slowest, unanswered, .. } = &findings.requests;
    let is_hidden = (slowest.is_some() || unanswered.is_some()) && !path.tree.is_request;
    let needs_time = is_hidden || is_of_command || !filter.is_empty() || !window.is_whole_trace();
    let at = needs_time.then(|| middle.saturating_sub(window.trace.start));
    Ok(Some(Standout { path, findings: findings.rows, at }))
}

/// Summarises the slowest call of any function, unless its time is the one that is `already_shown`.
pub fn slowest_call(
    selection: &Selection,
    already_shown: Option<Range<Nanos>>,
) -> Result<Option<PathSummary<'_>>> {
    let Some(calls) = Ranked::calls(selection, None)? else { return Ok(None) };
    let slowest = calls.slow.first().filter(|call| Some(&call.time) != already_shown.as_ref());
    let Some(slowest) = slowest else { return Ok(None) };
    PathSummary::of(selection, &StackIndex::read(&selection.trace)?, slowest, Some(&calls))
        .map(Some)
}
