//! Remembers the recent past of each CPU: who had it, and which cgroups were throttled on it.

use std::cell::Cell;
use std::collections::VecDeque;
use std::iter;
use std::ops::Range;

use rustc_hash::FxHashMap;

use super::coverage::Coverage;
use super::holder::{Holder, NoCulprit};
use tracer_format::intervals::Intervals;
use tracer_format::schema::Nanos;

/// The maximum number of slices that are remembered, for all CPUs together. They take 48 MiB.
pub const MAX_SLICES: usize = if cfg!(test) { 1 << 10 } else { 1 << 21 };

/// A time range during which one holder had a CPU.
#[derive(Clone, Copy)]
pub struct CpuSlice {
    pub start: Nanos,
    pub end: Nanos,
    pub holder: Holder,
}

struct Cpu {
    /// The slices are in order and do not overlap.
    slices: VecDeque<CpuSlice>,
    /// Everything before this time is forgotten.
    since: Nanos,
    /// The number of forgotten slices, which is also the sequence number of the first remembered
    /// one.
    forgotten: usize,
    /// The end of each idle period between the remembered slices.
    idle_until: VecDeque<Nanos>,
}

impl Cpu {
    const fn new() -> Self {
        Self {
            slices: VecDeque::new(),
            since: Nanos::MIN,
            forgotten: 0,
            idle_until: VecDeque::new(),
        }
    }

    fn end(&self) -> Nanos {
        self.slices.back().map_or(self.since, |last| last.end)
    }

    fn forget(&mut self, slice_count: usize) {
        self.since =
            self.slices.drain(..slice_count).next_back().map_or(self.since, |last| last.end);
        self.forgotten += slice_count;
        while self.idle_until.pop_front_if(|end| *end <= self.since).is_some() {}
    }
}

/// Most waits are short, so the search begins at the end.
fn partition_point<T>(all: &VecDeque<T>, is_before: impl Fn(&T) -> bool) -> usize {
    let recent = all.iter().rev().take(8).position(&is_before).map(|back| all.len() - back);
    recent.unwrap_or_else(|| all.partition_point(is_before))
}

pub struct Timeline {
    coverage: Coverage,
    cpus: FxHashMap<i32, Cpu>,
    slice_count: usize,
    /// The throttles in order of time, by CPU and cgroup id.
    throttles: FxHashMap<(i32, usize), VecDeque<(Nanos, Nanos)>>,
    /// No query looks further into the past than this.
    max_lookback: Nanos,
    steps: Cell<usize>,
}

impl Timeline {
    pub fn new(coverage: Coverage, max_lookback: Nanos) -> Self {
        Self {
            coverage,
            cpus: FxHashMap::default(),
            slice_count: 0,
            throttles: Default::default(),
            max_lookback,
            steps: Cell::new(0),
        }
    }

    /// Returns the work that queries have taken, as the number of slices and sums of slices that
    /// they visited.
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

    /// Returns the end of the CPU's latest slice.
    pub fn known_until(&self, cpu: i32) -> Nanos {
        self.cpu(cpu).end()
    }

    /// Appends a slice, without any part of it that precedes the end of the CPU's latest slice.
    pub fn hold(&mut self, number: i32, CpuSlice { start, end, holder }: CpuSlice) {
        let cpu = self.cpus.entry(number).or_insert_with(Cpu::new);
        let free_since = cpu.end();
        let start = start.max(cpu.end());
        match cpu.slices.back_mut() {
            _ if start >= end => return,
            Some(last) if (last.end, last.holder) == (start, holder) => return last.end = end,
            _ => cpu.slices.push_back(CpuSlice { start, end, holder }),
        }
        if free_since < start
            && self.coverage.between_runs(number, free_since, start) == Holder::Idle
        {
            cpu.idle_until.push_back(start);
        }
        let oldest_needed = start.saturating_sub(self.max_lookback);
        let stale = cpu.slices.iter().take_while(|slice| slice.end < oldest_needed).count();
        cpu.forget(stale);
        self.slice_count = self.slice_count + 1 - stale;
        if self.slice_count >= MAX_SLICES
            && let Some(busiest) = self.cpus.values_mut().max_by_key(|cpu| cpu.slices.len())
        {
            let oldest = busiest.slices.len().div_ceil(8);
            busiest.forget(oldest);
            busiest.slices.shrink_to_fit();
            self.slice_count -= oldest;
        }
    }

