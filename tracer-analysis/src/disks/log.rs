//! The requests that completed around one moment, which moves forward through the trace.

use std::collections::VecDeque;
use std::ops::Range;

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::catalog::{Owner, Request};
use tracer_format::schema::{DiskOp, DiskOrigin, Nanos, ProcessId, ThreadId};

/// How many requests are kept that completed after the moment, and how many in all.
const AHEAD: usize = if cfg!(test) { 1 << 8 } else { 1 << 15 };
const KEPT: usize = 8 * AHEAD;

/// Names one list of requests.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum List {
    All,
    Thread(ThreadId),
    /// What kernel threads wrote for a process.
    Writeback(ProcessId),
    Device(u32),
    Flushes(u32),
    Journal(u32),
    /// Those that a limit held, and whose task is therefore not known.
    Held,
}

fn lists(request: &Request) -> impl Iterator<Item = List> + use<> {
    let &Request { device, thread, owner, .. } = request;
    let lists = [
        Some(List::All),
        Some(List::Device(device)),
        thread.map(List::Thread),
        request
            .process
            .filter(|_| request.origin == Some(DiskOrigin::Writeback))
            .map(List::Writeback),
        (request.op == DiskOp::Flush).then_some(List::Flushes(device)),
        (owner == Owner::Journal).then_some(List::Journal(device)),
        (request.limit.is_some() && thread.is_none()).then_some(List::Held),
    ];
    lists.into_iter().flatten()
}

pub struct Log<'a> {
    /// The requests that have not been read, in the order in which they completed.
    rest: Box<dyn Iterator<Item = Result<Request>> + 'a>,
    kept: VecDeque<Request>,
    /// How many have been forgotten. A request's number is that plus its index in `kept`.
    forgotten: usize,
    lists: FxHashMap<List, VecDeque<usize>>,
}

impl<'a> Log<'a> {
    pub fn new(requests: impl Iterator<Item = Result<Request>> + 'a) -> Self {
        let rest = Box::new(requests.fuse());
        Self { rest, kept: VecDeque::new(), forgotten: 0, lists: FxHashMap::default() }
    }

    pub fn advance_to(&mut self, ts: Nanos) -> Result<()> {
        while self.kept.len().checked_sub(AHEAD).is_none_or(|at| self.kept[at].end <= ts) {
            let Some(mut request) = self.rest.next().transpose()? else { break };
            // Two CPUs' records can be a moment out of order.
            request.end = request.end.max(self.kept.back().map_or(0, |last| last.end));
            for list in lists(&request) {
                self.lists.entry(list).or_default().push_back(self.forgotten + self.kept.len());
            }
            self.kept.push_back(request);
            if self.kept.len() > KEPT {
                self.forget_one();
            }
        }
        Ok(())
    }

    fn forget_one(&mut self) {
        for list in self.kept.pop_front().iter().flat_map(lists) {
            let numbers = self.lists.entry(list).or_default();
            numbers.pop_front();
            if numbers.is_empty() {
                self.lists.remove(&list);
            }
        }
        self.forgotten += 1;
    }

    /// Returns the requests of a list that completed after `from` and up to `to`.
    pub fn between(&self, list: List, from: Nanos, to: Nanos) -> Requests<'_> {
        static NONE: VecDeque<usize> = VecDeque::new();
        let (kept, forgotten) = (&self.kept, self.forgotten);
        let numbers = self.lists.get(&list).unwrap_or(&NONE);
        let count_until = |ts| numbers.partition_point(|&it| kept[it - forgotten].end <= ts);
        Requests { kept, forgotten, numbers, range: count_until(from)..count_until(to) }
    }
}

/// A part of a list, in the order of completion.
pub struct Requests<'l> {
    kept: &'l VecDeque<Request>,
    forgotten: usize,
    numbers: &'l VecDeque<usize>,
    range: Range<usize>,
}

impl<'l> Requests<'l> {
    pub fn count(&self) -> usize {
        self.range.len()
    }

    pub fn last(&self) -> Option<&'l Request> {
        self.every(1).next_back()
    }

    pub fn every(&self, nth: usize) -> impl DoubleEndedIterator<Item = &'l Request> + use<'l> {
        let &Self { kept, forgotten, numbers, .. } = self;
        self.range.clone().step_by(nth).map(move |at| &kept[numbers[at] - forgotten])
    }
}
