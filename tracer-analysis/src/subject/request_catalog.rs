//! Lists which services have requests of which names, and finds those that a user means.
//!
//! A *service* is the processes that have one name and one container.

use anyhow::Result;
use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashSet};

use super::requests::chosen;
use crate::{Grouping, Selection};
use tracer_format::schema::{Name, Request, RequestId, Side};
use tracer_format::text::{Fit, WantedName};

/// Who calls whom is learned from this many rows of each name and service.
const MAX_LINKED: usize = 32;
const MAX_SUGGESTIONS: usize = 5;

/// A side, a name, and the position of a service's leader.
type Key = (Side, Name, usize);

#[derive(Default)]
struct Seen {
    /// Some of its rows' ids, each with that of its peer.
    links: Vec<(RequestId, Option<RequestId>)>,
    /// Some row is not open-ended.
    may_be_slow: bool,
}

pub struct RequestCatalog {
    /// By task: its service.
    services: Vec<usize>,
    entries: IndexMap<Key, Seen, FxBuildHasher>,
}

/// The requests that a name stands for.
pub struct RequestMatch<'a> {
    catalog: &'a RequestCatalog,
    keys: FxHashSet<&'a Key>,
    skips_open_ended: bool,
    pub is_exact: bool,
    /// The leader of a service that has such requests too, but gets them from one that was chosen.
    pub inner: Option<usize>,
}

impl RequestCatalog {
    /// Reads the requests of the chosen tasks that begin in the window.
    pub fn read(selection: &Selection) -> Result<Self> {
        let services = selection.tasks.leaders(Grouping::Command);
        let mut entries = IndexMap::<Key, Seen, _>::default();
        for request in chosen(selection) {
            let (request, task) = request?;
            let Some(name) = request.name else { continue };
            let seen = entries.entry((request.side, name, services[task])).or_default();
            seen.may_be_slow |= !request.open_ended;
            if seen.links.len() < MAX_LINKED {
                seen.links.push((request.request_id, request.peer_request_id));
            }
        }
        Ok(Self { services, entries })
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// Takes the names that fit best: servers' if there are any, and of those the outermost.
    pub fn find(&self, wanted: &WantedName) -> Option<RequestMatch<'_>> {
        let rank = |(side, name, _): &Key| Some((wanted.fit(name)?, *side != Side::Server));
        let best = self.entries.keys().filter_map(rank).min()?;
        let mut found = Vec::from_iter(self.entries.iter().filter(|it| rank(it.0) == Some(best)));
        let skips_open_ended = found.iter().any(|(_, seen)| seen.may_be_slow);
        found.retain(|(_, seen)| seen.may_be_slow || !skips_open_ended);

        let serving = FxHashSet::from_iter(found.iter().map(|((.., service), _)| *service));
        let sent = self
            .entries
            .iter()
            .filter(|((side, _, service), _)| *side == Side::Client && serving.contains(service));
        // Either end's row may be the one that has the link, so both ids lead to the sender.
        let mut senders = IndexMap::<_, _, FxBuildHasher>::default();
        for (&(.., service), seen) in sent {
            for &(id, peer) in &seen.links {
                senders.extend([Some(id), peer].into_iter().flatten().map(|id| (id, service)));
            }
        }
        let is_inner = |&(&(side, _, service), seen): &(&Key, &Seen)| {
            let mut ids = seen.links.iter().flat_map(|&(id, peer)| [Some(id), peer]).flatten();
            side == Side::Server && ids.any(|id| senders.get(&id).is_some_and(|&it| it != service))
        };
        let (mut inner, mut outer): (Vec<_>, Vec<_>) = found.into_iter().partition(is_inner);
        if outer.is_empty() {
            outer = std::mem::take(&mut inner);
        }
        Some(RequestMatch {
            catalog: self,
            keys: outer.into_iter().map(|(key, _)| key).collect(),
            skips_open_ended,
            is_exact: best.0 == Fit::Exact,
            inner: inner.first().map(|((.., service), _)| *service),
        })
    }

    /// Returns words such as ``the nearest names are `GET /cart`, `GET /card` ``.
    pub fn suggestions(&self, wanted: &WantedName) -> String {
        let names = FxHashSet::from_iter(self.entries.keys().map(|(_, name, _)| name));
        let similarity = |[text, name]: [String; 2]| strsim::jaro_winkler(&text, &name);
        let mut names =
            Vec::from_iter(names.into_iter().map(|it| (similarity(wanted.comparable(it)), it)));
        names.sort_by(|a, b| b.0.total_cmp(&a.0).then(a.1.cmp(b.1)));
        let which =
            if names.len() > MAX_SUGGESTIONS { "the nearest names are" } else { "there are" };
        let names = names.iter().take(MAX_SUGGESTIONS).map(|(_, name)| format!("`{name}`"));
        format!("{which} {}", Vec::from_iter(names).join(", "))
    }
}

impl RequestMatch<'_> {
    /// `task` is the position of the request's task.
    pub(super) fn contains(&self, request: &Request, task: usize) -> bool {
        let key = request.name.clone().map(|it| (request.side, it, self.catalog.services[task]));
        !(request.open_ended && self.skips_open_ended)
            && key.is_some_and(|it| self.keys.contains(&it))
    }
}
