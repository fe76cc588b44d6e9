//! Finds when each thread worked for a route: the server's requests of some names.
//!
//! A row shows only who read a request and who wrote its answer, and when. `roles` tells from the
//! rows how each thread works. `events` cuts each thread's time into stretches at its reads and
//! writes, and says what those show of each. `stretch` then leaves out where the thread was idle.
//! None of that is needed for a request that one async task read and answered.

mod events;
mod roles;
mod stretch;
#[cfg(test)]
mod tests;

use anyhow::Result;
use rustc_hash::{FxHashMap, FxHashSet};

use self::roles::Roles;
use crate::export::source::Source;
use crate::totals::requests::{end, is_chosen};
use crate::{Selection, Task, add};
use tracer_format::intervals::Intervals;
use tracer_format::schema::{AsyncId, Name, Nanos, Protocol, Request, Side, ThreadId};
use tracer_format::text::{Pattern, WantedName};

/// How much of a route's time a profile could place on threads.
#[derive(Clone, Copy, Debug, Default)]
pub struct RouteCoverage {
    pub requests: u64,
    /// The time of those requests in the window, from their first read to their end.
    pub dur: Nanos,
    /// The part of that time in which some thread is known to have worked or waited for them.
    pub attributed: Nanos,
}

pub struct Route {
    names: FxHashSet<Name>,
    /// Whether a request has the very name that was typed.
    pub is_exact: bool,
    roles: Roles,
}

/// Returns when a server first read the request.
fn first_read(request: &Request) -> Nanos {
    request.ts.saturating_add(request.queue_dur.unwrap_or(0)).min(end(request))
}

/// Returns the async task that served the request alone, if `follows` accepts its thread. The task
/// that reads an HTTP/2 connection does so for many requests at once.
fn own_task(
    Selection { tasks, .. }: &Selection,
    request: &Request,
    follows: &dyn Fn(&Task) -> bool,
) -> Result<Option<AsyncId>> {
    let is_alone = !matches!(request.protocol, Protocol::Http2 | Protocol::Grpc)
        && (request.dur.is_none() || request.end_async_id == request.async_id);
    let is_followed = follows(&tasks.all()[tasks.position(request.task_id)?]);
    Ok(request.async_id.filter(|_| is_alone && is_followed))
}

type Times<K> = FxHashMap<K, Intervals>;

impl Route {
    /// Returns `None` if no chosen request of a server has such a name.
    pub fn find(source: &Source, typed: &str) -> Result<Option<Self>> {
        let (mut names, mut roles) = (FxHashSet::default(), Roles::default());
        for request in source.rows::<Request>() {
            let request = request?;
            if request.side == Side::Server {
                roles.note(source.selection, &request)?;
                if is_chosen(source.selection, &request)? {
                    names.extend(request.name);
                }
            }
        }
        let is_exact = names.iter().any(|name| **name == *typed);
        let wanted = WantedName::new(typed);
        // A function such as `select` or `get_*` does not mean a command in another case.
        let is_meant = |name: &&Name| {
            wanted.looks_like_a_request()
                || typed.contains(' ')
                || Pattern::new(typed).matches(name)
        };
        let names =
            FxHashSet::from_iter(wanted.among(names.iter().filter(is_meant)).into_iter().cloned());
        Ok((!names.is_empty()).then_some(Self { names, is_exact, roles }))
    }

    fn has(&self, request: &Request) -> bool {
        request.side == Side::Server
            && request.name.as_ref().is_some_and(|it| self.names.contains(it))
    }

    pub fn intervals(
        &self,
        source: &Source,
        follows: &dyn Fn(&Task) -> bool,
    ) -> Result<(Times<ThreadId>, Times<AsyncId>, RouteCoverage)> {
        let selection = source.selection;
        let mut coverage = RouteCoverage::default();
        let mut tasks = FxHashMap::<_, Vec<_>>::default();
        for request in source.rows::<Request>() {
            let request = request?;
            if self.has(&request) && is_chosen(selection, &request)? {
                coverage.requests += 1;
                let (from, to) = (first_read(&request), end(&request));
                add(&mut coverage.dur, selection.window.clip(from, to));
                if let Some(id) = own_task(selection, &request, follows)? {
                    tasks.entry(id).or_default().push((from, to));
                    add(&mut coverage.attributed, selection.window.clip(from, to));
                }
            }
        }
        let mut stretches = events::stretches(source, self, follows)?;
        stretch::note_waits(source, &mut stretches)?;
        let chosen = selection.tasks.all().iter().filter(|task| task.chosen);
        let chosen = FxHashSet::from_iter(chosen.map(|task| task.thread_id));
        let bounds = &selection.window.bounds;
        let threads = stretches.into_iter().filter(|(thread, _)| chosen.contains(thread));
        let threads = FxHashMap::from_iter(threads.map(|(thread, stretches)| {
            let own = Intervals::union(stretches.iter().flat_map(|it| it.own_parts()).collect());
            add(&mut coverage.attributed, own.cover(bounds.start, bounds.end));
            (thread, own)
        }));
        coverage.attributed = coverage.attributed.min(coverage.dur);
        let tasks = tasks.into_iter().map(|(id, times)| (id, Intervals::union(times)));
        Ok((threads, tasks.collect(), coverage))
    }
}
