//! Finds when an async task had a thread, in a trace that has no runs of it.
//!
//! A sample, a wait of a thread, and the ends of a call or a request each show a task on a thread. It
//! is taken to have stayed there between two such sightings if nothing else was seen on that thread,
//! the thread did not block, and there was no room for a further sample.

use std::ops::Range;

use anyhow::Result;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::subject::Subject;
use crate::{Selection, Split, add};
use tracer_format::intervals::Intervals;
use tracer_format::schema::{AsyncId, Nanos, Sample, Wait};

/// The time on a CPU that may lie between two sightings of which neither is a sample.
const MAX_UNSAMPLED: Nanos = 200_000;

struct Sighting {
    time: Range<Nanos>,
    task: usize,
    id: Option<AsyncId>,
    /// The time on a CPU that may lie between it and the next or the previous one.
    reach: Nanos,
}

/// The time between two sightings of one task, in which it may have kept its thread.
struct Stay {
    time: Range<Nanos>,
    id: AsyncId,
    task: usize,
    /// The time on a CPU that the sightings do not vouch for. It must come down to 0.
    excess: Nanos,
}

/// By task: the times for which it had a thread, in order, each with that thread's task.
#[derive(Default)]
pub struct Sightings(FxHashMap<AsyncId, Vec<(Range<Nanos>, usize)>>);

impl Sightings {
    /// Looks for the `wanted` tasks during the subjects. `marks` has the instants at which requests
    /// show a task on a thread, and `threads` has each task's thread.
    pub fn read(
        selection: &Selection,
        subjects: &[Subject],
        threads: &[usize],
        wanted: &FxHashSet<AsyncId>,
        marks: impl Iterator<Item = (Nanos, usize, Option<AsyncId>)>,
    ) -> Result<Self> {
        let Selection { trace, tasks, .. } = selection;
        let mut this = Self::default();
        let ends = subjects.first().zip(subjects.last()).filter(|_| !wanted.is_empty());
        let Some(span) = ends.map(|(first, last)| first.time.start..last.time.end) else {
            return Ok(this);
        };
        let times =
            Intervals::union(subjects.iter().map(|it| (it.time.start, it.time.end)).collect());
        let instant = |(ts, task, id)| Sighting { time: ts..ts, task, id, reach: MAX_UNSAMPLED };
        let mut all = Vec::from_iter(marks.map(instant));
        for call in subjects.iter().filter_map(|subject| subject.call.as_ref()) {
            all.push(instant((call.ts, tasks.position(call.task_id)?, call.async_id)));
            if let Some((dur, task)) = call.dur.zip(call.end_task_id) {
                all.push(instant((
                    call.ts.saturating_add(dur),
                    tasks.position(task)?,
                    call.async_id,
                )));
            }
        }
        for sample in trace.rows::<Sample>(Some(span.clone())) {
            let Sample { ts, task_id, cpu_dur, async_id, .. } = sample?;
            if let Some(period) = cpu_dur.filter(|_| times.touch(ts, ts)) {
                let reach = period.saturating_add(period / 2);
                all.push(Sighting { reach, ..instant((ts, tasks.position(task_id)?, async_id)) });
            }
        }
        for wait in trace.rows::<Wait>(Some(span.clone())) {
            let Wait { ts, dur, task_id, async_id, .. } = wait?;
            if let Some(id) = async_id.filter(|id| wanted.contains(id) && dur > 0) {
                let (time, task) = (ts..ts.saturating_add(dur), tasks.position(task_id)?);
                this.0.entry(id).or_default().push((time.clone(), task));
                all.push(Sighting { time, ..instant((ts, task, async_id)) });
            }
        }

        let mut stays = stays(all, threads, wanted);
        for wait in trace.rows::<Wait>(Some(span)) {
            let wait = wait?;
            let Some(own) = stays.get_mut(&threads[tasks.position(wait.task_id)?]) else {
                continue;
            };
            let Split { woken, end, .. } = Split::of(&wait);
            let first = own.partition_point(|stay| stay.time.end <= wait.ts);
            for stay in own[first..].iter_mut().take_while(|stay| stay.time.start < end) {
                if woken > wait.ts || wait.async_id.is_some_and(|id| id != stay.id) {
                    stay.excess = Nanos::MAX;
                } else if stay.excess < Nanos::MAX {
                    let off = end.min(stay.time.end).saturating_sub(wait.ts.max(stay.time.start));
                    add(&mut stay.excess, off.saturating_neg());
                }
            }
        }
        for stay in stays.into_values().flatten().filter(|stay| stay.excess <= 0) {
            this.0.entry(stay.id).or_default().push((stay.time, stay.task));
        }
        this.0.values_mut().for_each(|own| own.sort_by_key(|(time, _)| (time.end, time.start)));
        Ok(this)
    }

    /// Returns the task's times on a thread that overlap `time`.
    pub fn of(
        &self,
        id: AsyncId,
        time: Range<Nanos>,
    ) -> impl Iterator<Item = &(Range<Nanos>, usize)> {
        let all = self.0.get(&id).map_or(&[][..], Vec::as_slice);
        let first = all.partition_point(|(own, _)| own.end <= time.start);
        all[first..].iter().take_while(move |(own, _)| own.start < time.end)
    }
}

/// Returns by thread, in order, the times between sightings that follow each other both on that thread
/// and of their task.
fn stays(
    mut all: Vec<Sighting>,
    threads: &[usize],
    wanted: &FxHashSet<AsyncId>,
) -> FxHashMap<usize, Vec<Stay>> {
    all.sort_by_key(|it| (it.time.start, it.time.end));
    let (mut on_thread, mut of_task) = (FxHashMap::default(), FxHashMap::default());
    let mut found = FxHashMap::<_, Vec<_>>::default();
    for (index, next) in all.iter().enumerate() {
        let previous = on_thread.insert(threads[next.task], index);
        let Some(id) = next.id.filter(|id| wanted.contains(id)) else { continue };
        let Some(last) = of_task.insert(id, index).filter(|&it| Some(it) == previous) else {
            continue;
        };
        let time = all[last].time.end..next.time.start;
        let excess =
            time.end.saturating_sub(time.start).saturating_sub(all[last].reach.max(next.reach));
        if !time.is_empty() {
            found.entry(threads[next.task]).or_default().push(Stay {
                time,
                id,
                task: next.task,
                excess,
            });
        }
    }
    found
}
