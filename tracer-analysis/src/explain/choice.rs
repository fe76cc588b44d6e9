//! Decides which subject a question is about, however little it says.

use std::ops::Range;

use anyhow::{Result, ensure};

use super::findings::Findings;
use super::question::{At, NoSubject, Note, Question};
use crate::stack_index::StackIndex;
use crate::subject::{RankedCalls, Subject};
use crate::{Moment, Selection};
use tracer_format::schema::{Class, Nanos};

const SECOND: Nanos = 1_000_000_000;

/// How the subject was found.
pub enum Choice<'a> {
    /// The question or an incident's trigger named the subject.
    Given,
    /// The subject is the launched command.
    Command,
    /// The subject is the slowest of these calls.
    Slowest(RankedCalls),
    /// The subject is the first of these stalls, or if there are none the best that there is to
    /// show.
    Unusual(Box<Findings<'a>>),
}

pub fn choose<'a>(
    selection: &'a Selection,
    stacks: &StackIndex,
    question: &Question,
    notes: &mut Vec<Note>,
) -> Result<(Subject, Choice<'a>)> {
    let (tid, at) = match *question {
        Question::Slowest { ref function, .. } => return slowest(selection, function, notes),
        Question::Call(id) => return Ok((Subject::call(selection, id)?, Choice::Given)),
        Question::Thread { tid, at } => (Some(tid), at),
        Question::At(at) => (None, Some(at)),
        Question::Anything => (None, None),
    };
    let (instant, time) = match at {
        Some(at) => around(selection, at, notes)?,
        None => (None, selection.window.start()..selection.window.end()),
    };
    ensure!(!time.is_empty(), NoSubject::NoRows(Class::Sched));
    if let Some(tid) = tid {
        return Ok((Subject::thread(selection, tid, time)?, Choice::Given));
    }
    if at.is_none() && selection.filter.is_empty() {
        if let Some(incident) = &selection.trace.manifest().role.incident {
            notes.push(Note::Incident);
            if let Some(trigger) = Subject::trigger(selection, incident, time.clone())? {
                return Ok((trigger, Choice::Given));
            }
        } else if let Some(command) = Subject::command(selection)? {
            return Ok((command, Choice::Command));
        }
    }

    let findings = Box::new(Findings::of(selection, stacks, time.clone())?);
    let subject = match findings.first().or(findings.stalls.pause.as_ref()) {
        Some(stall) => Some(stall.subject.clone()),
        None if at.is_some() || selection.filter.is_empty() => {
            Subject::at(selection, instant, time)?
        }
        None => Subject::most_delayed(selection, time)?,
    };
    Ok((subject.ok_or(NoSubject::NoRows(Class::Sched))?, Choice::Unusual(findings)))
}

fn slowest<'a>(
    selection: &Selection,
    function: &str,
    notes: &mut Vec<Note>,
) -> Result<(Subject, Choice<'a>)> {
    let calls = RankedCalls::of(selection, Some(function))?.filter(|calls| !calls.slow.is_empty());
    let calls = calls.ok_or(NoSubject::NoRows(Class::Calls))?;
    notes.extend((calls.unfinished > 0).then_some(Note::UnfinishedCalls(calls.unfinished)));
    notes.extend(selection.min_duration().map(Note::MinDuration));
    Ok((calls.slow[0].clone(), Choice::Slowest(calls)))
}

/// Returns the instant that `at` names, unless it is a whole second or minute, and the time range
/// that it stands for.
fn around(
    selection: &Selection,
    at: At,
    notes: &mut Vec<Note>,
) -> Result<(Option<Nanos>, Range<Nanos>)> {
    let trace = &selection.window.trace;
    let whole = at.moment.is_whole_second();
    let resolve = |moment: Moment| {
        let ts = moment.in_trace(&selection.trace)?;
        let start = if whole { ts } else { ts.saturating_sub(SECOND / 2) };
        let end = start.saturating_add(if at.is_minute { 60 * SECOND } else { SECOND });
        let time = start.max(trace.start)..end.min(trace.end);
        let is_inside = !time.is_empty() && (whole || (trace.start..=trace.end).contains(&ts));
        anyhow::Ok(is_inside.then_some(((!whole).then_some(ts), time)))
    };
    if let Some(found) = resolve(at.moment)? {
        return Ok(found);
    }
    // Containers log in UTC, whatever the zone of their host.
    if let Some(found) = at.moment.as_utc().map(resolve).transpose()?.flatten() {
        notes.push(Note::TakenAsUtc);
        return Ok(found);
    }
    Err(NoSubject::OutsideTrace.into())
}
