//! Adds up who had a CPU during a wait, without visiting every run in the wait.
//!
//! With N threads in a run queue each wait spans N runs, and the whole answer has N² rows. So runs
//! are summed once, in aligned blocks that all waits share, and small culprits are left unnamed.

use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::holder::Holder;
use super::migrations::QueuePath;
use super::queue::{Queue, RunnableSpan};
use super::timeline::Timeline;
use crate::add;
use tracer_format::intervals::Intervals;
use tracer_format::schema::Nanos;

/// If a wait has more culprits than this, a culprit is named only if it had more than
/// 1/`MAX_CULPRITS` of the time.
pub const MAX_CULPRITS: usize = if cfg!(test) { 4 } else { 32 };
/// The number of slices in the smallest block.
const LEAF_LEN: usize = if cfg!(test) { 2 } else { 16 };
/// The number of blocks that make up a block of the next size.
const FAN_OUT: usize = 4;
/// A CPU cannot switch many times within this time, so shorter waits, which are most, need no
/// search.
const MIN_LONG_WAIT: Nanos = 50_000;

type Sums = Vec<(Holder, Nanos)>;

/// The times that are left out of a sum because the victim was throttled.
#[derive(Clone, Copy)]
pub struct Throttled<'a> {
    /// A CPU and a cgroup. Waits with the same key have the same `times` where they overlap.
    pub key: (i32, Option<usize>),
    pub times: &'a Intervals,
}

/// Consecutive slices of one CPU. The number of the first is a multiple of their count.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Block {
    queue: Queue,
    /// The CPU whose slices make up the block. The sequence number of the first slice and the
    /// number of slices follow.
    cpu: i32,
    first: usize,
    len: usize,
    /// The [`Throttled::key`] of the times that the sum leaves out, if any touch the block.
    throttled: Option<(i32, Option<usize>)>,
}

struct Summary {
    span: Range<Nanos>,
    /// The time of each holder, with the small culprits merged into [`Holder::Others`].
    named: Sums,
    /// The time of each small culprit, sorted by holder.
    unnamed: Sums,
}

/// A cache of the sums of blocks.
#[derive(Default)]
pub struct RunSums {
    summaries: FxHashMap<Block, Rc<Summary>>,
    /// The size of the cache after the blocks of forgotten slices were last dropped.
    kept: usize,
    adder: Adder,
}

impl RunSums {
    /// Returns who had the CPU in the part of the runnable span that is inside `window`. The victim
    /// is always named.
    pub fn sum(
        &mut self,
        timeline: &Timeline,
        (victim, runnable): (u32, &RunnableSpan),
        window: &Range<Nanos>,
        throttled: Option<Throttled>,
    ) -> BTreeMap<Holder, Nanos> {
        if self.summaries.len() > 2 * self.kept {
            self.summaries.retain(|block, _| timeline.remembers(block.cpu, block.first));
            self.kept = self.summaries.len();
        }
        let own = Holder::Group(victim);
        let mut sums = Sums::new();
        runnable.queues(timeline, |queue, time| {
            let time = time.start.max(window.start)..time.end.min(window.end);
            let mut summed_until = time.start;
            for block in blocks(timeline, queue, &time) {
                let Summary { span, named, unnamed } = &*self.summary(timeline, block, throttled);
                walk(timeline, queue, summed_until..span.start, throttled, &mut sums);
                summed_until = span.end;
                timeline.count_steps(named.len());
                sums.extend(named);
                if let Ok(at) = unnamed.binary_search_by_key(&own, |&(holder, _)| holder) {
                    sums.extend([unnamed[at], (Holder::Others, -unnamed[at].1)]);
                }
            }
            walk(timeline, queue, summed_until..time.end, throttled, &mut sums);
        });
        BTreeMap::from_iter(merge_small_culprits(self.adder.add_up(&sums), Some(victim)).0)
    }

    fn summary(
        &mut self,
        timeline: &Timeline,
        block: Block,
        throttled: Option<Throttled>,
    ) -> Rc<Summary> {
        // A block that no throttle touches is shared with the waits of every other cgroup.
        let throttled = throttled.filter(|it| {
            let span = block.span(timeline);
            it.times.touch(span.start, span.end)
        });
        let block = Block { throttled: throttled.map(|it| it.key), ..block };
        if let Some(known) = self.summaries.get(&block) {
            return known.clone();
        }
        let span = block.span(timeline);
        let mut sums = Sums::new();
        if throttled.is_some_and(|it| it.times.contain(span.start, span.end)) {
            // The victim was in no queue, so nobody is to blame.
        } else if block.len == LEAF_LEN {
            walk(timeline, block.queue, span.clone(), throttled, &mut sums);
        } else {
            let len = block.len / FAN_OUT;
            for first in (block.first..).step_by(len).take(FAN_OUT) {
                let part = self.summary(timeline, Block { first, len, ..block }, throttled);
                sums.extend(
                    part.named.iter().filter(|it| it.0 != Holder::Others).chain(&part.unnamed),
                );
            }
            timeline.count_steps(sums.len());
        }
        let (named, mut unnamed) = merge_small_culprits(self.adder.add_up(&sums), None);
        unnamed.sort_unstable_by_key(|&(holder, _)| holder);
        let summary = Rc::new(Summary { span, named, unnamed });
        self.summaries.insert(block, summary.clone());
        summary
    }
}

