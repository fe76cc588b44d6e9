//! Handles CPU quotas: makes the rows of `throttles`, and works out how much of a wait was
//! throttled.
//!
//! The kernel throttles a `cfs_rq`, which is the run queue of one cgroup on one CPU. Here "queue"
//! always means a `cfs_rq`.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::path::Path;

use tracer_format::schema::{Class, Gap, GapReason, Name, Nanos, Throttle};

use crate::model::Model;
use crate::model::state::{Activity, ThrottledTime};
use crate::model::tasks::cgroup_path;
use crate::records::{Throttled, ThrottledWait};

/// For how long a queue's past throttles are remembered.
const HISTORY_DUR: Nanos = 30_000_000_000;
/// How many past throttles of a queue are remembered. Older ones are merged.
const MAX_HISTORY: usize = 1024;
/// How late a quota's timer may be before its throttles are taken to have ended unseen.
const MAX_TIMER_DELAY: Nanos = 1_000_000_000;
/// How far apart the end of a quota's timer and the stop of a queue's clock can be.
const CLOCK_ERROR: Nanos = 1_000_000;

/// The queues that were throttled lately, by their address in the kernel.
#[derive(Default)]
pub struct Throttles(BTreeMap<u64, CfsRq>);

/// A cgroup may use `quota` of CPU time in each `period`.
#[derive(Clone, Copy)]
struct CpuLimit {
    quota: Nanos,
    period: Nanos,
}

#[derive(Default)]
struct CfsRq {
    cpu: i32,
    cgroup: Option<Name>,
    /// The quota and its period, as they were when the latest throttle was first reported.
    limit: Option<CpuLimit>,
    open: Option<OpenThrottle>,
    /// The stamp of the latest throttle that ended. It filters duplicates, since two CPUs can
    /// report one.
    ended_stamp: u64,
    /// The throttles that have ended, oldest first.
    past: VecDeque<PastThrottle>,
}

impl CfsRq {
    fn row(&self, ts: Nanos, dur: Nanos) -> Throttle {
        let quota_dur = self.limit.map(|limit| limit.quota);
        let period_dur = self.limit.map(|limit| limit.period);
        Throttle { ts, dur, cpu: self.cpu, cgroup: self.cgroup.clone(), quota_dur, period_dur }
    }
}

struct OpenThrottle {
    stamp: u64,
    since: Nanos,
    /// The next refill of the quota, by which another record about this throttle is due.
    due: Nanos,
}

struct PastThrottle {
    time: Range<Nanos>,
    /// Whether the queue was throttled for all of that time, or only for an unknown part of it.
    throughout: bool,
}

impl Throttles {
    /// Returns whether an ancestor of the queue was throttled until about `ts`.
    fn is_ancestor_throttled(&self, address: u64, ts: Nanos) -> bool {
        let Some(own) = self.0.get(&address) else { return false };
        let is_above = |other: &CfsRq| match (&other.cgroup, &own.cgroup) {
            (Some(other), Some(own)) => Path::new(&**own).starts_with(&**other),
            _ => true,
        };
        let others = self
            .0
            .iter()
            .filter(|(other, queue)| **other != address && queue.cpu == own.cpu && is_above(queue));
        let above: Vec<_> = others.map(|(other, _)| *other).collect();
        self.overlap(&above, ts - CLOCK_ERROR..ts) != Some(0)
    }

    /// Returns for how much of `time` at least one of the queues was throttled, if that is known.
    fn overlap(&self, queues: &[u64], time: Range<Nanos>) -> Option<Nanos> {
        let mut parts = Vec::new();
        for queue in queues.iter().filter_map(|queue| self.0.get(queue)) {
            parts.extend(queue.open.as_ref().map(|open| open.since..time.end));
            for past in queue.past.iter().rev().take_while(|past| past.time.end > time.start) {
                if !past.throughout && past.time.start < time.end {
                    return None;
                }
                parts.push(past.time.clone());
            }
        }
        parts.sort_unstable_by_key(|part| part.start);
        let mut sum = 0;
        let mut reached = time.start;
        for part in parts {
            let end = part.end.min(time.end);
            sum += (end - part.start.max(reached)).max(0);
            reached = reached.max(end);
        }
        Some(sum)
    }
}

