//! Divides a wait for a disk among those whom the disk served meanwhile.
//!
//! A device does not say how it spent its time. So the time that the awaited request usually takes is
//! the thread's own, and the rest is shared out by the *cost* of each request that was served. No
//! request is charged more than its cost, so a little traffic is not blamed for a disk that hangs.

use std::ops::Range;
use std::rc::Rc;

use anyhow::Result;

use super::awaited::{DiskWait, MAX_UNDER_WAY, WaitKind, awaited};
use super::catalog::{Catalog, IoLimit, Owner, Request};
use super::log::{List, Log};
use crate::Selection;
use tracer_format::intervals::Intervals;
use tracer_format::schema::{Class, DiskIo, DiskOp, Gap, Name, Nanos};

/// Requests are read this far beyond the waits, to learn what is usual.
const MARGIN: Nanos = 30_000_000_000;
/// A byte costs this many nanoseconds, as on a disk that moves 10 MB a second.
const BYTE_COST: Nanos = 100;
/// A request itself costs this many times what is usual for its kind, within [`REQUEST_COST`].
const COST_FACTOR: Nanos = 4;
const REQUEST_COST: std::ops::RangeInclusive<Nanos> = 100_000..=10_000_000;
/// A device is taken to have written out its cache by itself after this long.
const CACHE_LIFETIME: Nanos = 1_000_000_000;
/// Of more requests than this in one wait, an even sample stands for all.
const MAX_WEIGHED: usize = 509;

/// What a part of a wait is charged to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum DiskHolder {
    /// The thread's own requests, and whatever of the disk's time no traffic accounts for.
    Own,
    Traffic(Owner),
    /// A limit, by its index for [`DiskBlame::limit`].
    Limit(u32),
    /// The trace does not show a disk at work for the thread.
    Unknown,
}

/// Judges waits, which must come roughly in the order in which they end.
pub struct DiskBlame<'a> {
    selection: &'a Selection,
    catalog: Rc<Catalog>,
    log: Log<'a>,
    gaps: Intervals,
}

impl<'a> DiskBlame<'a> {
    /// Prepares for waits within `time`.
    pub fn new(selection: &'a Selection, time: &Range<Nanos>) -> Result<Self> {
        let time = time.start.saturating_sub(MARGIN)..time.end.saturating_add(MARGIN);
        let catalog = Rc::new(Catalog::read(selection, time.clone())?);
        let mut gaps = Vec::new();
        for gap in selection.trace.rows::<Gap>(None) {
            let gap = gap?;
            gaps.extend((gap.class == Class::Disk).then(|| (gap.ts, gap.lasts_until())));
        }
        let names = catalog.clone();
        let rows = selection.trace.rows::<DiskIo>(Some(time));
        let requests = rows
            .filter_map(move |row| row.and_then(|row| names.request(selection, &row)).transpose());
        Ok(Self { selection, catalog, log: Log::new(requests), gaps: Intervals::union(gaps) })
    }

    pub fn has_requests(&self) -> bool {
        !self.catalog.devices.is_empty()
    }

    pub fn device(&self, index: u32) -> &Name {
        &self.catalog.devices[index as usize]
    }

    pub fn cgroup(&self, index: usize) -> &Name {
        &self.catalog.cgroups[index]
    }

    pub fn limit(&self, index: u32) -> &IoLimit {
        &self.catalog.limits[index as usize]
    }

