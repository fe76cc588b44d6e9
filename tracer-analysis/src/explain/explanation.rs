//! The answer to a question: every segment for programs, and a summary for people.

use anyhow::{Result, ensure};
use serde::Serialize;

use super::all_clear::AllClear;
use super::choice::{Choice, choose};
use super::deadlock::{choose_deadlock, is_open};
use super::events::PathEvents;
use super::findings::{Finding, Findings};
use super::first_stall::summarize_first;
use super::headline::Headline;
use super::outsiders::busiest_outsider;
use super::question::{NoSubject, Note, Question};
use super::rows::{ContrastRow, Segments};
use super::summary::PathSummary;
use crate::locks::{Deadlock, deadlocks};
use crate::stack_index::StackIndex;
use crate::stalls::MIN_STALL;
use crate::subject::Subject;
use crate::{Loss, Selection, WallClock, Window, losses};
use tracer_format::schema::{Class, Name, Nanos, Request};

/// Serializing this gives the JSON of `tracer explain`, whose keys `docs/explain.md` describes.
#[derive(Serialize)]
pub struct Explanation<'a> {
    /// The wall-clock time at `ts`, in RFC 3339.
    pub time: Option<String>,
    pub ts: Nanos,
    pub dur: Nanos,
    pub pid: Option<i32>,
    pub tid: Option<i32>,
    pub async_id: Option<i64>,
    pub function: Option<Name>,
    pub call_id: Option<i64>,
    pub request_id: Option<i64>,
    /// The request's name, and the end at which it was seen.
    pub name: Option<Name>,
    pub side: Option<&'static str>,
    pub otel_trace_id: Option<String>,
    /// The subject is a call or a request that was not seen whole.
    pub at_least: bool,
    /// The threads that wait for each other, if some do.
    pub deadlock: Option<Deadlock<'a>>,
    pub segments: Segments<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub slow_calls: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub typical_calls: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub vs_median: Option<Vec<ContrastRow<'a>>>,
    /// The stalls that were found, if the subject was chosen by searching for stalls.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stalls: Option<Vec<Finding<'a>>>,
    #[serde(flatten)]
    pub events: PathEvents<'a>,
    #[serde(skip)]
    pub notes: Vec<Note>,
    #[serde(skip)]
    question: Question,
    #[serde(skip)]
    choice: Choice<'a>,
    #[serde(skip)]
    contrast: Option<PathSummary<'a>>,
}

/// The answer for people. At least one of its two fields is set.
pub struct Summary<'a> {
    /// The answer if stalls were searched for and none was found.
    pub all_clear: Option<AllClear>,
    pub path: Option<PathSummary<'a>>,
}

/// Finds the subject that the question is about. Its path is followed only when the result is
/// serialized or summarised. If there is no subject, the error may be a [`NoSubject`].
pub fn explain<'a>(selection: &'a Selection, question: &Question) -> Result<Explanation<'a>> {
    let lacks_sched = selection.lacks(Class::Sched);
    let has_requests = || selection.trace.rows::<Request>(None).next().is_some();
    ensure!(!lacks_sched || has_requests(), NoSubject::NoRows(Class::Sched));
    let stacks = StackIndex::read(&selection.trace)?;
    let mut notes = Vec::new();
    let (mut subject, mut choice) = choose(selection, &stacks, question, &mut notes)?;
    let open_time = is_open(question).then(|| match &choice {
        Choice::Unusual(findings) | Choice::UsualRequest(findings) => findings.time.clone(),
        _ => selection.window.start()..selection.window.end(),
    });
    let deadlock = choose_deadlock(selection, deadlocks(selection)?, &subject, open_time);
    if let (Some(deadlock), Choice::Unusual(findings)) = (&deadlock, &choice)
        && let (None, Some(tid)) = (findings.first(), deadlock.threads[0].tid)
    {
        (subject, choice) =
            (Subject::thread(selection, tid, deadlock.time.clone())?, Choice::Given);
    }
    ensure!(!lacks_sched || subject.request.is_some(), NoSubject::NoRows(Class::Sched));
    let compared = match (&choice, question) {
        (Choice::Slowest(calls), Question::Slowest { vs_median: true, .. }) => Some(calls),
        _ => None,
    };
    let contrast =
        compared.map(|calls| PathSummary::of_contrast(selection, &stacks, calls)).transpose()?;
    let searched = match &choice {
        Choice::Unusual(findings) | Choice::UsualRequest(findings) => Some(&findings.time),
        _ => None,
    };
    let events = PathEvents::of(selection, &stacks, &subject, searched)?;
    let task = &selection.tasks.all()[subject.task];
    let call = subject.call.as_ref();
    let request = subject.request.as_deref();
    Ok(Explanation {
        time: WallClock::read(&selection.trace)?.time(subject.time.start).map(|it| it.to_string()),
        ts: subject.time.start,
        dur: subject.dur(),
        pid: task.pid,
        tid: task.tid,
        async_id: subject.async_id.or(request.and_then(|it| it.async_id)).map(|id| id.0),
        function: call.map(|call| call.function.clone()),
        call_id: call.map(|call| call.call_id.0),
        request_id: request.map(|request| request.request_id.0),
        name: request.and_then(|request| request.name.clone()),
        side: request.map(|request| request.side.as_str()),
        otel_trace_id: request.and_then(|request| request.otel_trace_id.clone()),
        at_least: subject.is_lower_bound(),
        deadlock,
        segments: Segments { selection, stacks, subject },
        slow_calls: compared.map(|calls| calls.slow.len()),
        typical_calls: compared.map(|calls| calls.typical.len()),
        vs_median: contrast.as_ref().map(|it| it.tree.lines.iter().map(ContrastRow::of).collect()),
        stalls: match &choice {
            Choice::Unusual(findings) | Choice::UsualRequest(findings) => {
                Some(findings.rows.clone())
            }
            _ => None,
        },
        events,
        notes,
        question: question.clone(),
        choice,
        contrast,
    })
}

