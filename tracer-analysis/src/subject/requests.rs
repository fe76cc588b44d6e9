//! Chooses requests to explain.

use anyhow::{Context, Result};

use super::interval::Subject;
use super::ranking::{Ranked, Ranking};
use super::request_catalog::RequestMatch;
use crate::Selection;
use tracer_format::schema::{Request, RequestId, Side};

/// Returns the requests of the chosen tasks that begin in the window, each with its task's position.
pub(super) fn chosen(selection: &Selection) -> impl Iterator<Item = Result<(Request, usize)>> {
    let is_chosen = |request: Request| {
        let task = selection.tasks.chosen(request.task_id)?;
        Ok(task.filter(|_| selection.window.contains(request.ts)).map(|task| (request, task)))
    };
    selection.rows::<Request>().filter_map(move |row| row.and_then(is_chosen).transpose())
}

impl Ranked {
    pub fn requests(selection: &Selection, wanted: &RequestMatch) -> Result<Self> {
        let (mut ranking, mut unfinished) = (Ranking::new(), 0);
        for request in chosen(selection) {
            let (request, task) = request?;
            match request.min_known_dur() {
                _ if !wanted.contains(&request, task) => {}
                Some(dur) => {
                    let key = (dur, request.ts, request.request_id.0);
                    ranking.add(key, request.dur.is_some(), request);
                }
                None => unfinished += 1,
            }
        }
        let ranked =
            ranking.finish(unfinished, |request| Subject::of_request(selection, request))?;
        ranked.context("no such request was seen to end; `tracer report --by request` lists them")
    }
}

impl Subject {
    pub fn request(selection: &Selection, id: RequestId) -> Result<Self> {
        let mut rows = selection.trace.rows::<Request>(None);
        let found = rows.find(|row| row.as_ref().map_or(true, |it| it.request_id == id));
        let found = found.with_context(|| {
            format!("there is no request {}; `tracer report --by request` lists the slowest", id.0)
        })?;
        Self::of_request(selection, found?)
    }

    /// Returns the outermost request that has this trace id: of the servers' if there are any, the
    /// longest.
    pub fn in_otel_trace(selection: &Selection, id: &str) -> Result<Option<Self>> {
        let rank = |it: &Request| (it.side == Side::Server, it.min_known_dur());
        let mut outermost = None::<Request>;
        for request in chosen(selection) {
            let (request, _) = request?;
            if request.otel_trace_id.as_deref().is_some_and(|it| it.eq_ignore_ascii_case(id))
                && Some(rank(&request)) > outermost.as_ref().map(rank)
            {
                outermost = Some(request);
            }
        }
        outermost.map(|request| Self::of_request(selection, request)).transpose()
    }

    pub fn of_request(selection: &Selection, request: Request) -> Result<Self> {
        let task = selection.tasks.position(request.end_task_id.unwrap_or(request.task_id))?;
        let dur = request.min_known_dur().with_context(|| {
            let from = request.ts.saturating_sub(selection.window.trace.start);
            format!(
                "request {} has no duration, since it ended as `{}`; for its thread, try --tid {} --from {from}ns",
                request.request_id.0,
                request.ended.as_str(),
                selection.tasks.all()[task].tid.unwrap_or(0),
            )
        })?;
        let time = request.ts..request.ts.saturating_add(dur.max(0));
        Ok(Self { request: Some(Box::new(request)), ..Self::of_task(task, time) })
    }
}
