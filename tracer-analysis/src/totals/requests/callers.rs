//! Sums requests by who called whom.
//!
//! The two rows of a linked request end at about the same time, so they lie close together in the
//! table, and each is held only until the other is read.

use std::cmp::Reverse;

use anyhow::Result;
use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::chosen::is_chosen;
use super::groups::RequestGroups;
use super::latency::{Latencies, Latency};
use crate::Selection;
use tracer_format::schema::{Name, Protocol, Request, Side};
use tracer_format::text::split_port;

/// A public server has any number of callers. Addresses beyond this many edges are summed as one.
const MAX_EDGES: usize = 4096;
const OTHER_ADDRESSES: &str = "[others]";

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Party {
    /// The position of the task that gives the service its name.
    Service(usize),
    /// An end whose row is not in the trace. A caller's address has no port.
    Address(Option<Name>),
}

/// The requests from one party to another. They are timed at the caller, if that has rows.
pub struct Edge {
    pub caller: Party,
    pub callee: Party,
    pub protocol: Protocol,
    /// Requests that wait for news are counted, and not timed.
    pub latency: Latency,
}

/// Returns the edges of which the selection chooses either end, with the most time first.
pub fn callers(selection: &Selection, groups: &RequestGroups) -> Result<Vec<Edge>> {
    let mut sums =
        Sums { selection, groups, edges: IndexSet::default(), latencies: Latencies::new() };
    let mut unpaired = FxHashMap::<_, Request>::default();
    for request in selection.rows::<Request>() {
        let request = request?;
        match request.peer_request_id.map(|id| unpaired.remove(&id)) {
            None => sums.add(&request, None)?,
            Some(None) => drop(unpaired.insert(request.request_id, request)),
            Some(Some(peer)) if request.side == Side::Client => sums.add(&request, Some(&peer))?,
            Some(Some(peer)) => sums.add(&peer, Some(&request))?,
        }
    }
    unpaired.values().try_for_each(|request| sums.add(request, None))?;

    let edges = sums.edges.into_iter().zip(sums.latencies.finish());
    let mut edges = Vec::from_iter(edges.map(|((caller, callee, protocol), latency)| Edge {
        caller,
        callee,
        protocol,
        latency,
    }));
    edges.sort_by_cached_key(|it| {
        let is_unknown = it.protocol == Protocol::Unknown;
        (is_unknown, Reverse(it.latency.total), it.caller.clone(), it.callee.clone(), it.protocol)
    });
    Ok(edges)
}

struct Sums<'a> {
    selection: &'a Selection,
    groups: &'a RequestGroups<'a>,
    edges: IndexSet<(Party, Party, Protocol), FxBuildHasher>,
    latencies: Latencies,
}

impl Sums<'_> {
    /// `peer` is the server's row for a client's `request`, if the trace has it.
    fn add(&mut self, request: &Request, peer: Option<&Request>) -> Result<()> {
        let (mut is_wanted, mut is_waiting) = (false, false);
        for row in [request].into_iter().chain(peer) {
            is_wanted |= is_chosen(self.selection, row)?;
            is_waiting |= self.groups.is_waiting(row)?;
        }
        if !is_wanted {
            return Ok(());
        }
        let service = |row| self.groups.services.of(row).map(Party::Service);
        let own = service(request)?;
        let key = |other| match request.side {
            Side::Server => (other, own.clone(), request.protocol),
            _ => (own.clone(), other, request.protocol),
        };
        let mut edge = key(peer.map_or_else(|| Ok(Party::Address(remote(request))), service)?);
        if peer.is_none() && self.edges.len() >= MAX_EDGES && !self.edges.contains(&edge) {
            edge = key(Party::Address(Some(OTHER_ADDRESSES.into())));
        }
        let (index, _) = self.edges.insert_full(edge);
        match is_waiting {
            true => self.latencies.count(index, request),
            false => self.latencies.add(index, request),
        }
        Ok(())
    }
}

/// A client has another port for each connection, so its port is left out.
fn remote(request: &Request) -> Option<Name> {
    let remote = request.remote.as_ref()?;
    let host = split_port(remote).filter(|_| request.side == Side::Server);
    Some(host.map_or_else(|| remote.clone(), |(host, _)| host.into()))
}
