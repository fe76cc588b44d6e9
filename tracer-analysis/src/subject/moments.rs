//! Chooses a subject for a moment, or for the trigger of an incident.

use std::ops::Range;

use anyhow::Result;

use super::interval::Subject;
use crate::Selection;
use tracer_format::schema::{CallId, Incident, Nanos, RequestId};

impl Subject {
    /// Chooses a subject for a time at which nothing was unusual. It is the longest call under way
    /// at `instant`, or else the longest `around` it, or else the most delayed thread.
    pub fn at(
        selection: &Selection,
        instant: Option<Nanos>,
        around: Range<Nanos>,
    ) -> Result<Option<Self>> {
        for time in instant.map(|ts| ts..ts.saturating_add(1)).into_iter().chain([around.clone()]) {
            if let Some(call) = Self::longest_call_in(selection, time)? {
                return Ok(Some(call));
            }
        }
        Self::most_delayed(selection, around)
    }

    /// Returns the part of an incident's trigger that lies in `time`. For a crash that is the
    /// thread's last second. A snapshot has no trigger.
    pub fn trigger(
        selection: &Selection,
        incident: &Incident,
        time: Range<Nanos>,
    ) -> Result<Option<Self>> {
        let Some((trigger, tid)) = incident.cause().and_then(|it| Some((it, it.tid?))) else {
            return Ok(None);
        };
        if let Some(id) = trigger.call_id {
            return Self::call(selection, CallId(id)).map(Some);
        }
        if let Some(id) = trigger.request_id {
            return Self::request(selection, RequestId(id)).map(Some);
        }
        let start = if trigger.dur.is_some() {
            trigger.ts
        } else {
            trigger.ts.saturating_sub(1_000_000_000)
        };
        Self::thread(selection, tid, start.max(time.start)..trigger.fired_at.min(time.end))
            .map(Some)
    }
}
