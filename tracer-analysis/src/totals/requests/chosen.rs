//! Reads the requests that a selection chooses, and finds their services.

use anyhow::Result;

use crate::{Grouping, Selection};
use tracer_format::schema::{Nanos, Request};

/// Returns the latest time at which the request is known to have been under way.
pub fn end(request: &Request) -> Nanos {
    request.ts.saturating_add(request.min_known_dur().unwrap_or(0))
}

pub fn is_chosen(selection: &Selection, request: &Request) -> Result<bool> {
    Ok(selection.window.overlaps(request.ts, end(request))
        && selection.tasks.chosen(request.task_id)?.is_some())
}

pub fn chosen(selection: &Selection) -> impl Iterator<Item = Result<Request>> {
    let choose = |request: Request| Ok(is_chosen(selection, &request)?.then_some(request));
    selection.rows::<Request>().filter_map(move |request| request.and_then(choose).transpose())
}

/// Finds the service of a request.
pub struct Services<'a> {
    selection: &'a Selection,
    leaders: Vec<usize>,
}

impl<'a> Services<'a> {
    pub fn new(selection: &'a Selection) -> Self {
        Self { selection, leaders: selection.tasks.leaders(Grouping::Command) }
    }

    /// Returns the position of the task that gives the service its name.
    pub fn of(&self, request: &Request) -> Result<usize> {
        Ok(self.leaders[self.selection.tasks.position(request.task_id)?])
    }
}