/// Returns whether the span has so many slices that summing blocks is quicker than visiting each
/// slice.
pub fn is_long(timeline: &Timeline, runnable: &RunnableSpan) -> bool {
    let is_busy = |cpu| timeline.beginning_in(cpu, &runnable.time).len() > 2 * LEAF_LEN;
    let first = match runnable.queue_path {
        QueuePath::Stayed(cpu) => Some(cpu),
        QueuePath::Moved { from } => from,
        _ => runnable.last_cpu,
    };
    runnable.time.end.saturating_sub(runnable.time.start) > MIN_LONG_WAIT
        && runnable.cpu.into_iter().chain(first).any(is_busy)
}

impl Block {
    fn span(&self, timeline: &Timeline) -> Range<Nanos> {
        timeline.start_of(self.cpu, self.first)..timeline.start_of(self.cpu, self.first + self.len)
    }
}

/// Returns the largest blocks that fit in `time`, in order. For a queue with two CPUs, the blocks
/// are of the busier CPU's slices.
fn blocks(timeline: &Timeline, queue: Queue, time: &Range<Nanos>) -> impl Iterator<Item = Block> {
    let numbered = queue.cpus().iter().map(|&cpu| (cpu, timeline.beginning_in(cpu, time)));
    let (cpu, numbers) = numbered.max_by_key(|(_, numbers)| numbers.len()).unwrap_or((0, 0..0));
    let mut next = numbers.start.next_multiple_of(LEAF_LEN);
    std::iter::from_fn(move || {
        let first = next;
        let sizes = std::iter::successors(Some(LEAF_LEN), |len| Some(len * FAN_OUT));
        let fits = |len: &usize| first.is_multiple_of(*len) && first + len < numbers.end;
        let len = sizes.take_while(fits).last()?;
        next += len;
        Some(Block { queue, cpu, first, len, throttled: None })
    })
}

fn walk(
    timeline: &Timeline,
    queue: Queue,
    time: Range<Nanos>,
    throttled: Option<Throttled>,
    sums: &mut Sums,
) {
    queue.holders(timeline, time, |slice| {
        let covered = throttled.map_or(0, |it| it.times.cover(slice.start, slice.end));
        sums.push((slice.holder, slice.end.saturating_sub(slice.start) - covered));
    });
}

/// Adds up times by holder, without the cost of sorting or hashing.
#[derive(Default)]
struct Adder {
    /// The index is a group's id. All entries are 0 between two uses.
    durs: Vec<Nanos>,
}

impl Adder {
    /// Returns one sum for each holder that had any time, in no particular order.
    fn add_up(&mut self, parts: &Sums) -> Sums {
        let mut groups = Vec::new();
        let mut rest = Sums::new();
        for &(holder, dur) in parts {
            let Holder::Group(group) = holder else {
                // Holders that are not groups have only a few values, so a linear search is enough.
                match rest.iter_mut().find(|sum| sum.0 == holder) {
                    Some(sum) => add(&mut sum.1, dur),
                    None => rest.push((holder, dur)),
                }
                continue;
            };
            if group as usize >= self.durs.len() {
                self.durs.resize(group as usize + 1, 0);
            }
            let sum = &mut self.durs[group as usize];
            if *sum == 0 {
                groups.push(group);
            }
            add(sum, dur);
        }
        let take = |group| (Holder::Group(group), std::mem::take(&mut self.durs[group as usize]));
        let mut sums = Vec::from_iter(groups.into_iter().map(take));
        sums.extend(rest);
        sums.retain(|&(_, dur)| dur > 0);
        sums
    }
}

/// Merges the small culprits into [`Holder::Others`] if there are too many culprits. Returns the
/// merged sums, and the sums of the small culprits.
fn merge_small_culprits(mut sums: Sums, victim: Option<u32>) -> (Sums, Sums) {
    let is_culprit = |holder| matches!(holder, Holder::Group(group) if Some(group) != victim);
    // If the sums already contain `Others`, there were too many culprits.
    let mut culprits = 0;
    let mut whole = 0;
    for &(holder, dur) in &sums {
        culprits += if matches!(holder, Holder::Others) {
            MAX_CULPRITS + 1
        } else {
            is_culprit(holder).into()
        };
        add(&mut whole, dur);
    }
    if culprits <= MAX_CULPRITS {
        return (sums, Sums::new());
    }
    let threshold = whole / MAX_CULPRITS as Nanos;
    let is_large = |(holder, dur): &mut (Holder, Nanos)| match is_culprit(*holder) {
        true => *dur > threshold,
        false => !matches!(holder, Holder::Others),
    };
    let mut named = Vec::from_iter(sums.extract_if(.., is_large));
    let others = named.iter().fold(whole, |left, &(_, dur)| left.saturating_sub(dur));
    named.extend((others > 0).then_some((Holder::Others, others)));
    (named, sums)
}
