//! Builds each thread's baseline in one pass over the waits.

use std::ops::Range;

use anyhow::Result;
use indexmap::IndexSet;
use rustc_hash::FxHashMap;

use super::baseline::{Baselines, Episode, WaitPoint};
use super::criteria::{MIN_STALL, overlap};
use crate::blocked::Blocked;
use crate::retries::{KernelWait, Retries, Sites};
use crate::{Grouping, Places, Selection, Split, add};
use tracer_format::intervals::Intervals;
use tracer_format::schema::{Nanos, Run, State, Wait, WaitReason, WakeSource};

/// Some kernels leave many tiny gaps, which hide nothing that matters.
const MAX_IGNORED_GAP: Nanos = MIN_STALL / 4;

pub struct BaselineBuilder<'a> {
    selection: &'a Selection,
    places: &'a Places,
    sites: &'a Sites,
    time: Range<Nanos>,
    leaders: Vec<usize>,
    gaps: &'a Intervals,
    retries: Retries<'a>,
    baselines: Baselines,
}

impl<'a> BaselineBuilder<'a> {
    pub fn new(
        selection: &'a Selection,
        places: &'a Places,
        sites: &'a Sites,
        gaps: &'a Intervals,
        time: Range<Nanos>,
    ) -> Self {
        let leaders = selection.tasks.leaders(Grouping::Thread);
        let baselines = Baselines { kinds: IndexSet::default(), threads: FxHashMap::default() };
        let retries = Retries::new(sites, leaders.len());
        Self { selection, places, sites, time, leaders, gaps, retries, baselines }
    }

    /// Adds a wait, and returns how long the thread had run since its last. Each thread's waits
    /// must come in order.
    pub fn add(&mut self, task: usize, wait: &Wait) -> Result<Nanos> {
        let (Selection { tasks, window, .. }, leader) = (self.selection, self.leaders[task]);
        let Split { woken, end, .. } = Split::of(wait);
        let waker = wait.waker_task_id.map(|id| tasks.position(id)).transpose()?;
        let waker = waker.map(|waker| self.leaders[waker]);
        let logical = self.retries.add(&KernelWait::of(wait, leader, waker));

        let thread = self.baselines.threads.entry(leader).or_default();
        let unfinished = wait.is_unfinished_at(window.trace.end);
        // What lies before a cut wait, or in a gap, may have been anything.
        let resumed = thread.resumed.filter(|_| !wait.cut || end >= window.trace.end);
        let resumed = resumed.filter(|&since| is_recorded(self.gaps, since..wait.ts));
        let ran = resumed.map_or(0, |resumed| wait.ts.saturating_sub(resumed).max(0));
        thread.resumed = thread.resumed.max(Some(end));
        thread.has_run |= wait.cpu.is_some() || ran > 0;
        thread.is_new |= wait.state == State::New;
        if resumed.is_none() {
            thread.burst = None;
            thread.period = None;
        }
        if let Some(burst) = &mut thread.burst {
            add(&mut burst.dur, ran);
            burst.time.end = wait.ts;
        }
        if wait.reason.is_none() && wait.state != State::Stopped {
            return Ok(ran);
        }

        let timed_out = wait.wake_source == Some(WakeSource::Timer);
        let mut episode = Episode {
            task,
            time: logical.since..woken,
            dur: woken.saturating_sub(logical.since),
            peer: logical.asked.or(waker),
            timeouts: timed_out.into(),
            timed_out,
            slept: wait.reason == Some(WaitReason::Sleep),
            from_start: logical.since <= window.trace.start,
            unfinished,
            after: thread.waits,
            visited: Vec::new(),
        };
        // The next burst begins where this wait ends. So does the next occupied period, if this wait
        // is for work.
        let burst = Episode {
            time: end..end,
            dur: 0,
            unfinished: false,
            from_start: false,
            ..episode.clone()
        };
        let kind = self.baselines.kinds.insert_full(Blocked::of(wait)).0;
        let period =
            self.baselines.kinds[kind].is_listening().then(|| thread.period.replace(burst.clone()));
        let burst = thread.burst.replace(burst);
        let place = Some(self.places.of(wait.stack_id)).filter(|&it| it != self.places.of(None));
        let mut point = WaitPoint { kind, place };
        // Another try extends the last wait. Any other wait closes it, and the episodes since.
        match thread.last.take() {
            Some((earlier, tries))
                if tries.time.start == logical.since && logical.since < wait.ts =>
            {
                episode.timeouts = episode.timeouts.saturating_add(tries.timeouts);
                point.place = point.place.or(earlier.place);
            }
            last => {
                last.into_iter().for_each(|(point, last)| thread.note(point, last, &self.time));
                burst.into_iter().for_each(|burst| thread.bursts.note(burst, &self.time));
                period
                    .flatten()
                    .into_iter()
                    .for_each(|it| thread.end_occupied_period(it, wait.ts, &self.time));
            }
        }
        if let Some(depth) = self.sites.of(wait.stack_id).and_then(|site| site.depth) {
            thread.points.entry(point).or_default().depth = Some(depth);
        }
        thread.last = Some((point, episode));
        Ok(ran)
    }

    /// Closes the episodes in progress. The waits must have been added up to `end`.
    pub fn finish(mut self, end: Nanos) -> Result<Baselines> {
        let Selection { trace, tasks, window, .. } = self.selection;
        let last_moment = end.saturating_sub(1)..end;
        for run in trace.rows::<Run>(Some(last_moment.clone())) {
            let Run { ts, dur, task_id, .. } = run?;
            if overlap(&(ts..ts.saturating_add(dur)), &last_moment) > 0 {
                let leader = self.leaders[tasks.position(task_id)?];
                let thread = self.baselines.threads.entry(leader).or_default();
                let ran =
                    thread.resumed.replace(end).map_or(0, |resumed| end.saturating_sub(resumed));
                thread.has_run = true;
                if !is_recorded(self.gaps, end.saturating_sub(ran)..end) {
                    (thread.burst, thread.period) = (None, None);
                }
                thread.burst.iter_mut().for_each(|burst| add(&mut burst.dur, ran.max(0)));
            }
        }
        for thread in self.baselines.threads.values_mut() {
            if let Some((point, last)) = thread.last.take() {
                thread.note(point, last, &self.time);
            }
            thread.end_sleep_loop(&self.time);
            // A thread that was not running at the end has exited, or is in its last wait.
            let ran_to_end = thread.resumed.is_some_and(|resumed| resumed >= end);
            if let Some(burst) = thread.burst.take()
                && ran_to_end
            {
                let time = burst.time.start..end;
                let unfinished = end >= window.trace.end;
                thread.bursts.note(Episode { time, unfinished, ..burst }, &self.time);
            }
            if let Some(period) = thread.period.take()
                && ran_to_end
            {
                thread.end_occupied_period(
                    Episode { unfinished: end >= window.trace.end, ..period },
                    end,
                    &self.time,
                );
            }
        }
        Ok(self.baselines)
    }
}

/// Returns whether gaps hide too little of `time` to matter.
fn is_recorded(gaps: &Intervals, time: Range<Nanos>) -> bool {
    time.end.saturating_sub(time.start) < MAX_IGNORED_GAP
        || gaps.cover(time.start, time.end) < MAX_IGNORED_GAP
}
