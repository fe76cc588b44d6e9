//! The recent past of each CPU: who held it, and which groups were throttled on it.

use std::collections::VecDeque;
use std::iter;
use std::ops::Range;

use rustc_hash::FxHashMap;

use super::sight::Sight;
use super::{Holder, Why};
use crate::analysis::intervals::Intervals;
use crate::schema::Nanos;

/// How many stretches are remembered, for all CPUs together: 48 MiB.
pub const MAX_STRETCHES: usize = if cfg!(test) { 1 << 10 } else { 1 << 21 };

#[derive(Clone, Copy)]
pub struct Held {
    pub start: Nanos,
    pub end: Nanos,
    pub holder: Holder,
}

struct Cpu {
    /// In order, and disjoint.
    held: VecDeque<Held>,
    /// All before this is forgotten.
    since: Nanos,
}

impl Cpu {
    fn end(&self) -> Nanos {
        self.held.back().map_or(self.since, |last| last.end)
    }

    fn forget(&mut self, stretches: usize) {
        self.since = self.held.drain(..stretches).next_back().map_or(self.since, |last| last.end);
    }
}

pub struct Timeline {
    sight: Sight,
    cpus: FxHashMap<i32, Cpu>,
    stretches: usize,
    /// By CPU and the number of a cgroup; in order.
    throttles: FxHashMap<(i32, usize), VecDeque<(Nanos, Nanos)>>,
    /// No question reaches further into the past.
    reach: Nanos,
}

impl Timeline {
    pub fn new(sight: Sight, reach: Nanos) -> Self {
        Self {
            sight,
            cpus: FxHashMap::default(),
            stretches: 0,
            throttles: Default::default(),
            reach,
        }
    }

    /// When the last that is known of a CPU ends.
    pub fn known_until(&self, cpu: i32) -> Nanos {
        self.cpus.get(&cpu).map_or(Nanos::MIN, Cpu::end)
    }

    /// Adds as much of it as comes after all that is known.
    pub fn hold(&mut self, cpu: i32, Held { start, end, holder }: Held) {
        let cpu = self.cpus.entry(cpu).or_insert(Cpu { held: VecDeque::new(), since: Nanos::MIN });
        let start = start.max(cpu.end());
        match cpu.held.back_mut() {
            _ if start >= end => return,
            Some(last) if (last.end, last.holder) == (start, holder) => return last.end = end,
            _ => cpu.held.push_back(Held { start, end, holder }),
        }
        let horizon = start.saturating_sub(self.reach);
        let stale = cpu.held.iter().take_while(|held| held.end < horizon).count();
        cpu.forget(stale);
        self.stretches = self.stretches + 1 - stale;
        if self.stretches >= MAX_STRETCHES
            && let Some(busiest) = self.cpus.values_mut().max_by_key(|cpu| cpu.held.len())
        {
            let oldest = busiest.held.len().div_ceil(8);
            busiest.forget(oldest);
            busiest.held.shrink_to_fit();
            self.stretches -= oldest;
        }
    }

    pub fn throttle(&mut self, cpu: i32, cgroup: usize, start: Nanos, end: Nanos) {
        let throttles = self.throttles.entry((cpu, cgroup)).or_default();
        while throttles.pop_front_if(|old| old.1 < start.saturating_sub(self.reach)).is_some() {}
        throttles.push_back((start, end));
    }

    /// When any of these groups was throttled on a CPU, from `start` on.
    pub fn throttled(
        &self,
        cpu: i32,
        cgroups: impl Iterator<Item = usize>,
        start: Nanos,
    ) -> Intervals {
        let all = cgroups.filter_map(|cgroup| self.throttles.get(&(cpu, cgroup)));
        let recent = all.flat_map(|all| all.iter().rev().take_while(|span| span.1 > start));
        Intervals::union(recent.copied().collect())
    }

    /// Stretches that tile `time`.
    pub fn holders(&self, cpu: i32, time: Range<Nanos>) -> impl Iterator<Item = Held> {
        static NEVER_SEEN: Cpu = Cpu { held: VecDeque::new(), since: Nanos::MIN };
        let Cpu { held, since } = self.cpus.get(&cpu).unwrap_or(&NEVER_SEEN);
        // Most waits are short, so the search begins at the end.
        let is_before = |it: &Held| it.end <= time.start;
        let recent = held.iter().rev().take(8).position(is_before).map(|back| held.len() - back);
        let (mut start, mut index) =
            (time.start, recent.unwrap_or_else(|| held.partition_point(is_before)));
        iter::from_fn(move || {
            let (end, holder) = match held.get(index) {
                _ if start >= time.end => return None,
                _ if start < *since => (*since, Holder::Unknown(Why::Forgotten)),
                Some(next) if next.start <= start => {
                    index += 1;
                    (next.end, next.holder)
                }
                next => {
                    let free_since = index.checked_sub(1).map_or(*since, |last| held[last].end);
                    let end = next.map_or(time.end, |next| next.start.min(time.end));
                    (end, self.sight.between_runs(cpu, free_since, end))
                }
            };
            let end = end.min(time.end);
            Some(Held { start: std::mem::replace(&mut start, end), end, holder })
        })
    }
}
