//! Finds the tasks that were parked for far longer than is usual where they parked.

use std::ops::Range;

use anyhow::Result;
use rustc_hash::{FxHashMap, FxHashSet};

use super::{TaskStall, TaskStallKind};
use crate::blocked::Blocked;
use crate::parking::{Parts, Point, Points};
use crate::stalls::criteria::{MIN_HISTORY, MIN_STALL, UNUSUAL_FACTOR, keep_longest, overlap};
use crate::stalls::histogram::Histogram;
use crate::stalls::stall::Stall;
use crate::{Places, Selection};
use tracer_format::schema::{
    AsyncId, AsyncRuntime, AsyncWait, Nanos, ParkReason, StackId, WakeSource,
};

/// A point that has this many other waits is measured against those. It may be the one place that
/// is always slow.
const MIN_OWN_WAITS: u64 = 2;

/// Long waits that ended together. They had one cause, so they count once towards what is usual.
/// The fields describe the longest.
struct Wave {
    id: AsyncId,
    thread: usize,
    time: Range<Nanos>,
    stack: Option<StackId>,
    source: Option<WakeSource>,
    unfinished: bool,
    others: u64,
}

impl Wave {
    fn dur(&self) -> Nanos {
        self.time.end.saturating_sub(self.time.start)
    }
}

#[derive(Default)]
struct Baseline {
    durations: Histogram,
    /// Something other than a timer has ended a wait.
    is_answered: bool,
    last: Option<Wave>,
    long: Vec<Wave>,
}

impl Baseline {
    fn end_wave(&mut self, time: &Range<Nanos>) {
        let Some(wave) = self.last.take() else { return };
        if !wave.unfinished {
            self.durations.add(wave.dur());
        }
        if overlap(&wave.time, time) > 0 {
            keep_longest(&mut self.long, wave, Wave::dur);
        }
    }
}

pub struct ParkFinder {
    trace: Range<Nanos>,
    time: Range<Nanos>,
    /// By point.
    baselines: Vec<Baseline>,
}

impl ParkFinder {
    pub fn new(selection: &Selection, time: Range<Nanos>) -> Self {
        Self { trace: selection.window.trace.clone(), time, baselines: Vec::new() }
    }

    /// Waits must come roughly in the order of their ends.
    pub fn add(&mut self, point: usize, thread: usize, wait: &AsyncWait) {
        if self.baselines.len() <= point {
            self.baselines.resize_with(point + 1, Baseline::default);
        }
        let baseline = &mut self.baselines[point];
        let woken = Parts::of(wait).woken;
        let unfinished = wait.cut && woken >= self.trace.end;
        let (id, stack, source) = (wait.async_id, wait.stack_id, wait.wake_source);
        let wave = Wave { id, thread, time: wait.ts..woken, stack, source, unfinished, others: 0 };
        baseline.is_answered |= !wait.cut && source != Some(WakeSource::Timer);
        if wave.dur() < MIN_STALL {
            if wave.dur() > 0 && !wait.cut {
                baseline.durations.add(wave.dur());
            }
            return;
        }
        match &mut baseline.last {
            Some(last) if last.time.end.abs_diff(woken) < MIN_STALL as u64 / 2 => {
                let others = last.others + 1;
                if wave.dur() > last.dur() {
                    *last = wave;
                }
                last.others = others;
            }
            _ => {
                baseline.end_wave(&self.time);
                baseline.last = Some(wave);
            }
        }
    }

    pub fn found(mut self, points: &Points, places: &Places) -> Result<Vec<Stall>> {
        self.baselines.iter_mut().for_each(|baseline| baseline.end_wave(&self.time));
        let idle = points.idle()?;
        let at_work = self.baselines.iter().enumerate().filter(|(index, _)| !idle[*index]);
        let at_work = at_work.map(|(index, baseline)| (points.point(index), baseline));
        let mut by_name = FxHashMap::<_, Histogram>::default();
        for (point, baseline) in at_work.clone() {
            by_name.entry((point.service, &point.name)).or_default().merge(&baseline.durations);
        }
        let idling = (0..idle.len()).filter(|&index| idle[index]).map(|index| points.point(index));
        let idling = FxHashSet::from_iter(idling.map(|it| (it.service, &it.name, it.reason)));
        // A wait without a stack may have been at any place with that reason.
        let may_be_idle = |point: &Point| {
            point.site.is_none()
                && !point.is_forced()
                && idling.contains(&(point.service, &point.name, point.reason))
        };
        let mut found = Vec::new();
        for (point, baseline) in at_work.filter(|(point, _)| !may_be_idle(point)) {
            for wave in &baseline.long {
                let [here, anywhere] =
                    [&baseline.durations, &by_name[&(point.service, &point.name)]].map(|all| {
                        if wave.unfinished { all.clone() } else { all.without(wave.dur()) }
                    });
                if !is_stall(point, baseline, wave, &here, &anywhere) {
                    continue;
                }
                let kind = TaskStallKind::Parked {
                    label: Blocked::parked(point.reason, point.detail.clone()).label(None),
                    place: wave.stack.and_then(|stack| places.name(places.of_task(Some(stack)))),
                    usual: here
                        .usual()
                        .filter(|&it| here.count() >= MIN_HISTORY && it < wave.dur()),
                };
                let Wave { id, others, unfinished, .. } = *wave;
                let (runtime, name) = (point.runtime, point.name.clone());
                let stall = TaskStall { id, runtime, name, others, kind };
                found.push(Stall {
                    unfinished,
                    throughout: unfinished && wave.time.start <= self.trace.start,
                    ..stall.during(wave.thread, wave.time.clone())
                });
            }
        }
        Ok(found)
    }
}

/// `here` has the other waits at the point, and `anywhere` all others in which such tasks were at
/// work.
fn is_stall(
    point: &Point,
    baseline: &Baseline,
    wave: &Wave,
    here: &Histogram,
    anywhere: &Histogram,
) -> bool {
    let exceeds = |all: &Histogram| all.usual().is_none_or(|it| wave.dur() / UNUSUAL_FACTOR >= it);
    let is_chosen = wave.source == Some(WakeSource::Timer) && !baseline.is_answered;
    // Without a stack, a wait for a remote backend looks like one for a client's next request.
    let may_await_a_client = point.reason == Some(ParkReason::Net)
        && (point.runtime != AsyncRuntime::Go || wave.stack.is_none())
        && wave.source != Some(WakeSource::Task);
    match point.reason {
        Some(ParkReason::Mutex | ParkReason::Gc) => true,
        Some(ParkReason::Sleep) => false,
        _ if is_chosen || may_await_a_client => false,
        _ if here.count() >= MIN_HISTORY => exceeds(here),
        _ if here.count() >= MIN_OWN_WAITS && !exceeds(here) => false,
        // What never ends at a rare place may be a subscription.
        _ if wave.unfinished && !point.is_forced() => false,
        _ => anywhere.count() >= MIN_HISTORY && exceeds(anywhere),
    }
}
