//! Collects the durations of one trace's requests, and matches them with another's.
//!
//! A proxy and its application both serve a route, and each has a client for it. Their times must
//! not be mixed, so a name has a row for each side, and for each service if there are several.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::calls::{CallTimes, Calls, lost};
use super::row::Both;
use crate::totals::Distributions;
use crate::totals::requests::{Services, chosen, end};
use crate::{Loss, Selection, add};
use tracer_format::schema::{Class, Name, Side};

/// The requests of one trace, by name, side and the service's label.
pub struct RequestTimes {
    groups: BTreeMap<(Name, Side, String), CallTimes>,
    lost: f64,
}

/// Maps each request's name to the name of the row that stands for it.
pub type MainRows = BTreeMap<Name, Name>;

impl RequestTimes {
    /// Requests that wait for news are left out, since their length is no delay.
    pub fn read(selection: &Selection, losses: &[Loss]) -> Result<Self> {
        let services = Services::new(selection);
        let mut groups = FxHashMap::<_, CallTimes>::default();
        let mut durations = Distributions::new();
        for request in chosen(selection) {
            let request = request?;
            let Some(name) = request.name.clone().filter(|_| !request.open_ended) else { continue };
            let key = (name, request.side, services.of(&request)?);
            let times = groups.entry(key.clone()).or_default();
            times.failed += u64::from(request.has_failed());
            if let Some(dur) = request.dur.map(|dur| dur.max(0)) {
                add(&mut times.total, selection.window.clip(request.ts, end(&request)));
                times.finished.add(dur);
                durations.add(key, dur);
            } else {
                times.overdue.extend(request.seen_dur);
            }
        }
        for (key, durations) in durations.into_each() {
            groups.entry(key).or_default().durations = durations;
        }
        groups.values_mut().for_each(CallTimes::rank_overdue);
        let label = |service: usize| selection.tasks.all()[service].label_without_ids();
        let groups =
            groups.into_iter().map(|((name, side, it), times)| ((name, side, label(it)), times));
        Ok(Self { groups: groups.collect(), lost: lost(losses, Class::Requests) })
    }
}

/// Gives the same name to the groups that are to be compared. A name's main row is that of the
/// server with the most time, or for lack of one that of the client with the most.
pub fn name_rows(traces: Both<RequestTimes>) -> (Both<Calls>, MainRows) {
    // Two builds may differ in name, so a service that is alone on its side matches any other.
    let (mut shared, mut served) = (BTreeSet::new(), BTreeSet::new());
    for trace in &traces {
        let mut seen = BTreeSet::new();
        for (name, side, _) in trace.groups.keys() {
            if !seen.insert((name, side)) {
                shared.insert((name.clone(), *side));
            }
            served.extend((*side == Side::Server).then(|| name.clone()));
        }
    }
    let mut ranked = BTreeMap::new();
    let calls = traces.map(|RequestTimes { groups, lost }| {
        let rows = groups.into_iter().map(|((name, side, service), times)| {
            let row = match (side, shared.contains(&(name.clone(), side))) {
                (Side::Server, true) => format!("{name} [at {service}]").into(),
                (_, true) => format!("{name} [from {service}]").into(),
                (Side::Client, _) if served.contains(&name) => format!("{name} [client]").into(),
                _ => name.clone(),
            };
            let candidate = Some((side == Side::Server, times.total, row.clone()));
            let best = ranked.entry(name).or_insert(None);
            *best = candidate.max(best.take());
            (row, times)
        });
        Calls { functions: rows.collect(), lost, ..Calls::default() }
    });
    (calls, ranked.into_iter().filter_map(|(name, best)| Some((name, best?.2))).collect())
}
