//! Sums the time of a path that went to one memory limit. It is spread over several lines, among
//! those of the faults' own running and of the queueing after each wait.

use super::line::{Line, Role, sum_by_key};
use super::tree::PathTree;
use crate::critical_path::ThreadState;
use crate::{MemoryLimit, Taker};
use tracer_format::schema::Nanos;

#[derive(Clone)]
pub struct MemoryTime {
    pub limit: MemoryLimit,
    pub time: Nanos,
    /// The time of the greatest of its lines.
    pub(super) greatest: Nanos,
}

impl MemoryTime {
    /// Returns the limit that cost the most.
    pub(super) fn of(tree: &PathTree) -> Option<Self> {
        let lines = || tree.lines.iter().filter_map(|line| Some((limit_of(line)?, line.excess())));
        let sums = sum_by_key(lines().map(|(limit, time)| (&limit.cgroup, time)));
        let &(cgroup, time) = sums.first()?;
        let own = lines().filter(|(limit, _)| limit.cgroup == *cgroup);
        let (limit, greatest) = own.max_by_key(|&(_, time)| time)?;
        Some(Self { limit: limit.clone(), time, greatest })
    }
}

fn limit_of<'l>(line: &'l Line) -> Option<&'l MemoryLimit> {
    match &line.role {
        Role::Does(ThreadState::Taken(Taker::Reclaim(limit))) => limit.as_ref(),
        Role::Does(ThreadState::Blocked(blocked, _)) => blocked.shortage.as_ref()?.limit.as_ref(),
        _ => None,
    }
}
