//! The ways in which a trace can be incomplete.

use serde::Serialize;

use super::loss::Loss;
use tracer_format::schema::Nanos;
use tracer_format::store::{Trace, TraceState};

/// How a recording ended. Unlike the manifest's state, it tells a live recorder from a dead one.
#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Completion {
    Complete,
    Recording,
    Killed,
    Failed,
    /// The manifest was lost.
    Unknown,
}

impl Completion {
    pub fn of(trace: &Trace) -> Self {
        match trace.manifest().state {
            TraceState::Complete => Self::Complete,
            TraceState::Recording if trace.is_live() => Self::Recording,
            TraceState::Recording => Self::Killed,
            TraceState::Failed => Self::Failed,
            TraceState::Unknown => Self::Unknown,
        }
    }
}

#[derive(Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Warning {
    /// A file is damaged or missing.
    Damaged { message: String },
    /// Something in the directory is not part of what was read.
    LeftOut { message: String },
    /// The flight recorder's memory held less than the `window` that an incident should cover.
    Shortened { window: Nanos },
    /// The event that fired `rule` began `dur` before the incident does.
    EarlyTrigger { rule: String, dur: Nanos },
    /// The recording did not finish, and the trace covers only `dur`.
    Unfinished {
        state: Completion,
        error: Option<String>,
        dur: Nanos,
        /// Whether the waits and calls that were still open are in the trace, marked as cut.
        has_open_rows: bool,
    },
    /// Records were lost.
    Gaps(Loss),
}

/// Returns all that is wrong with the trace. `losses` are those of the window in question.
pub fn warnings(trace: &Trace, losses: &[Loss]) -> Vec<Warning> {
    let manifest = trace.manifest();
    let start = trace.header().ts;
    let damaged = trace.damage().into_iter().map(|message| Warning::Damaged { message });
    let left_out = trace.left_out().iter().cloned().map(|message| Warning::LeftOut { message });
    let mut all = Vec::from_iter(damaged.chain(left_out));
    if let Some(incident) = &manifest.role.incident {
        all.extend(incident.shortened.then_some(Warning::Shortened { window: incident.window }));
        if let Some(trigger) = incident.triggers.first().filter(|trigger| trigger.ts < start) {
            let rule = trigger.rule.to_string();
            let dur = start.saturating_sub(trigger.ts);
            all.push(Warning::EarlyTrigger { rule, dur });
        }
    }
    let state = Completion::of(trace);
    if state != Completion::Complete {
        all.push(Warning::Unfinished {
            state,
            error: manifest.error.clone(),
            dur: manifest.complete_until.saturating_sub(start).max(0),
            has_open_rows: manifest.open_rows,
        });
    }
    all.extend(losses.iter().filter(|loss| !loss.was_asked_for()).cloned().map(Warning::Gaps));
    all
}
