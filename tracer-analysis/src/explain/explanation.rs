//! The answer to a question: every segment for programs, and a summary for people.

use anyhow::{Result, ensure};
use serde::Serialize;

use super::all_clear::AllClear;
use super::choice::{Choice, choose};
use super::findings::{Finding, Findings};
use super::first_stall::summarize_first;
use super::question::{NoSubject, Note, Question};
use super::rows::{ContrastRow, Segments};
use super::summary::PathSummary;
use crate::stack_index::StackIndex;
use crate::{Loss, Selection, WallClock, Window, losses};
use tracer_format::schema::{Class, Name, Nanos};

/// Serializing this gives the JSON of `tracer explain`, whose keys `docs/explain.md` describes.
#[derive(Serialize)]
pub struct Explanation<'a> {
    /// The wall-clock time at `ts`, in RFC 3339.
    pub time: Option<String>,
    pub ts: Nanos,
    pub dur: Nanos,
    pub pid: Option<i32>,
    pub tid: Option<i32>,
    pub function: Option<Name>,
    pub call_id: Option<i64>,
    /// The subject is a call that was not seen whole.
    pub at_least: bool,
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
    ensure!(!selection.lacks(Class::Sched), NoSubject::NoRows(Class::Sched));
    let stacks = StackIndex::read(&selection.trace)?;
    let mut notes = Vec::new();
    let (subject, choice) = choose(selection, &stacks, question, &mut notes)?;
    let compared = match (&choice, question) {
        (Choice::Slowest(calls), Question::Slowest { vs_median: true, .. }) => Some(calls),
        _ => None,
    };
    let contrast =
        compared.map(|calls| PathSummary::of_contrast(selection, &stacks, calls)).transpose()?;
    let task = &selection.tasks.all()[subject.task];
    let call = subject.call.as_ref();
    Ok(Explanation {
        time: WallClock::read(&selection.trace)?.time(subject.time.start).map(|it| it.to_string()),
        ts: subject.time.start,
        dur: subject.dur(),
        pid: task.pid,
        tid: task.tid,
        function: call.map(|call| call.function.clone()),
        call_id: call.map(|call| call.call_id.0),
        at_least: subject.is_lower_bound(),
        segments: Segments { selection, stacks, subject },
        slow_calls: compared.map(|calls| calls.slow.len()),
        typical_calls: compared.map(|calls| calls.typical.len()),
        vs_median: contrast.as_ref().map(|it| it.tree.lines.iter().map(ContrastRow::of).collect()),
        stalls: match &choice {
            Choice::Unusual(findings) => Some(findings.rows.clone()),
            _ => None,
        },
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
        };
        if !path.tree.is_contrast && path.tree.ends_without_an_answer() {
            let findings = Findings::of(selection, stacks, path.tree.time.clone())?;
            path.concurrent = findings.concurrent_with(&path.tree);
        }
        Ok(Summary { all_clear: None, path: Some(path) })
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
    /// calls anywhere in the window if one of them could have been the subject.
    pub fn losses(&self) -> Result<Vec<Loss>> {
        let Segments { selection: Selection { trace, window, .. }, subject, .. } = &self.segments;
        let time = match (&self.contrast, &self.choice) {
            (Some(contrast), _) => &contrast.tree.time,
            (_, Choice::Unusual(findings)) if findings.rows.is_empty() => &findings.time,
            _ => &subject.time,
        };
        let mut found = losses(trace, &Window { bounds: time.clone(), ..window.clone() })?;
        found.retain(|loss| !matches!(loss.class, Class::Counters | Class::Calls));
        if let Question::Slowest { .. } | Question::At(_) | Question::Thread { at: Some(_), .. } =
            self.question
        {
            found.extend(losses(trace, window)?.into_iter().filter(|it| it.class == Class::Calls));
        }
        Ok(found)
    }
}
