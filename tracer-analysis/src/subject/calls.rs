//! Chooses calls to explain.

use std::collections::BTreeSet;
use std::ops::Range;

use anyhow::{Context, Result, bail};

use super::interval::Subject;
use super::ranking::{Ranked, Ranking};
use crate::Selection;
use tracer_format::schema::{Call, CallId, Ended, Name, Nanos};
use tracer_format::text::Function;

impl Ranked {
    /// Ranks the calls that begin in the window. With no `function`, it takes the function that
    /// has the slowest call.
    pub fn calls(selection: &Selection, function: Option<&str>) -> Result<Option<Self>> {
        let Some(names) = names(selection, function)? else { return Ok(None) };
        let (mut ranking, mut unfinished) = (Ranking::new(), 0);
        for call in chosen(selection) {
            let call = call?;
            match call.min_known_dur() {
                _ if !names.contains(&call.function) => {}
                Some(dur) => ranking.add((dur, call.ts, call.call_id.0), call.dur.is_some(), call),
                None => unfinished += u64::from(call.ended != Ended::Unwound),
            }
        }
        let ranked = ranking.finish(unfinished, |call| Subject::of_call(selection, call))?;
        ranked.map(Some).with_context(|| {
            let name = names.first().map_or("", |name| name);
            format!(
                "no call of {name} was seen to end; `tracer report --by call` says how they ended"
            )
        })
    }
}

fn chosen(selection: &Selection) -> impl Iterator<Item = Result<Call>> {
    let is_chosen = |call: Call| {
        let chosen = selection.tasks.chosen(call.task_id)?.is_some();
        Ok((chosen && selection.window.contains(call.ts)).then_some(call))
    };
    selection.rows::<Call>().filter_map(move |call| call.and_then(is_chosen).transpose())
}

/// Returns the names of the functions that `wanted` matches, or `None` if there are no calls at
/// all.
fn names(selection: &Selection, wanted: Option<&str>) -> Result<Option<BTreeSet<Name>>> {
    let mut all = BTreeSet::new();
    let mut slowest = None;
    for call in chosen(selection) {
        let call = call?;
        if let Some(dur) =
            call.min_known_dur().filter(|&dur| slowest.as_ref().is_none_or(|(most, _)| dur > *most))
        {
            slowest = Some((dur, call.function.clone()));
        }
        all.insert(call.function);
    }
    let Some(wanted) = wanted.filter(|_| !all.is_empty()) else {
        return Ok(slowest.map(|(_, name)| [name].into()));
    };
    let found = BTreeSet::from_iter(Function::new(wanted).among(all.iter()).into_iter().cloned());
    let found = Some(found).filter(|names| !names.is_empty());
    found.map(Some).with_context(|| {
        let mut names: Vec<_> = all.iter().map(|name| &**name).collect();
        names.sort_by(|a, b| {
            strsim::jaro_winkler(wanted, b).total_cmp(&strsim::jaro_winkler(wanted, a))
        });
        let which = if names.len() > 5 { "the nearest names are" } else { "there are calls of" };
        names.truncate(5);
        format!("there is no call of {wanted}; {which} {}", names.join(", "))
    })
}

impl Subject {
    pub fn call(selection: &Selection, id: CallId) -> Result<Self> {
        let mut calls = selection.trace.rows::<Call>(None);
        let call = calls.find(|call| call.as_ref().map_or(true, |call| call.call_id == id));
        let call = call.with_context(|| {
            format!("there is no call {}; `tracer report --by call` lists the slowest", id.0)
        })?;
        Self::of_call(selection, call?)
    }

    pub(super) fn longest_call_in(
        selection: &Selection,
        time: Range<Nanos>,
    ) -> Result<Option<Self>> {
        let mut longest = None::<Call>;
        for call in selection.trace.rows::<Call>(Some(time.clone())) {
            let call = call?;
            let touches = |dur| call.ts < time.end && call.ts.saturating_add(dur) > time.start;
            if call.min_known_dur().is_some_and(touches)
                && call.min_known_dur() > longest.as_ref().and_then(Call::min_known_dur)
                && selection.tasks.chosen(call.task_id)?.is_some()
            {
                longest = Some(call);
            }
        }
        longest.map(|call| Self::of_call(selection, call)).transpose()
    }

    pub fn of_call(selection: &Selection, call: Call) -> Result<Self> {
        let task = selection.tasks.position(call.task_id)?;
        let Some(dur) = call.min_known_dur() else {
            let from = call.ts.saturating_sub(selection.window.trace.start);
            bail!(
                "call {} of {} has no duration, since it ended as `{}`; for its thread, try --tid {} --from {from}ns",
                call.call_id.0,
                call.function,
                call.ended.as_str(),
                selection.tasks.all()[task].tid.unwrap_or(0),
            );
        };
        Ok(Self {
            time: call.ts..call.ts.saturating_add(dur.max(0)),
            task,
            is_process: false,
            // A span with an id can end in another task than it began in.
            async_id: call.async_id.filter(|_| call.goroutine.is_some()),
            call: Some(call),
            request: None,
        })
    }
}
