//! Finds out whether a request queued because every worker had another.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;

use super::duty::Queue;
use super::near::NearRequests;
use super::styles::Style;
use crate::critical_path::lifetimes::Lifetimes;
use crate::{Tasks, add};
use tracer_format::schema::Nanos;

/// A shorter stay in a queue says nothing of the pool.
const MIN_QUEUED: Nanos = 1_000_000;
/// A name is listed if it has the workers' time divided by this.
const NAME_DIVISOR: Nanos = 10;
const MAX_NAMES: usize = 3;

/// A pool in which each worker served other requests for most of the time that one was queued.
pub struct FullPool {
    pub workers: usize,
    /// The name and the container of their processes.
    pub service: String,
    /// The labels of what they served, with the greatest first.
    pub serving: Vec<String>,
}

impl NearRequests {
    pub fn full_pool(
        &self,
        at: usize,
        queue: Queue,
        lifetimes: &Lifetimes,
        tasks: &Tasks,
    ) -> Option<FullPool> {
        let request = &self.all[at];
        let (time, task) = match queue {
            Queue::Socket => (request.ts..request.read, request.task),
            Queue::Pool => (request.read..self.all[self.ahead_of(at)?].end, request.last_task()),
            Queue::Loop | Queue::Pipeline => return None,
        };
        let dur = time.end.saturating_sub(time.start);
        let own =
            self.marks_of(task).filter(|it| it.style != Style::Scheduler && dur >= MIN_QUEUED)?;
        let exists = |thread: &&usize| {
            lifetimes.creations.get(thread).is_none_or(|it| it.ts <= time.start)
                && lifetimes.exits.get(thread).is_none_or(|&ts| ts >= time.end)
        };
        let workers = Vec::from_iter(self.pools.get(&own.pool?)?.iter().filter(exists));
        if !workers.contains(&&self.threads[task]) {
            return None;
        }
        let mut names = BTreeMap::<_, Nanos>::new();
        for &&worker in &workers {
            let thread = self.marks_of(worker)?;
            // An event loop has room for another request, however many it has.
            if thread.style == Style::Loop && (workers.len() == 1 || thread.is_crowded(&time)) {
                return None;
            }
            let (mut busy, mut free) = (0, time.start);
            for &other in &thread.served[self.served_before(thread, time.start)..] {
                let other = &self.all[other];
                let Range { start, end } = other.read.max(free)..other.end.min(time.end);
                if start < end && other.lane != request.lane {
                    add(&mut busy, end.saturating_sub(start));
                    add(names.entry(other.info.label()).or_default(), end.saturating_sub(start));
                }
                free = free.max(other.end);
                if free >= time.end {
                    break;
                }
            }
            if busy <= dur / 2 {
                return None;
            }
        }
        let notable = names.values().fold(0, |sum, &it| it.saturating_add(sum)) / NAME_DIVISOR;
        let mut names = Vec::from_iter(names);
        names.sort_by_key(|&(_, time)| Reverse(time));
        names.truncate(names.partition_point(|it| it.1 >= notable).clamp(1, MAX_NAMES));
        let serving = names.into_iter().map(|(name, _)| name).collect();
        let service = tasks.all()[self.services[task]].label_without_ids();
        Some(FullPool { workers: workers.len(), service, serving })
    }
}