impl<'a> Explanation<'a> {
    /// Follows the path, and decides what is worth saying of it.
    pub fn summary(&self) -> Result<Summary<'a>> {
        let Segments { selection, ref stacks, ref subject } = self.segments;
        let mut path = match (&self.contrast, &self.choice) {
            (Some(contrast), _) => contrast.clone(),
            (_, Choice::Given) => PathSummary::of(selection, stacks, subject, None)?,
            (_, Choice::Slowest(calls)) => {
                PathSummary::of(selection, stacks, subject, Some(calls))?
            }
            (_, Choice::Command) => PathSummary::of_command(selection, stacks, subject)?,
            (_, Choice::Unusual(findings)) => return self.summary_of_findings(findings),
            (_, Choice::UsualRequest(findings)) => return self.summary_of_usual_request(findings),
        };
        if !path.tree.is_contrast && path.tree.ends_without_an_answer() {
            let findings = Findings::of(selection, stacks, path.tree.time.clone())?;
            path.concurrent = findings.concurrent_with(&path.tree)?;
        } else if !path.tree.is_contrast {
            path.concurrent = busiest_outsider(selection, &path.tree)?;
        }
        Ok(Summary { all_clear: None, path: Some(path) })
    }

    fn summary_of_usual_request(&self, findings: &Findings<'a>) -> Result<Summary<'a>> {
        let Segments { selection, ref stacks, ref subject } = self.segments;
        let mut path = PathSummary::of(selection, stacks, subject, None)?;
        // Whatever delayed a quick request a little would pass for a culprit.
        if subject.dur() < MIN_STALL {
            path.headline = Headline::default();
        }
        let time = findings.time.clone();
        let all_clear = match findings.requests.unanswered {
            Some(_) => AllClear::HangOrPoll { time },
            None => AllClear::NoSlowRequest {
                time,
                requests: findings.requests.count,
                has_stalls: !findings.rows.is_empty(),
                has_long_polls: !findings.requests.long_polls.is_empty(),
            },
        };
        Ok(Summary { all_clear: Some(all_clear), path: Some(path) })
    }

    /// Returns the stalls that were found, besides the one that is explained.
    pub fn other_stalls(&self) -> &[Finding<'a>] {
        match &self.choice {
            Choice::Unusual(findings) => findings.rows.get(1..).unwrap_or_default(),
            Choice::UsualRequest(findings) => &findings.rows,
            _ => &[],
        }
    }

    fn summary_of_findings(&self, findings: &Findings<'a>) -> Result<Summary<'a>> {
        let Segments { selection, ref stacks, ref subject } = self.segments;
        if let Some(path) = summarize_first(selection, stacks, findings)? {
            return Ok(Summary { all_clear: None, path: Some(path) });
        }
        // With no hint in the question, any thread's path would only look like a finding.
        let has_hint = matches!(self.question, Question::At(_)) || !selection.filter.is_empty();
        let path =
            has_hint.then(|| PathSummary::of(selection, stacks, subject, None)).transpose()?;
        let is_call_or_pause = subject.call.is_some() || findings.stalls.pause.is_some();
        let path = path.filter(|path| is_call_or_pause || !path.tree.is_mostly_idle());
        let all_clear = AllClear::of(selection, findings, path.as_ref().map(|_| subject))?;
        Ok(Summary { all_clear: Some(all_clear), path })
    }

    /// Returns the losses that can affect this answer: those in the time that it covers, and lost
    /// calls or requests anywhere in the window if one of them could have been the subject.
    pub fn losses(&self) -> Result<Vec<Loss>> {
        let Segments { selection: Selection { trace, window, .. }, subject, .. } = &self.segments;
        let time = match (&self.contrast, &self.choice) {
            (Some(contrast), _) => &contrast.tree.time,
            (_, Choice::Unusual(findings)) if findings.rows.is_empty() => &findings.time,
            _ => &subject.time,
        };
        let mut found = losses(trace, &Window { bounds: time.clone(), ..window.clone() })?;
        found.retain(|loss| !matches!(loss.class, Class::Counters | Class::Calls));
        let is_named = matches!(self.choice, Choice::Given | Choice::Command);
        let may_be_a_request = subject.request.is_some() || subject.call.is_none();
        if !is_named || subject.request.is_none() {
            found.retain(|loss| loss.class != Class::Requests);
        }
        if !is_named && may_be_a_request {
            found.extend(
                losses(trace, window)?.into_iter().filter(|it| it.class == Class::Requests),
            );
        }
        if let Question::Slowest { .. } | Question::At(_) | Question::Thread { at: Some(_), .. } =
            self.question
            && subject.request.is_none()
        {
            found.extend(losses(trace, window)?.into_iter().filter(|it| it.class == Class::Calls));
        }
        Ok(found)
    }
}
