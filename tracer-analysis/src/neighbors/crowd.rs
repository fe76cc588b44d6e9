//! Adds up who held a CPU during a wait, without going through every run in it.
//!
//! With N threads in a queue each wait spans N runs, and the whole answer has N² rows. So runs are
//! summed once, in aligned blocks that all waits share, and small culprits are left unnamed.

use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::Holder;
use super::queue::{Queue, Stay};
use super::route::Route;
use super::timeline::Timeline;
use crate::add;
use tracer_format::intervals::Intervals;
use tracer_format::schema::Nanos;

/// Of more culprits than this, one is named only if it had more than this part of the time.
pub const MAX_CULPRITS: usize = if cfg!(test) { 4 } else { 32 };
/// The stretches in the smallest block.
const LEAF: usize = if cfg!(test) { 2 } else { 16 };
/// The blocks in the next larger one.
const FAN_OUT: usize = 4;
/// A CPU cannot switch many times in this, which spares most waits a search.
const BRIEF: Nanos = 50_000;

type Sums = Vec<(Holder, Nanos)>;

/// The time that is left out, for the victim was throttled.
#[derive(Clone, Copy)]
pub struct Throttled<'a> {
    /// A CPU and a group. Waits that agree in this agree in `times`, where they overlap.
    pub key: (i32, Option<usize>),
    pub times: &'a Intervals,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Block {
    queue: Queue,
    /// The CPU whose stretches it counts, the number of the first, and how many.
    cpu: i32,
    first: usize,
    len: usize,
    throttled: Option<(i32, Option<usize>)>,
}

struct Summary {
    span: Range<Nanos>,
    /// With the small culprits as [`Holder::Others`].
    short: Sums,
    /// Those, in order.
    unnamed: Sums,
}

#[derive(Default)]
pub struct Crowd {
    summaries: FxHashMap<Block, Rc<Summary>>,
    /// How many were left when those of forgotten stretches were last dropped.
    kept: usize,
    adder: Adder,
}

impl Crowd {
    /// Who had the CPU in the part of a stay that is inside `window`. The victim is always named.
    pub fn sum(
        &mut self,
        timeline: &Timeline,
        (victim, stay): (u32, &Stay),
        window: &Range<Nanos>,
        throttled: Option<Throttled>,
    ) -> BTreeMap<Holder, Nanos> {
        if self.summaries.len() > 2 * self.kept {
            self.summaries.retain(|block, _| timeline.remembers(block.cpu, block.first));
            self.kept = self.summaries.len();
        }
        let (own, mut sums) = (Holder::Party(victim), Sums::new());
        stay.queues(timeline, |queue, time| {
            let time = time.start.max(window.start)..time.end.min(window.end);
            let mut summed_until = time.start;
            for block in blocks(timeline, queue, &time) {
                let Summary { span, short, unnamed } = &*self.summary(timeline, block, throttled);
                walk(timeline, queue, summed_until..span.start, throttled, &mut sums);
                summed_until = span.end;
                timeline.count_steps(short.len());
                sums.extend(short);
                if let Ok(at) = unnamed.binary_search_by_key(&own, |&(holder, _)| holder) {
                    sums.extend([unnamed[at], (Holder::Others, -unnamed[at].1)]);
                }
            }
            walk(timeline, queue, summed_until..time.end, throttled, &mut sums);
        });
        BTreeMap::from_iter(shorten(self.adder.add_up(&sums), Some(victim)).0)
    }

    fn summary(
        &mut self,
        timeline: &Timeline,
        block: Block,
        throttled: Option<Throttled>,
    ) -> Rc<Summary> {
        // A block that no throttle touches is shared with the waits of every other group.
        let throttled = throttled.filter(|it| {
            let span = block.span(timeline);
            it.times.touch(span.start, span.end)
        });
        let block = Block { throttled: throttled.map(|it| it.key), ..block };
        if let Some(known) = self.summaries.get(&block) {
            return known.clone();
        }
        let (span, mut sums) = (block.span(timeline), Sums::new());
        if throttled.is_some_and(|it| it.times.contain(span.start, span.end)) {
            // The victim was in no queue, so nobody is to blame.
        } else if block.len == LEAF {
            walk(timeline, block.queue, span.clone(), throttled, &mut sums);
        } else {
            let len = block.len / FAN_OUT;
            for first in (block.first..).step_by(len).take(FAN_OUT) {
                let part = self.summary(timeline, Block { first, len, ..block }, throttled);
                sums.extend(
                    part.short.iter().filter(|it| it.0 != Holder::Others).chain(&part.unnamed),
                );
            }
            timeline.count_steps(sums.len());
        }
        let (short, mut unnamed) = shorten(self.adder.add_up(&sums), None);
        unnamed.sort_unstable_by_key(|&(holder, _)| holder);
        let summary = Rc::new(Summary { span, short, unnamed });
        self.summaries.insert(block, summary.clone());
        summary
    }
}

