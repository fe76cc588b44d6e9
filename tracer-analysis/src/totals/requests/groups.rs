//! Sums the chosen requests by name, side and service.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::chosen::{Services, chosen};
use super::latency::{Latencies, Latency};
use crate::Selection;
use tracer_format::schema::{Name, Protocol, Request, Side};

/// Why the length of some requests is no delay.
#[derive(Clone, Copy, PartialEq)]
pub enum Waiting {
    /// Their protocol says that they wait for news.
    OpenEnded,
    /// They seem to, by their times.
    LongPoll,
    /// They seem to, but none has had an answer, so they may as well hang.
    HangOrPoll,
}

#[derive(Clone)]
pub struct RequestGroup {
    pub name: Option<Name>,
    pub side: Side,
    /// The position of the task that gives the service its name.
    pub service: usize,
    pub protocols: BTreeSet<Protocol>,
    pub waiting: Option<Waiting>,
    pub latency: Latency,
}

impl RequestGroup {
    /// Returns whether these are only turns of an unknown protocol.
    pub fn is_unknown(&self) -> bool {
        self.protocols.iter().all(|&protocol| protocol == Protocol::Unknown)
    }
}

type Key = (Option<Name>, Side, usize, bool);

fn key(request: &Request, service: usize) -> Key {
    (request.name.clone(), request.side, service, request.open_ended)
}

pub struct RequestGroups<'a> {
    /// Servers come before clients, and on each side named requests before turns and what may hang.
    /// Those that wait for news come last. Within each of these, the most time comes first.
    pub all: Vec<RequestGroup>,
    pub services: Services<'a>,
    positions: FxHashMap<Key, usize>,
}

impl<'a> RequestGroups<'a> {
    /// `mark` sets `waiting` for the groups that only seem to wait for news.
    pub fn read(
        selection: &'a Selection,
        mark: impl FnOnce(&mut [RequestGroup]) -> Result<()>,
    ) -> Result<Self> {
        let services = Services::new(selection);
        let (mut all, mut latencies) = (Vec::new(), Latencies::new());
        let mut indexes = FxHashMap::default();
        for request in chosen(selection) {
            let request = request?;
            let service = services.of(&request)?;
            let index = *indexes.entry(key(&request, service)).or_insert_with(|| {
                all.push(RequestGroup {
                    name: request.name.clone(),
                    side: request.side,
                    service,
                    protocols: BTreeSet::new(),
                    waiting: request.open_ended.then_some(Waiting::OpenEnded),
                    latency: Latency::default(),
                });
                all.len() - 1
            });
            all[index].protocols.insert(request.protocol);
            latencies.add(index, &request);
        }
        all.iter_mut().zip(latencies.finish()).for_each(|(group, it)| group.latency = it);
        mark(&mut all)?;
        all.sort_by_cached_key(|it| {
            let is_last = matches!(it.waiting, Some(Waiting::OpenEnded | Waiting::LongPoll));
            let rank = (
                is_last,
                it.side != Side::Server,
                it.waiting.is_some() != is_last,
                it.is_unknown(),
            );
            (rank, Reverse(it.latency.total), it.name.clone(), it.service)
        });
        let positions = all.iter().enumerate().map(|(position, it)| {
            let is_open_ended = it.waiting == Some(Waiting::OpenEnded);
            ((it.name.clone(), it.side, it.service, is_open_ended), position)
        });
        Ok(Self { positions: positions.collect(), all, services })
    }

    /// Returns the position in [`Self::all`] of the request's group, if it has one.
    pub fn position(&self, request: &Request) -> Result<Option<usize>> {
        Ok(self.positions.get(&key(request, self.services.of(request)?)).copied())
    }

    /// Returns whether the request waits for news, or seems to.
    pub fn is_waiting(&self, request: &Request) -> Result<bool> {
        let group = self.position(request)?.map(|position| &self.all[position]);
        Ok(request.open_ended || group.is_some_and(|group| group.waiting.is_some()))
    }
}
