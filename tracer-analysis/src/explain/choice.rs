//! Decides which subject a question is about, however little it says.

use std::ops::Range;

use anyhow::{Context, Result, bail, ensure};

use super::findings::Findings;
use super::question::{At, NoSubject, Note, Question};
use super::slow_request::RequestSearch;
use crate::stack_index::StackIndex;
use crate::stalls::Stall;
use crate::subject::{Ranked, RequestCatalog, Subject};
use crate::{Moment, Selection};
use tracer_format::schema::{Class, Nanos, Request};
use tracer_format::text::WantedName;

const SECOND: Nanos = 1_000_000_000;

/// How the subject was found.
pub enum Choice<'a> {
    /// The question or an incident's trigger named the subject.
    Given,
    /// The subject is the launched command.
    Command,
    /// The subject is the slowest of these calls or requests.
    Slowest(Ranked),
    /// The subject is the first of these stalls, or if there are none the best that there is to
    /// show.
    Unusual(Box<Findings<'a>>),
    /// The subject is the slowest request, which does not stand out or may be a long poll. Some stalls may
    /// stand out.
    UsualRequest(Box<Findings<'a>>),
}

pub fn choose<'a>(
    selection: &'a Selection,
    stacks: &StackIndex,
    question: &Question,
    notes: &mut Vec<Note>,
) -> Result<(Subject, Choice<'a>)> {
    let (tid, at) = match *question {
        Question::Slowest { ref name, .. } => {
            let ranked = slowest(selection, name, notes)?;
            return Ok((ranked.slow[0].clone(), Choice::Slowest(ranked)));
        }
        Question::Request(id) => {
            ensure_requests(selection)?;
            return Ok((Subject::request(selection, id)?, Choice::Given));
        }
        Question::OtelTrace(ref id) => {
            ensure_requests(selection)?;
            let found = Subject::in_otel_trace(selection, id)?.with_context(|| {
                format!("no request has the trace id {id}; only a `traceparent` header that could be read gives one")
            })?;
            return Ok((found, Choice::Given));
        }
        Question::Call(id) => return Ok((Subject::call(selection, id)?, Choice::Given)),
        Question::Thread { tid, at } => (Some(tid), at),
        Question::AsyncTask { at, .. } => (None, at),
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
    if let Question::AsyncTask { id, .. } = *question {
        ensure!(!selection.lacks(Class::Async), NoSubject::NoRows(Class::Async));
        return Ok((Subject::async_task(selection, id, time)?, Choice::Given));
    }
    let is_bare = at.is_none() && selection.filter.is_empty();
    if is_bare {
        if let Some(incident) = &selection.trace.manifest().role.incident {
            notes.push(Note::Incident);
            if let Some(trigger) = Subject::trigger(selection, incident, time.clone())? {
                return Ok((trigger, Choice::Given));
            }
        } else if let Some(command) = Subject::command(selection)? {
            return Ok((command.in_main_goroutine(selection)?, Choice::Command));
        }
    }

    let findings = Box::new(Findings::with_requests(selection, stacks, time.clone())?);
    let RequestSearch { slowest, unanswered, long_polls, .. } = &findings.requests;
    notes.extend((!long_polls.is_empty()).then(|| Note::LongPolls(long_polls.clone())));
    // With a time or a filter, a stall of any kind is a better answer than a usual request.
    let stands_out = |stall: &Stall| !is_bare || stall.subject.request.is_some();
    if let Some(slowest) = unanswered.clone().or(slowest.clone())
        && !findings.first().is_some_and(stands_out)
    {
        return Ok((slowest, Choice::UsualRequest(findings)));
    }
    notes.extend(unanswered.as_ref().and_then(|it| {
        let request = it.request.as_ref()?;
        Some(Note::HangOrPoll { id: request.request_id, name: request.name.clone(), dur: it.dur() })
    }));
    let subject = match findings.first().or(findings.stalls.pause.as_ref()) {
        Some(stall) => Some(stall.subject.clone()),
        None if at.is_some() || selection.filter.is_empty() => {
            Subject::at(selection, instant, time)?
        }
        None => Subject::most_delayed(selection, time)?,
    };
    Ok((subject.ok_or(NoSubject::NoRows(Class::Sched))?, Choice::Unusual(findings)))
}

fn ensure_requests(selection: &Selection) -> Result<()> {
    let has_any = selection.trace.rows::<Request>(None).next().is_some();
    ensure!(has_any, NoSubject::NoRows(Class::Requests));
    Ok(())
}

/// A request's exact name comes first, then a function, and then any other fit to a request.
fn slowest(selection: &Selection, name: &str, notes: &mut Vec<Note>) -> Result<Ranked> {
    let (catalog, wanted) = (RequestCatalog::read(selection)?, WantedName::new(name));
    let requests = catalog.find(&wanted);
    let is_exact = requests.as_ref().is_some_and(|it| it.is_exact);
    let calls = if is_exact { Ok(None) } else { Ranked::calls(selection, Some(name)) };
    let no_request = || format!("there is no request `{name}`; {}", catalog.suggestions(&wanted));
    match (calls, requests) {
        (Ok(Some(calls)), _) => {
            notes.extend((calls.unfinished > 0).then_some(Note::UnfinishedCalls(calls.unfinished)));
            notes.extend(selection.min_duration().map(Note::MinDuration));
            Ok(calls)
        }
        (_, Some(found)) => {
            let ranked = Ranked::requests(selection, &found)?;
            notes.extend(
                (ranked.unfinished > 0).then_some(Note::UnfinishedRequests(ranked.unfinished)),
            );
            notes.extend(found.inner.map(|leader| {
                let task = &selection.tasks.all()[leader];
                Note::InnerService {
                    comm: task.comm.clone(),
                    container: task.container_label().cloned(),
                }
            }));
            Ok(ranked)
        }
        (Err(no_call), None) if catalog.is_empty() => Err(no_call),
        (Err(no_call), None) => bail!("{}; and {no_call:#}", no_request()),
        (Ok(None), None) if !catalog.is_empty() => bail!(no_request()),
        (Ok(None), None) if !wanted.looks_like_a_request() => {
            bail!(NoSubject::NoRows(Class::Calls))
        }
        (Ok(None), None) => {
            let first = selection.rows::<Request>().next().transpose()?;
            ensure!(
                first.is_none_or(|request| request.name.is_some()),
                "the requests of a redacted trace have no names; leave out --slowest, or give --request ID"
            );
            bail!(NoSubject::NoRows(Class::Requests))
        }
    }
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
