//! Decides what is said of the queues that a request stood in.

use std::sync::Arc;

use super::line::{Line, Role};
use super::line_requests::LineRequests;
use super::tree::PathTree;
use crate::critical_path::{FullPool, Queue, ThreadState};
use tracer_format::schema::Nanos;

/// Workers that are kept from running for this percentage of their time are not too few.
pub const MIN_HINDERED_SHARE: f64 = 33.0;
/// A request that queued behind this many others was not delayed by any one of them.
const MIN_AHEAD: usize = 3;

#[derive(Clone)]
pub struct PoolFinding {
    pub pool: Arc<FullPool>,
    /// They got through one request after another, and still could not keep up.
    pub is_overloaded: bool,
}

/// Returns the full pools for which the path queued for `min_share` percent of its time.
pub fn full_pools(tree: &PathTree, min_share: f64) -> Vec<PoolFinding> {
    let mut found = Vec::<PoolFinding>::new();
    for (index, line) in tree.lines.iter().enumerate() {
        let Some(pool) = line.requests.pool.clone() else { continue };
        if tree.share(line.excess()) >= min_share
            && found.iter().all(|it| it.pool.service != pool.service)
        {
            found.push(PoolFinding { pool, is_overloaded: is_overloaded(tree, index) });
        }
    }
    found
}

/// Returns whether the line is the queue of a full pool, in which no one request was the delay. What
/// each of those waited for is then no cause.
pub fn is_behind_many(line: &Line) -> bool {
    let LineRequests { pool, served, .. } = &line.requests;
    pool.is_some() && served.count >= MIN_AHEAD && served.longest < line.time[0] / 2
}

/// Returns whether the thread was kept from running, which slows whatever work it has.
pub fn is_hindered(line: &Line) -> bool {
    match &line.role {
        Role::Does(ThreadState::Queued(_) | ThreadState::Throttled(_) | ThreadState::Taken(_)) => {
            true
        }
        Role::Does(ThreadState::Blocked(blocked, _)) => blocked.stopped || blocked.uninterruptible,
        _ => false,
    }
}

/// Returns whether the line is a queue that only the amount of work explains.
pub fn is_overloaded(tree: &PathTree, index: usize) -> bool {
    let line = &tree.lines[index];
    let below = tree.lines[index + 1..].iter().take_while(|it| it.depth > line.depth);
    let hindered = below.filter(|it| is_hindered(it)).map(|it| it.time[0] as f64);
    is_behind_many(line) && 100.0 * hindered.sum::<f64>() < MIN_HINDERED_SHARE * line.time[0] as f64
}

/// Returns how long the subject itself was in its socket's queue.
pub fn time_in_socket(tree: &PathTree) -> Nanos {
    let own = tree.roots().iter().map(|&root| &tree.lines[root]);
    let queued = own.filter(|line| line.requests.duty.queue() == Some(Queue::Socket));
    queued.map(Line::excess).fold(0, Nanos::saturating_add)
}