impl Model {
    pub(in crate::model) fn throttled(&mut self, record: &Throttled, path: &[u8]) {
        let queue = self.throttles.0.entry(record.queue).or_default();
        if !self.config.throttling || record.stamp <= queue.ended_stamp {
            return;
        }
        let (same, earlier) = match queue.open.take() {
            Some(open) if open.stamp == record.stamp => (Some(open), None),
            other => (None, other),
        };
        let is_new = same.is_none();
        let mut open = same.unwrap_or_else(|| OpenThrottle {
            stamp: record.stamp,
            since: (record.since as Nanos).min(self.now),
            due: 0,
        });
        (queue.cpu, queue.cgroup) =
            (record.cpu as i32, (!path.is_empty()).then(|| cgroup_path(path)));
        if let Some(earlier) = earlier {
            self.end_throttle(record.queue, earlier, open.since, false);
        }
        if is_new {
            // A change of the quota ends a throttle, so a later record can already carry the next
            // quota.
            let limit = CpuLimit { quota: record.quota as Nanos, period: record.period as Nanos };
            let is_its_own = matches!(record.phase, Throttled::ONGOING | Throttled::ENDED);
            self.throttles.0.entry(record.queue).or_default().limit =
                (is_its_own && limit.quota > 0 && limit.period > 0).then_some(limit);
        }
        open.due = record.until as Nanos;
        if record.phase == Throttled::ONGOING {
            self.throttles.0.entry(record.queue).or_default().open = Some(open);
        } else {
            let end = open.due.min(self.now);
            let seen = match record.phase {
                Throttled::RELEASED => !self.throttles.is_ancestor_throttled(record.queue, end),
                phase => phase == Throttled::ENDED,
            };
            self.end_throttle(record.queue, open, end, seen);
        }
    }

    /// Ends a throttle. If its end was not `seen`, it was over by `end`, and becomes a gap.
    fn end_throttle(&mut self, address: u64, open: OpenThrottle, end: Nanos, seen: bool) {
        let queue = self.throttles.0.entry(address).or_default();
        queue.ended_stamp = open.stamp;
        let since = open.since.max(queue.past.back().map_or(0, |past| past.time.end));
        queue.past.push_back(PastThrottle { time: since..end.max(since), throughout: seen });
        if queue.past.len() > MAX_HISTORY
            && let (Some(oldest), Some(next)) = (queue.past.pop_front(), queue.past.front_mut())
        {
            (next.time.start, next.throughout) = (oldest.time.start, false);
        }
        let ts = since.max(self.start);
        let cpu = queue.cpu;
        let dur = end - ts;
        if dur > 0 && seen {
            self.rows.throttles.push(queue.row(ts, dur));
        } else if dur > 0 {
            let class = Class::Throttles;
            let reason = GapReason::KernelSkipped;
            let gap = Gap { ts, dur, cpu: Some(cpu), class, reason, lost: Some(1) };
            self.losses.add(gap, &mut self.rows);
        }
    }

    /// Adds throttled time to a thread's wait. `queues` are the thread's queue and its ancestors.
    pub(in crate::model) fn throttled_wait(&mut self, record: &ThrottledWait, queues: &[u64]) {
        let Some(thread) = self.registry.in_scope_mut(record.key) else { return };
        let Activity::Waiting(waiting) = &mut thread.activity else { return };
        let ThrottledTime::SoFar(so_far) = waiting.throttled else { return };
        let measured = record.since as Nanos..record.ts as Nanos;
        let inside = measured.start.max(self.start)..measured.end.min(self.now);
        let has = |flag| record.flags & flag != 0;
        let dur = if inside.is_empty() {
            Some(0)
        } else if has(ThrottledWait::TIMED) && inside == measured {
            Some(record.dur as Nanos)
        } else if has(ThrottledWait::ALL_REPORTED) && inside.start >= self.now - HISTORY_DUR {
            // The thread was throttled, so if no throttle is known, then one was missed.
            let whole = inside == measured;
            self.throttles.overlap(queues, inside).filter(|&dur| dur > 0 || !whole)
        } else {
            None
        };
        waiting.queueing.maybe_throttled |= dur.is_none();
        waiting.throttled =
            dur.map_or(ThrottledTime::Unknown, |dur| ThrottledTime::SoFar(so_far + dur));
    }

    /// Returns provisional rows for the throttles that are known to be ongoing.
    pub(in crate::model) fn open_throttles(&self) -> Vec<Throttle> {
        let rows = self.throttles.0.values().filter_map(|queue| {
            let open = queue.open.as_ref().filter(|open| self.now <= open.due)?;
            let ts =
                open.since.max(queue.past.back().map_or(0, |past| past.time.end)).max(self.start);
            Some(queue.row(ts, self.now - ts))
        });
        rows.collect()
    }

    /// Ends the throttles that are overdue, or all of them if the trace is `finished`.
    pub(in crate::model) fn flush_throttles(&mut self, finished: bool) {
        let now = self.now;
        let ended = self.throttles.0.iter_mut().filter_map(|(&address, queue)| {
            Some((
                address,
                queue.open.take_if(|open| finished || now > open.due + MAX_TIMER_DELAY)?,
            ))
        });
        for (address, open) in ended.collect::<Vec<_>>() {
            let is_ongoing = now <= open.due;
            self.end_throttle(address, open, now, is_ongoing);
        }
        self.throttles.0.retain(|_, queue| {
            while queue.past.pop_front_if(|past| past.time.end < now - HISTORY_DUR).is_some() {}
            queue.open.is_some() || !queue.past.is_empty()
        });
    }
}
