//! The recent past of each CPU: who held it, and which groups were throttled on it.

use std::cell::Cell;
use std::collections::VecDeque;
use std::iter;
use std::ops::Range;

use rustc_hash::FxHashMap;

use super::sight::Sight;
use super::{Holder, Why};
use tracer_format::intervals::Intervals;
use tracer_format::schema::Nanos;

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
    /// How many stretches that was, and so the number of the first in `held`.
    forgotten: usize,
    /// When each stretch of idleness between those ended.
    idle_until: VecDeque<Nanos>,
}

impl Cpu {
    const fn new() -> Self {
        Self { held: VecDeque::new(), since: Nanos::MIN, forgotten: 0, idle_until: VecDeque::new() }
    }

    fn end(&self) -> Nanos {
        self.held.back().map_or(self.since, |last| last.end)
    }

    fn forget(&mut self, stretches: usize) {
        self.since = self.held.drain(..stretches).next_back().map_or(self.since, |last| last.end);
        self.forgotten += stretches;
        while self.idle_until.pop_front_if(|end| *end <= self.since).is_some() {}
    }
}

/// Most waits are short, so the search begins at the end.
fn partition_point<T>(all: &VecDeque<T>, is_before: impl Fn(&T) -> bool) -> usize {
    let recent = all.iter().rev().take(8).position(&is_before).map(|back| all.len() - back);
    recent.unwrap_or_else(|| all.partition_point(is_before))
}

pub struct Timeline {
    sight: Sight,
    cpus: FxHashMap<i32, Cpu>,
    stretches: usize,
    /// By CPU and the number of a cgroup; in order.
    throttles: FxHashMap<(i32, usize), VecDeque<(Nanos, Nanos)>>,
    /// No question reaches further into the past.
    reach: Nanos,
    steps: Cell<usize>,
}

impl Timeline {
    pub fn new(sight: Sight, reach: Nanos) -> Self {
        Self {
            sight,
            cpus: FxHashMap::default(),
            stretches: 0,
            throttles: Default::default(),
            reach,
            steps: Cell::new(0),
        }
    }

    /// The work that questions have taken: how many stretches, or sums of them, were looked at.
    pub fn steps(&self) -> usize {
        self.steps.get()
    }

    pub fn count_steps(&self, steps: usize) {
        self.steps.update(|sum| sum + steps);
    }

    fn cpu(&self, cpu: i32) -> &Cpu {
        static NEVER_SEEN: Cpu = Cpu::new();
        self.cpus.get(&cpu).unwrap_or(&NEVER_SEEN)
    }

    /// When the last that is known of a CPU ends.
    pub fn known_until(&self, cpu: i32) -> Nanos {
        self.cpu(cpu).end()
    }

    /// Adds as much of it as comes after all that is known.
    pub fn hold(&mut self, number: i32, Held { start, end, holder }: Held) {
        let cpu = self.cpus.entry(number).or_insert_with(Cpu::new);
        let (free_since, start) = (cpu.end(), start.max(cpu.end()));
        match cpu.held.back_mut() {
            _ if start >= end => return,
            Some(last) if (last.end, last.holder) == (start, holder) => return last.end = end,
            _ => cpu.held.push_back(Held { start, end, holder }),
        }
        if free_since < start && self.sight.between_runs(number, free_since, start) == Holder::Idle
        {
            cpu.idle_until.push_back(start);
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

    /// The numbers of the remembered stretches that begin in `time`. Each CPU counts its own.
    pub fn beginning_in(&self, cpu: i32, time: &Range<Nanos>) -> Range<usize> {
        let Cpu { held, forgotten, .. } = self.cpu(cpu);
        let number = |ts| forgotten + partition_point(held, |it| it.start < ts);
        number(time.start)..number(time.end)
    }

    pub fn remembers(&self, cpu: i32, number: usize) -> bool {
        number >= self.cpu(cpu).forgotten
    }

    /// Of a stretch that is remembered.
    pub fn start_of(&self, cpu: i32, number: usize) -> Nanos {
        let Cpu { held, forgotten, .. } = self.cpu(cpu);
        held[number - forgotten].start
    }

    /// The first of [`Self::holders`] that is idleness.
    pub fn first_idle(&self, cpu: i32, time: &Range<Nanos>) -> Option<Held> {
        let ends = &self.cpu(cpu).idle_until;
        let end = ends.get(partition_point(ends, |&end| end <= time.start)).unwrap_or(&time.end);
        self.just_before(cpu, time, time.end.min(*end)).filter(|held| held.holder == Holder::Idle)
    }

    /// The last of [`Self::holders`] that is idleness, and that a run ended in `time`.
    pub fn last_idle(&self, cpu: i32, time: &Range<Nanos>) -> Option<Held> {
        let ends = &self.cpu(cpu).idle_until;
        let last = partition_point(ends, |&end| end <= time.end).checked_sub(1)?;
        self.just_before(cpu, time, ends[last])
    }

    /// The one of [`Self::holders`] that has the instant before `ts`.
    pub fn just_before(&self, cpu: i32, time: &Range<Nanos>, ts: Nanos) -> Option<Held> {
        let Cpu { held, since, .. } = self.cpu(cpu);
        let start = match partition_point(held, |it| it.start < ts).checked_sub(1) {
            _ if ts <= time.start => return None,
            Some(last) if held[last].end < ts => held[last].end,
            Some(last) => held[last].start,
            None if *since < ts => *since,
            None => time.start,
        };
        self.holders(cpu, start.max(time.start)..time.end).next()
    }

    /// Stretches that tile `time`.
    pub fn holders(&self, cpu: i32, time: Range<Nanos>) -> impl Iterator<Item = Held> {
        let Cpu { held, since, .. } = self.cpu(cpu);
        let (mut start, mut index) = (time.start, partition_point(held, |it| it.end <= time.start));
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
            self.count_steps(1);
            Some(Held { start: std::mem::replace(&mut start, end), end, holder })
        })
    }
}