    /// Calls `charge` with the device, the holder and the duration of each part of the wait.
    pub fn judge(
        &mut self,
        wait: &DiskWait,
        mut charge: impl FnMut(Option<u32>, DiskHolder, Nanos),
    ) -> Result<()> {
        let Range { mut start, end } = wait.time;
        self.log.advance_to(end)?;
        let Some(awaited) = awaited(wait, &self.log, &self.catalog, &self.selection.tasks) else {
            if wait.is_surely_for_a_disk() {
                charge(None, DiskHolder::Unknown, end - start);
            }
            return Ok(());
        };
        let mut charge = |holder, dur| {
            if dur > 0 {
                charge(Some(awaited.device), holder, dur);
            }
        };
        if awaited.limit.is_some() || wait.kind == WaitKind::Collecting {
            let released = awaited.ts.clamp(start, end);
            awaited
                .limit
                .into_iter()
                .for_each(|it| charge(DiskHolder::Limit(it), released - start));
            start = released;
        }
        let (costs, busy) = self.traffic(wait, &awaited, start..end);
        charge(DiskHolder::Unknown, end - start - busy);
        let usual = self.catalog.usual(&awaited).unwrap_or(0).min(busy);
        let total = costs.iter().map(|it| it.1).fold(0, Nanos::saturating_add);
        let scale = ((busy - usual) as f64 / total.max(1) as f64).min(1.0);
        let mut rest = busy;
        for (holder, cost) in costs {
            let dur = ((cost as f64 * scale) as Nanos).min(rest);
            charge(holder, dur);
            rest -= dur;
        }
        let has_gap = self.gaps.touch(start, end);
        charge(if has_gap { DiskHolder::Unknown } else { DiskHolder::Own }, rest);
        Ok(())
    }

    /// Returns the costs of the requests that the device served ahead of the awaited one, and for how
    /// much of `time` it had any request at all.
    fn traffic(
        &self,
        wait: &DiskWait,
        awaited: &Request,
        Range { start, end }: Range<Nanos>,
    ) -> (Vec<(DiskHolder, Nanos)>, Nanos) {
        let device = List::Device(awaited.device);
        let mut costs = Vec::new();
        let mut add = |request: &Request, share: f64| {
            let holder = self.holder(wait, awaited, request);
            let cost = (self.cost(request) as f64 * share) as Nanos;
            match costs.last_mut() {
                Some((last, sum)) if *last == holder => crate::add(sum, cost),
                _ => costs.push((holder, cost)),
            }
        };
        // The device was busy from `busy_from` on for `busy` in all. Requests come latest first.
        let (mut busy_from, mut busy) = (end, 0);
        let mut occupy = |request: &Request| {
            let from = request.ts.max(start);
            busy += (request.end.min(busy_from) - from).max(0);
            busy_from = busy_from.min(from);
        };
        occupy(&Request { ts: if awaited.end > end { awaited.ts } else { end }, ..*awaited });
        for request in self.log.between(device, end, Nanos::MAX).every(1).take(MAX_UNDER_WAY) {
            occupy(request);
            if request.issued < awaited.issued.min(end) {
                let within = end - request.issued.max(start);
                add(request, within as f64 / (request.end - request.issued) as f64);
            }
        }
        let served = self.log.between(device, start, end);
        let stride = served.count().div_ceil(MAX_WEIGHED).max(1);
        for request in served.every(stride).rev() {
            occupy(request);
            add(request, stride as f64);
        }
        // A flush has to write out all that the device has taken since the previous one began.
        let flushes = List::Flushes(awaited.device);
        if awaited.op == DiskOp::Flush || self.log.between(flushes, start, end).count() > 0 {
            let previous = self.log.between(flushes, 0, start).last().map_or(0, |it| it.ts);
            let cached = self.log.between(device, previous.max(start - CACHE_LIFETIME), start);
            let stride = cached.count().div_ceil(MAX_WEIGHED).max(1);
            let writes = cached.every(stride).filter(|it| it.op == DiskOp::Write);
            writes.for_each(|request| add(request, stride as f64));
        }
        (costs, if stride > 1 { end - start } else { busy })
    }

    fn cost(&self, request: &Request) -> Nanos {
        let usual = self.catalog.usual(request).unwrap_or(0).saturating_mul(COST_FACTOR);
        let moves_data = matches!(request.op, DiskOp::Read | DiskOp::Write);
        let bytes = if moves_data { Nanos::from(request.bytes) } else { 0 };
        usual.clamp(*REQUEST_COST.start(), *REQUEST_COST.end()) + bytes * BYTE_COST
    }

    fn holder(&self, wait: &DiskWait, awaited: &Request, request: &Request) -> DiskHolder {
        let task = &self.selection.tasks.all()[wait.task];
        let is_own = match request.owner {
            Owner::Task(_) => request.thread == Some(task.thread_id),
            // These were held with the awaited request, which nothing tells them from.
            owner => request.limit.is_some() && awaited.limit.is_some() && owner == awaited.owner,
        };
        if is_own { DiskHolder::Own } else { DiskHolder::Traffic(request.owner) }
    }
}
