//! Finds what to explain, from however little the user has said.

use std::ops::Range;

use anyhow::{Context, Result, bail, ensure};

use super::{Args, Findings, words};
use crate::moment::{is_whole_minute, parse_moment};
use crate::select::why_empty;
use crate::{incident, units};
use tracer_analysis::explain::{Comparison, Subject};
use tracer_analysis::{Moment, Selection};
use tracer_format::schema::{CallId, Class, Nanos};

const SECOND: Nanos = 1_000_000_000;

#[derive(Clone, Copy)]
pub struct At {
    moment: Moment,
    /// It was given without seconds.
    is_minute: bool,
}

impl At {
    pub fn parse(text: &str) -> Result<Self, String> {
        Ok(Self { moment: parse_moment(text)?, is_minute: is_whole_minute(text) })
    }
}

pub enum Choice<'a> {
    Given(Subject),
    Command(Subject),
    /// It has at least one slow call.
    Slowest(Comparison),
    /// `subject` is the first stall's, or else the best that there is to show.
    Unusual {
        findings: Box<Findings<'a>>,
        subject: Subject,
    },
}

impl Choice<'_> {
    pub fn subject(&self) -> &Subject {
        match self {
            Self::Given(subject) | Self::Command(subject) | Self::Unusual { subject, .. } => {
                subject
            }
            Self::Slowest(calls) => &calls.slow[0],
        }
    }
}

pub fn choose<'a>(
    args: &Args,
    selection: &'a Selection,
    notes: &mut Vec<String>,
) -> Result<Choice<'a>> {
    if let Some(function) = &args.slowest {
        return slowest(selection, function, notes).map(Choice::Slowest);
    }
    if let Some(id) = args.call {
        return Subject::call(selection, CallId(id)).map(Choice::Given);
    }
    let (instant, time) = match args.at {
        Some(at) => around(selection, at, notes)?,
        None => (None, selection.window.start()..selection.window.end()),
    };
    ensure!(!time.is_empty(), why_empty(selection, Class::Sched));
    if let Some(tid) = args.tid {
        return Subject::thread(selection, tid, time).map(Choice::Given);
    }
    if args.at.is_none() && selection.filter.is_empty() {
        if let Some(incident) = &selection.trace.manifest().role.incident {
            notes.push(incident::summary(incident));
            if let Some(cause) = Subject::trigger(selection, incident, time.clone())? {
                return Ok(Choice::Given(cause));
            }
        } else if let Some(command) = Subject::command(selection)? {
            return Ok(Choice::Command(command));
        }
    }

    let findings = Box::new(Findings::of(selection, time.clone())?);
    let pause = findings.pause();
    let subject = match findings.first().or(pause) {
        Some(stall) => Some(stall.subject.clone()),
        None if args.at.is_some() || selection.filter.is_empty() => {
            Subject::at(selection, instant, time)?
        }
        None => Subject::most_delayed(selection, time)?,
    };
    let subject = subject.with_context(|| why_empty(selection, Class::Sched))?;
    Ok(Choice::Unusual { findings, subject })
}

fn slowest(selection: &Selection, function: &str, notes: &mut Vec<String>) -> Result<Comparison> {
    let calls = Comparison::of(selection, Some(function))?.filter(|calls| !calls.slow.is_empty());
    let calls = calls.with_context(|| why_empty(selection, Class::Calls))?;
    if calls.unfinished > 0 {
        let calls = units::quantity(calls.unfinished, "call has", "calls have");
        notes.push(format!("{calls} no duration, and may have been slower"));
    }
    if let Some(least) = selection.min_duration().map(units::duration) {
        notes.push(format!(
            "calls under {least} were not recorded, so the median is that of the rest"
        ));
    }
    Ok(calls)
}

/// A time in whole seconds or minutes stands for that second or minute. Any other is an instant in the middle of a second.
fn around(
    selection: &Selection,
    at: At,
    notes: &mut Vec<String>,
) -> Result<(Option<Nanos>, Range<Nanos>)> {
    let (trace, whole) = (&selection.window.trace, at.moment.is_whole_second());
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
        notes.push("--at lies outside the trace as local time, so it is taken as UTC".into());
        return Ok(found);
    }
    let from = words::time_of_day(selection, trace.start)?.map(|it| format!(" from {it}"));
    bail!(
        "--at lies outside the trace, which lasts {}{}",
        units::duration(selection.window.trace_dur()),
        from.unwrap_or_default(),
    )
}