/// Whether it spans so many stretches that sums are quicker than a walk.
pub fn is_long(timeline: &Timeline, stay: &Stay) -> bool {
    let is_busy = |cpu| timeline.beginning_in(cpu, &stay.time).len() > 2 * LEAF;
    let first = match stay.route {
        Route::Stayed(cpu) => Some(cpu),
        Route::Moved { from } => from,
        _ => stay.last_cpu,
    };
    stay.time.end.saturating_sub(stay.time.start) > BRIEF
        && stay.cpu.into_iter().chain(first).any(is_busy)
}

impl Block {
    fn span(&self, timeline: &Timeline) -> Range<Nanos> {
        timeline.start_of(self.cpu, self.first)..timeline.start_of(self.cpu, self.first + self.len)
    }
}

/// The largest blocks that fit in `time`, in order. Of two CPUs, they count the busier one's stretches.
fn blocks(timeline: &Timeline, queue: Queue, time: &Range<Nanos>) -> impl Iterator<Item = Block> {
    let numbered = queue.cpus().iter().map(|&cpu| (cpu, timeline.beginning_in(cpu, time)));
    let (cpu, numbers) = numbered.max_by_key(|(_, numbers)| numbers.len()).unwrap_or((0, 0..0));
    let mut next = numbers.start.next_multiple_of(LEAF);
    std::iter::from_fn(move || {
        let first = next;
        let sizes = std::iter::successors(Some(LEAF), |len| Some(len * FAN_OUT));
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
    queue.holders(timeline, time, |held| {
        let covered = throttled.map_or(0, |it| it.times.cover(held.start, held.end));
        sums.push((held.holder, held.end.saturating_sub(held.start) - covered));
    });
}

/// Adds up by holder, without the cost of sorting or hashing.
#[derive(Default)]
struct Adder {
    /// By party. All are 0 between two uses.
    durs: Vec<Nanos>,
}

impl Adder {
    /// One sum for each holder that had any time, in no order.
    fn add_up(&mut self, parts: &Sums) -> Sums {
        let (mut parties, mut rest) = (Vec::new(), Sums::new());
        for &(holder, dur) in parts {
            let Holder::Party(party) = holder else {
                // There are only a few kinds of these.
                match rest.iter_mut().find(|sum| sum.0 == holder) {
                    Some(sum) => add(&mut sum.1, dur),
                    None => rest.push((holder, dur)),
                }
                continue;
            };
            if party as usize >= self.durs.len() {
                self.durs.resize(party as usize + 1, 0);
            }
            let sum = &mut self.durs[party as usize];
            if *sum == 0 {
                parties.push(party);
            }
            add(sum, dur);
        }
        let take = |party| (Holder::Party(party), std::mem::take(&mut self.durs[party as usize]));
        let mut sums = Vec::from_iter(parties.into_iter().map(take));
        sums.extend(rest);
        sums.retain(|&(_, dur)| dur > 0);
        sums
    }
}

/// Gives the time of the small culprits to [`Holder::Others`], if there are many. Returns those too.
fn shorten(mut sums: Sums, victim: Option<u32>) -> (Sums, Sums) {
    let is_culprit = |holder| matches!(holder, Holder::Party(party) if Some(party) != victim);
    // Once some are unnamed, there were too many.
    let (mut culprits, mut whole) = (0, 0);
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
    let least = whole / MAX_CULPRITS as Nanos;
    let is_large = |(holder, dur): &mut (Holder, Nanos)| match is_culprit(*holder) {
        true => *dur > least,
        false => !matches!(holder, Holder::Others),
    };
    let mut short = Vec::from_iter(sums.extract_if(.., is_large));
    let others = short.iter().fold(whole, |left, &(_, dur)| left.saturating_sub(dur));
    short.extend((others > 0).then_some((Holder::Others, others)));
    (short, sums)
}