    pub fn throttle(&mut self, cpu: i32, cgroup: usize, start: Nanos, end: Nanos) {
        let throttles = self.throttles.entry((cpu, cgroup)).or_default();
        while throttles
            .pop_front_if(|old| old.1 < start.saturating_sub(self.max_lookback))
            .is_some()
        {}
        throttles.push_back((start, end));
    }

    /// Returns the times from `start` on at which any of these cgroups was throttled on the CPU.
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

    /// Returns the sequence numbers of the remembered slices that begin in `time`. Each CPU numbers
    /// its own slices.
    pub fn beginning_in(&self, cpu: i32, time: &Range<Nanos>) -> Range<usize> {
        let Cpu { slices, forgotten, .. } = self.cpu(cpu);
        let number = |ts| forgotten + partition_point(slices, |it| it.start < ts);
        number(time.start)..number(time.end)
    }

    pub fn remembers(&self, cpu: i32, number: usize) -> bool {
        number >= self.cpu(cpu).forgotten
    }

    /// Returns the start of a slice, which must still be remembered.
    pub fn start_of(&self, cpu: i32, number: usize) -> Nanos {
        let Cpu { slices, forgotten, .. } = self.cpu(cpu);
        slices[number - forgotten].start
    }

    /// Returns the first idle slice among [`Self::holders`].
    pub fn first_idle(&self, cpu: i32, time: &Range<Nanos>) -> Option<CpuSlice> {
        let ends = &self.cpu(cpu).idle_until;
        let end = ends.get(partition_point(ends, |&end| end <= time.start)).unwrap_or(&time.end);
        self.just_before(cpu, time, time.end.min(*end)).filter(|slice| slice.holder == Holder::Idle)
    }

    /// Returns the last idle slice among [`Self::holders`] that was ended by a run within `time`.
    pub fn last_idle(&self, cpu: i32, time: &Range<Nanos>) -> Option<CpuSlice> {
        let ends = &self.cpu(cpu).idle_until;
        let last = partition_point(ends, |&end| end <= time.end).checked_sub(1)?;
        self.just_before(cpu, time, ends[last])
    }

    /// Returns the slice among [`Self::holders`] that contains the instant before `ts`.
    pub fn just_before(&self, cpu: i32, time: &Range<Nanos>, ts: Nanos) -> Option<CpuSlice> {
        let Cpu { slices, since, .. } = self.cpu(cpu);
        let start = match partition_point(slices, |it| it.start < ts).checked_sub(1) {
            _ if ts <= time.start => return None,
            Some(last) if slices[last].end < ts => slices[last].end,
            Some(last) => slices[last].start,
            None if *since < ts => *since,
            None => time.start,
        };
        self.holders(cpu, start.max(time.start)..time.end).next()
    }

    /// Returns slices that cover `time` with no gap or overlap.
    pub fn holders(&self, cpu: i32, time: Range<Nanos>) -> impl Iterator<Item = CpuSlice> {
        let Cpu { slices, since, .. } = self.cpu(cpu);
        let mut start = time.start;
        let mut index = partition_point(slices, |it| it.end <= time.start);
        iter::from_fn(move || {
            let (end, holder) = match slices.get(index) {
                _ if start >= time.end => return None,
                _ if start < *since => (*since, Holder::Unknown(NoCulprit::Forgotten)),
                Some(next) if next.start <= start => {
                    index += 1;
                    (next.end, next.holder)
                }
                next => {
                    let free_since = index.checked_sub(1).map_or(*since, |last| slices[last].end);
                    let end = next.map_or(time.end, |next| next.start.min(time.end));
                    (end, self.coverage.between_runs(cpu, free_since, end))
                }
            };
            let end = end.min(time.end);
            self.count_steps(1);
            Some(CpuSlice { start: std::mem::replace(&mut start, end), end, holder })
        })
    }
}
